package decide

import (
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// This file follows the pods that repair has taken from a PodDisruptionBudget, until they are back.

const (
	// outagePoll is how often those are looked at, since no watch reports a pod's readiness.
	outagePoll = time.Minute
	// podPatience is how long to wait for a pod that may never be made, or never be Ready by itself.
	podPatience = 5 * time.Minute
)

// pdbTally is a budget with the outages that each pool has caused it.
type pdbTally struct {
	machine.PDB
	outages []nodepool.Outage
}

// split sorts the budget's pods into those that are among the given ones, and the others.
func (b *pdbTally) split(pods []*corev1.Pod) (mine, others []*corev1.Pod) {
	given := lo.SliceToMap(pods, func(pod *corev1.Pod) ([2]string, bool) { return [2]string{pod.Namespace, pod.Name}, true })
	return lo.FilterReject(b.Pods, func(pod *corev1.Pod, _ int) bool { return given[[2]string{pod.Namespace, pod.Name}] })
}

func (d *decider) pdbsOf(s *subject) []*pdbTally {
	if s.Node == nil {
		return nil
	}
	return d.pdbs[s.Node.Name]
}

// tallyPDBs carries over the outages that are not over, and begins those of the machines that repair is taking.
func (d *decider) tallyPDBs() {
	d.taken = sets.New[string]()
	if len(d.world.PDBs) == 0 {
		return
	}
	d.byNode, d.pdbs = map[string]*subject{}, map[string][]*pdbTally{}
	for _, s := range d.subjects {
		if s.Node != nil {
			d.byNode[s.Node.Name] = s
		}
	}
	for i := range d.world.PDBs {
		b := &pdbTally{PDB: d.world.PDBs[i]}
		b.Pods = inOrder(b.Pods) // so that the first pod that is down ends a search
		for _, node := range lo.UniqMap(b.Pods, func(pod *corev1.Pod, _ int) string { return pod.Spec.NodeName }) {
			d.pdbs[node] = append(d.pdbs[node], b)
		}
		for _, t := range d.pools {
			d.followOutage(t, b)
		}
	}
	for _, s := range d.subjects {
		if ended := s.leaving() && s.repair != nil; ended || machine.RebootIsOurs(s.Claim) {
			d.noteOutages(s)
		}
	}
}

func (d *decider) followOutage(t *poolTally, b *pdbTally) {
	o, stored := t.before.Outages[b.Name]
	if !stored {
		return
	}
	if len(b.Pods) >= o.Pods {
		o.ShortSince = metav1.Time{}
	} else if o.ShortSince.IsZero() {
		o.ShortSince = d.stamp()
	}
	awaited := func(pod *corev1.Pod) bool { return d.succeeds(pod, o) && !d.ready(pod) }
	taken := func(pod *corev1.Pod) bool { return d.beingTaken(pod, nil) }
	if d.lacksPod(b, o) || slices.ContainsFunc(b.Pods, taken) || slices.ContainsFunc(b.Pods, awaited) {
		b.outages = append(b.outages, o)
		d.storeOutage(t, b.Name, o)
	}
}

// noteOutages begins an outage for each budget that has a pod on the machine. It is stored before the machine is touched.
func (d *decider) noteOutages(s *subject) {
	if !s.pool.Enabled() {
		return
	}
	t := d.pools[s.PoolName()]
	for _, b := range d.pdbsOf(s) {
		if !lo.HasKey(t.State.Outages, b.Name) {
			begun := nodepool.Outage{Since: d.stamp(), Pods: len(b.Pods)}
			d.storeOutage(t, b.Name, lo.ValueOr(t.before.Outages, b.Name, begun))
		}
	}
}

func (d *decider) storeOutage(t *poolTally, pdb string, o nodepool.Outage) {
	t.State.Outages = lo.CoalesceMapOrEmpty(t.State.Outages)
	t.State.Outages[pdb] = o
	d.recheck(d.now.Add(outagePoll))
}

// succeeds reports whether the pod may stand in for one that was taken, or is one that was rebooted with its machine.
func (d *decider) succeeds(pod *corev1.Pod, o nodepool.Outage) bool {
	if !pod.CreationTimestamp.Before(&o.Since) {
		return true
	}
	host := d.byNode[pod.Spec.NodeName]
	if host == nil {
		return false
	}
	return machine.LastReboot(host.Claim).LastTransitionTime.After(o.Since.Time)
}

// comingBack reports whether a pod that is not Ready is the successor of one that was taken, and worth waiting for.
func (d *decider) comingBack(b *pdbTally, pod *corev1.Pod, s *subject, mine []*corev1.Pod) bool {
	return slices.ContainsFunc(b.outages, func(o nodepool.Outage) bool {
		if !d.succeeds(pod, o) {
			return false
		}
		// A successor whose own machine has failed may be waiting for this one: in order, or as a successor too.
		if host := d.byNode[pod.Spec.NodeName]; host != nil && host.verdict.Unhealthy {
			if d.waitsInOrder(host, s, sets.New[*subject]()) {
				return false
			}
			return !slices.ContainsFunc(mine, func(own *corev1.Pod) bool { return d.succeeds(own, o) })
		}
		// A member of a lost quorum runs, and is not Ready until the others return.
		since := runningSince(pod)
		return since.IsZero() || slices.ContainsFunc(b.Pods, d.ready) || !d.reached(since.Add(podPatience))
	})
}

// runningSince returns how long all the pod's containers have run, or the zero time if one does not.
func runningSince(pod *corev1.Pod) (since time.Time) {
	for _, container := range pod.Status.ContainerStatuses {
		if container.State.Running == nil {
			return time.Time{}
		}
		since = lo.Latest(since, container.State.Running.StartedAt.Time)
	}
	return since
}

// awaitsMissing reports whether the budget lacks a pod that must be made, and be Ready, before those are taken.
func (d *decider) awaitsMissing(b *pdbTally, mine []*corev1.Pod) bool {
	if slices.ContainsFunc(mine, func(pod *corev1.Pod) bool { return d.holdsUpItsSet(b, pod) }) {
		return false
	}
	if len(b.Pods) < b.Expected && slices.ContainsFunc(mine, d.ready) {
		return true
	}
	return slices.ContainsFunc(b.outages, func(o nodepool.Outage) bool { return d.lacksPod(b, o) })
}

// lacksPod reports whether a pod that was taken has no successor yet. Where nothing says how many pods there should be,
// the workload may just have been scaled down, unless its order explains the gap.
func (d *decider) lacksPod(b *pdbTally, o nodepool.Outage) bool {
	if len(b.Pods) >= o.Pods {
		return false
	}
	if b.Expected > 0 {
		return len(b.Pods) < b.Expected
	}
	if slices.ContainsFunc(b.Pods, func(pod *corev1.Pod) bool { return d.holdsUpItsSet(b, pod) }) {
		return true
	}
	return !d.reached(o.ShortSince.Add(podPatience))
}

// holdsUpItsSet reports whether the pod is what keeps its OrderedReady StatefulSet from making the next: it is down, and
// every one below it is there.
func (d *decider) holdsUpItsSet(b *pdbTally, pod *corev1.Pod) bool {
	set, ordinal := machine.StatefulSetOf(pod)
	first, ordered := b.Ordered[set]
	if !ordered || d.ready(pod) {
		return false
	}
	return ordinal-first == lo.CountBy(b.Pods, func(other *corev1.Pod) bool {
		otherSet, otherOrdinal := machine.StatefulSetOf(other)
		return otherSet == set && otherOrdinal < ordinal
	})
}
