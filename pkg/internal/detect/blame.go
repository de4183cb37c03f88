package detect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	// sandboxPatience is how long a pod must have failed.
	sandboxPatience = time.Minute
	// retryLag lets a kubelet try again after a shared fault has ended, before the quicker nodes count against it.
	retryLag = 30 * time.Second
	// admissionSlack lets a pod that was admitted together with a failing one count as having started since.
	admissionSlack = 5 * time.Second
	// failureMemory is how long a finding outlives its pods, which bridges the gap until their successors fail.
	failureMemory = 2 * time.Minute

	reasonPodStarted = "PodStarted"
)

// trials is how pods have fared on one node.
type trials struct {
	node      *corev1.Node
	lastStart time.Time
	// workedAt is the last time at which a start shows that what nodes share was working.
	workedAt time.Time
	// failures are those that no start on this node has followed, oldest first.
	failures []failure
}

// add counts a failure from when the node has been Ready.
func (t *trials) add(f failure) {
	if ready := nodeutils.GetCondition(t.node, corev1.NodeReady); ready.Status == corev1.ConditionTrue {
		f.since = lo.Latest(f.since, ready.LastTransitionTime.Time)
		t.failures = append(t.failures, f)
	}
}

// group is the nodes of the cluster, or of one zone.
type group struct {
	failing int
	// worked has the workedAt of the others, in order.
	worked []time.Time
}

// witnesses counts the nodes that have started a pod since then, and are not failing now.
func (g *group) witnesses(since time.Time) int {
	i, _ := slices.BinarySearchFunc(g.worked, since, time.Time.Compare)
	return len(g.worked) - i
}

// widespread reports whether several nodes fail, and are most of those that try.
func (g *group) widespread(since time.Time) bool { return g.failing > max(1, g.witnesses(since)) }

// survey is how pods have fared on every node. It is indexed so that judging one node takes no look at the others.
type survey struct {
	now     time.Time
	nodes   map[string]*trials
	cluster *group
	zones   map[string]*group
	// proven has the revisions of which some pod has a sandbox.
	proven map[revision]bool
	// failingOn counts the nodes on which each revision fails.
	failingOn map[revision]int
}

func newSurvey(nodes []corev1.Node, pods []corev1.Pod, tried map[types.UID]attempts, rejections []failure, now time.Time) survey {
	s := survey{now: now, nodes: map[string]*trials{}, cluster: &group{}, zones: map[string]*group{}, proven: map[revision]bool{}, failingOn: map[revision]int{}}
	for i := range nodes {
		t := &trials{node: &nodes[i]}
		// The condition remembers a start whose pod has gone.
		if have := t.finding(); have.Reason == reasonPodStarted {
			t.lastStart = have.LastTransitionTime.Time
		}
		s.nodes[t.node.Name] = t
	}
	for i := range pods {
		if t := s.nodes[pods[i].Spec.NodeName]; t != nil {
			s.addPod(t, &pods[i], tried[pods[i].UID])
		}
	}
	for _, f := range rejections {
		if t := s.nodes[f.pod.Spec.NodeName]; t != nil {
			t.add(f)
		}
	}
	for _, t := range slices.SortedFunc(maps.Values(s.nodes), func(a, b *trials) int { return a.workedAt.Compare(b.workedAt) }) {
		s.addNode(t)
	}
	return s
}

func (s survey) addPod(t *trials, pod *corev1.Pod, tried attempts) {
	if started, ok := startOf(pod, tried); ok {
		t.lastStart, s.proven[revisionOf(pod)] = lo.Latest(t.lastStart, started.latest), true
		if s.now.Sub(started.latest) >= retryLag {
			t.workedAt = lo.Latest(t.workedAt, lo.Earliest(started.latest, started.earliest.Add(admissionSlack)))
		}
	} else if f, ok := failureOf(pod, tried); ok {
		t.add(f)
	}
}

func (s survey) addNode(t *trials) {
	t.failures = slices.DeleteFunc(t.failures, func(f failure) bool { return t.lastStart.After(f.since) })
	slices.SortFunc(t.failures, func(a, b failure) int { return a.since.Compare(b.since) })
	for _, r := range lo.UniqMap(t.failures, func(f failure, _ int) revision { return revisionOf(f.pod) }) {
		s.failingOn[r]++
	}
	zone := t.node.Labels[corev1.LabelTopologyZone]
	s.zones[zone] = cmp.Or(s.zones[zone], &group{})
	for _, g := range []*group{s.cluster, s.zones[zone]} {
		if len(t.failures) > 0 {
			g.failing++
		} else {
			g.worked = append(g.worked, t.workedAt)
		}
	}
}

// suspected reports whether the node has a finding that is yet to be cleared.
func suspected(node *corev1.Node) bool {
	status := nodeutils.GetCondition(node, v1alpha1.NodePodsCanStart).Status
	return status == corev1.ConditionFalse || status == corev1.ConditionUnknown
}

// podsCanStart returns the condition that a node should have, which is the one that it has if there is no news.
// failedAt is when it last had a failing pod.
func (s survey) podsCanStart(t *trials, optedIn bool, failedAt time.Time) corev1.NodeCondition {
	switch {
	case !suspected(t.node):
	case !optedIn:
		return finding(corev1.ConditionTrue, "NotWatched", "the NodePool has no repair block")
	case t.lastStart.After(t.failingSince()):
		return finding(corev1.ConditionTrue, reasonPodStarted, "a pod has started")
	case len(t.failures) == 0 && s.now.Sub(failedAt) >= failureMemory:
		return finding(corev1.ConditionTrue, "NoRecentFailure", "no pod has been seen to fail for "+text.Duration(failureMemory))
	}
	// Until a node has initialized, its network plugin may still be starting, and the initialization timeout applies.
	if evidence := s.evidence(t); optedIn && machine.LabelledInitialized(t.node) && len(evidence) > 0 {
		return s.judge(t, evidence)
	}
	return t.finding()
}

func finding(status corev1.ConditionStatus, reason, message string) corev1.NodeCondition {
	return corev1.NodeCondition{Type: v1alpha1.NodePodsCanStart, Status: status, Reason: reason, Message: message}
}

func (t *trials) finding() corev1.NodeCondition {
	return nodeutils.GetCondition(t.node, v1alpha1.NodePodsCanStart)
}

// failingSince is since when no pod had started, by the node's finding. One that starts just as that is written clears it too.
func (t *trials) failingSince() time.Time {
	return t.finding().LastTransitionTime.Add(-sandboxPatience)
}

// judge blames a node for its lasting failures, unless others fail too, or none has tried.
func (s survey) judge(t *trials, evidence []failure) corev1.NodeCondition {
	since := evidence[0].since
	if suspected(t.node) {
		since = lo.Earliest(since, t.failingSince())
	}
	reason, what := "SandboxFailed", text.Count(len(evidence), "pod")+" cannot get a sandbox"
	example := fmt.Sprintf("; %s: %s", machine.WorkloadOf(evidence[0].pod), text.Outside(evidence[0].message, 2*text.Quote))
	zone := s.zones[t.node.Labels[corev1.LabelTopologyZone]]
	shared := s.cluster.widespread(since) || zone.widespread(since)
	compared := s.cluster.witnesses(since) > 0
	switch evidence[0].kind {
	case noSandbox:
	case noAddress:
		// Nodes with spare addresses go on starting pods when a subnet has run out, so they outvote no second failure.
		shared, compared = shared || zone.failing > 1, zone.witnesses(since) > 0
	case rejected:
		// Waiting for another node would be in vain: this one stays the emptiest, and so gets every new pod.
		reason, what, compared = "AdmissionFailed", "the kubelet has rejected "+text.Count(len(evidence), "pod"), true
	}
	switch {
	case shared:
		return lo.Ternary(suspected(t.node), finding(corev1.ConditionUnknown, "Widespread", what+", as on other nodes"+example), t.finding())
	case compared:
		return finding(corev1.ConditionFalse, reason, what+example)
	case t.finding().Status == corev1.ConditionFalse: // its witnesses have gone
		return t.finding()
	}
	return finding(corev1.ConditionUnknown, "NoComparison", what+", and no node to compare with has tried since"+example)
}

// evidence returns the node's lasting failures of one kind, the surest first.
func (s survey) evidence(t *trials) []failure {
	byKind := lo.GroupBy(t.failures, func(f failure) failureKind { return f.kind })
	for _, kind := range []failureKind{rejected, noSandbox, noAddress} {
		if lasting := s.lasting(byKind[kind]); len(lasting) > 0 {
			return lasting
		}
	}
	return nil
}

// lasting returns those that have lasted, unless the pods themselves could be at fault. That is ruled out by a twin that
// has a sandbox, or by two workloads that fail here and nowhere else.
func (s survey) lasting(failures []failure) []failure {
	last, until := lo.LastOrEmpty(failures), s.now
	if last.kind == rejected {
		until = last.since
	}
	proven := func(f failure) bool { return s.proven[revisionOf(f.pod)] }
	lasting := lo.Filter(failures, func(f failure, _ int) bool {
		if until.Sub(f.since) < sandboxPatience {
			return false
		}
		return proven(f) || s.failingOn[revisionOf(f.pod)] == 1
	})
	if len(lo.UniqBy(lasting, func(f failure) string { return machine.WorkloadOf(f.pod) })) > 1 {
		return lasting
	}
	// A twin may only have had the subnet's last address.
	if last.kind != noAddress && slices.ContainsFunc(lasting, proven) {
		return lasting
	}
	return nil
}
