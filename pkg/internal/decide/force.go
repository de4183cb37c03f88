package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// A deleted pod that is still there this long after its grace period will not stop. Stock waits for the longer.
const stopTime, politeStopTime = 2 * time.Second, time.Minute

// force takes the pods that a drain cannot move, once their time is up and their replicas allow it.
func (d *decider) force(s *subject) (Step, bool) {
	deadline, bound := drainDeadline(s.Machine, s.verdict)
	overdue := !deadline.IsZero() && d.reached(deadline)
	step := s.step(Force, "its drain has run out of time")
	var left []*corev1.Pod
	var wait *ReplicaWait
	for _, pod := range inOrder(s.Carries().Objects) {
		switch {
		case overdue && d.overstays(pod, deadline, bound):
			step.Evictions = append(step.Evictions, Eviction{pod, time.Second})
		case d.willNotStop(s, pod, overdue):
			left = append(left, pod)
		case overdue && !podutils.IsTerminating(pod):
			wait = cmp.Or(wait, d.evict(s, pod, bound, &step))
		}
	}
	switch {
	case len(step.Evictions) > 0:
		step.Note, step.At = step.Note+", so "+text.Count(len(step.Evictions), "pod")+" must go"+denials(s), deadline
		return step, true
	case wait != nil:
		return s.holdForReplica(wait), true
	}
	return d.abandon(s, left)
}

// overstays reports whether a deleted pod has had the most grace that it may, and its grace period can still be shortened.
func (d *decider) overstays(pod *corev1.Pod, deadline time.Time, bound time.Duration) bool {
	if !podutils.IsTerminating(pod) || lo.FromPtr(pod.DeletionGracePeriodSeconds) <= 1 {
		return false
	}
	cutAt := lo.Latest(deadline, machine.DeletedAt(pod)).Add(bound)
	return pod.DeletionTimestamp.After(cutAt) && d.reached(cutAt)
}

// willNotStop reports whether no drain can take the pod off the machine, so that it may end with that.
func (d *decider) willNotStop(s *subject, pod *corev1.Pod, overdue bool) bool {
	switch {
	case podutils.IsTerminating(pod) && overdue:
		return d.reached(pod.DeletionTimestamp.Add(stopTime))
	case podutils.IsTerminating(pod):
		return d.reached(pod.DeletionTimestamp.Add(politeStopTime))
	case podutils.ToleratesDisruptedNoScheduleTaint(pod): // it would only come back
		return overdue || len(d.overrides(s, []*corev1.Pod{pod})) == 0
	}
	return false
}

// evict adds the pod to the step, or returns what its replicas must do first.
func (d *decider) evict(s *subject, pod *corev1.Pod, bound time.Duration, step *Step) *ReplicaWait {
	if wait := d.replicaWait(s, []*corev1.Pod{pod}); wait != nil {
		return wait
	}
	grace := time.Duration(lo.FromPtrOr(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)) * time.Second
	// With no grace period at all, the pod would leave the API while it may still run.
	step.Evictions = append(step.Evictions, Eviction{pod, max(min(grace, bound), time.Second)})
	d.take(s, []*corev1.Pod{pod}, step)
	return nil
}

// denials names the pods that the API server would not let go at the last attempt.
func denials(s *subject) string {
	wait := machine.WaitOf.Value(s.Claim)
	denied := slices.ContainsFunc(wait.Blockers, func(b machine.Blocker) bool { return b.Denied != "" })
	return text.If(denied, "; it waits for "+DescribeBlockers(wait))
}

// abandon lets a machine under repair end once it has only pods that will not stop. They may still serve, so their replicas
// must allow it.
func (d *decider) abandon(s *subject, left []*corev1.Pod) (Step, bool) {
	if s.repair == nil || s.phase != machine.Draining || len(left) == 0 || len(left) < len(s.Carries().Objects) {
		return Step{}, false
	}
	if s.awaitsFence() && s.verdict.Fault != nil {
		if hold, held := d.holdsFence(s, d.pools[s.PoolName()]); held {
			return hold, true
		}
	}
	if wait := d.replicaWait(s, left); wait != nil {
		return s.holdForReplica(wait), true
	}
	step := s.step(Force, "no drain can stop its last "+text.Count(len(left), "pod")+", so the machine ends all the same")
	step.Clears = true
	d.take(s, left, &step)
	return step, true
}

// inOrder puts a StatefulSet's lower ordinals first, which the higher ones may need in order to come back.
func inOrder(pods []*corev1.Pod) []*corev1.Pod {
	return slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
	})
}
