package histories_test

import (
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// This file is the workloads that can be hurt, and Kubernetes' controllers for them.

const (
	setName = "db"
	// startTime is how long a replica takes to be Ready, and longGrace how long a slow one takes to stop.
	startTime, longGrace = 15 * time.Second, 30 * time.Minute
)

// owner is what makes a workload's pods. A plain workload has no replicas that could be told apart, and no PDB.
type owner string

const (
	plain        owner = ""
	deployment   owner = "Deployment"
	parallel     owner = "Parallel"
	orderedReady owner = "OrderedReady"
	// quorum is a parallel set whose members are Ready only while most of them run.
	quorum owner = "quorum"
)

// spares is how many replicas a PDB can spare.
type spares string

const (
	noPDB    spares = ""
	one      spares = "one"
	minority spares = "minority"
	none     spares = "none"
)

// workload is what a pool runs.
type workload struct {
	Owner  owner
	Spares spares
	// Local gives each member of a StatefulSet a disk on its node.
	Local bool
	// Protected pods are do-not-disrupt, Slow ones use all of a long grace period, and Stubborn ones never stop.
	Protected, Slow, Stubborn bool
	// Evicted pods have the default tolerations, so Kubernetes deletes them from a node that is not Ready.
	Evicted bool
}

func (w workload) stateful() bool { return w.Owner != plain && w.Owner != deployment }

func (w workload) grace() time.Duration { return lo.Ternary(w.Slow, longGrace, stopTime) }

func ordinalOf(pod *corev1.Pod) int { return lo.Must(strconv.Atoi(pod.Labels[appsv1.PodIndexLabel])) }

func isReady(pod *corev1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && len(pod.Status.Conditions) > 0
}

// fills reports whether the machine's pod keeps its owner from making another.
func (m *host) fills() bool {
	if m.pod == nil {
		return false
	}
	return m.pool.Owner != deployment || m.pod.DeletionTimestamp == nil
}

// replica returns the pod with that ordinal and its machine, either of which may be nil.
func (c *cluster) replica(p *pool, ordinal int) (*corev1.Pod, *host) {
	for _, m := range c.machines {
		if m.pool == p && m.fills() && ordinalOf(m.pod) == ordinal {
			return m.pod, m
		}
	}
	return lo.FindOrElse(p.waiting, nil, func(pod *corev1.Pod) bool { return ordinalOf(pod) == ordinal }), nil
}

func (c *cluster) replenishReplicas(p *pool) {
	if c.pending(p) == len(p.waiting) {
		return
	}
	for ordinal := range p.pods {
		pod, _ := c.replica(p, ordinal)
		if pod == nil {
			p.waiting = append(p.waiting, c.newReplica(p, ordinal))
		}
		if p.Owner == orderedReady && !isReady(pod) {
			return
		}
	}
}

func (c *cluster) newReplica(p *pool, ordinal int) *corev1.Pod {
	pod, index := c.newPod(p), strconv.Itoa(ordinal)
	pod.Labels = map[string]string{"app": setName, appsv1.PodIndexLabel: index}
	pod.OwnerReferences[0].APIVersion, pod.OwnerReferences[0].Name = "apps/v1", setName
	if p.stateful() {
		pod.Name, pod.OwnerReferences[0].Kind = setName+"-"+index, "StatefulSet"
	}
	if p.Local {
		claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimName(ordinal)}
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	}
	return pod
}

// runs reports whether the machine has a replica that does its work, whatever the API server has heard of it.
func (m *host) runs(now time.Time) bool {
	if m.pod == nil || m.pod.DeletionTimestamp != nil || m.down() {
		return false
	}
	return !m.podStartsAt.After(now) && !m.pool.crashing[ordinalOf(m.pod)]
}

// settleReadiness reports each replica's state as its kubelet, or else the node controller, would.
func (c *cluster) settleReadiness(p *pool) {
	if p.Owner == plain {
		return
	}
	quorate := p.Owner != quorum || 2*c.count(p, func(m *host) bool { return m.runs(c.now) }) > p.pods
	for _, m := range c.machines {
		if m.pool != p || m.pod == nil || m.pod.DeletionTimestamp != nil {
			continue
		}
		running := m.runs(c.now)
		if m.silent() {
			running = m.pod.Status.ContainerStatuses != nil
		}
		ready := running && quorate && m.status(corev1.NodeReady) == corev1.ConditionTrue
		if ready != isReady(m.pod) || running != (m.pod.Status.ContainerStatuses != nil) {
			c.report(m, running, ready)
		}
		stays := !m.leaving() && !m.rebooting
		if ready && (stays || p.taken[ordinalOf(m.pod)] != m.pod.UID) {
			delete(p.taken, ordinalOf(m.pod))
		}
	}
}

func (c *cluster) report(m *host, running, ready bool) {
	pod := m.pod.DeepCopy()
	pod.Status.Conditions = nil
	if ready {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	if !running {
		pod.Status.ContainerStatuses = nil
	} else if pod.Status.ContainerStatuses == nil {
		state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(c.now)}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: state}}
	}
	c.putPod(m, pod)
}

// desired is how many of the pool's replicas its PDB wants Ready.
func (p *pool) desired() int {
	return map[spares]int{one: p.pods - 1, minority: p.pods/2 + 1, none: p.pods}[p.Spares]
}

func (c *cluster) readyBeside(m *host) int {
	return c.count(m.pool, func(o *host) bool { return o != m && isReady(o.pod) })
}

// spared reports whether the pool's PDB, if it has one, can do without the machine's pod.
func (c *cluster) spared(m *host) bool {
	return m.pool.Spares == noPDB || c.readyBeside(m) >= m.pool.desired()
}

func (c *cluster) budgets() (all []policyv1.PodDisruptionBudget) {
	for _, p := range c.pools {
		if p.Spares == noPDB {
			continue
		}
		b := policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: p.Name, Name: setName}}
		b.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": setName}}
		expected := p.pods
		if p.Spares == one {
			b.Spec.MaxUnavailable = new(intstr.FromInt(1))
		} else {
			b.Spec.MinAvailable = new(intstr.FromInt(p.desired()))
			expected = len(p.waiting) + c.count(p, func(m *host) bool { return m.pod != nil })
		}
		healthy := c.count(p, func(m *host) bool { return isReady(m.pod) })
		b.Status = policyv1.PodDisruptionBudgetStatus{
			ExpectedPods: int32(expected), DesiredHealthy: int32(p.desired()),
			CurrentHealthy: int32(healthy), DisruptionsAllowed: int32(max(healthy-p.desired(), 0)),
		}
		all = append(all, b)
	}
	return all
}

func (p *pool) statefulSet() appsv1.StatefulSet {
	set := appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: p.Name, Name: setName}}
	set.Spec.Replicas = new(int32(p.pods))
	set.Spec.PodManagementPolicy = lo.Ternary(p.Owner == orderedReady, appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement)
	return set
}

// protect gives a new pod the workload's protections.
func (w workload) protect(pod *corev1.Pod) {
	pod.Spec.TerminationGracePeriodSeconds = new(int64(w.grace().Seconds()))
	if w.Protected {
		pod.Annotations = map[string]string{v1.DoNotDisruptAnnotationKey: "true"}
	}
}

// podsIn lists a namespace, of which each pool has its own.
func (c *cluster) podsIn(p *pool) []corev1.Pod {
	bound := items(c.machines, func(m *host) *corev1.Pod { return lo.Ternary(m.pool == p, m.pod, nil) })
	return slices.Concat(bound, lo.FromSlicePtr(p.waiting))
}
