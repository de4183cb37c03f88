package decide

import (
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// settleTime is how long after its drain's bound a preserved machine's volumes have to detach.
const settleTime = 15 * time.Second

// preserve takes one of the pool's places for failed machines, if the machine qualifies and one is free. One that a
// person wants to examine needs no free place.
func (d *decider) preserve(s *subject, t *poolTally) bool {
	failed := !s.verdict.Fault.Requested && !s.planned()
	hasPlace := failed && t.preserved < t.Config.PreserveNodes
	if !hasPlace && !s.askedToPreserve() {
		return false
	}
	if unpreservable(s, t) != "" {
		return false
	}
	t.preserved++
	return true
}

func (s *subject) askedToPreserve() bool {
	value, _ := machine.Annotation(s.Claim, s.Node, v1alpha1.PreserveAnnotationKey)
	return s.verdict.Requested && value == "true"
}

// unpreservable says why a faulty machine cannot be kept, if it cannot.
func unpreservable(s *subject, t *poolTally) string {
	switch {
	case s.Deleting():
		return "it is already being deleted"
	case s.verdict.Fault.Kind == diagnosis.Dead:
		return "it is dead, and only its termination frees its pods and volumes"
	case s.Silent() && s.Carries().Workload:
		return "its kubelet is silent, so it cannot be drained"
	case len(s.Carries().Local) > 0:
		return "it has local volumes, whose pods could run nowhere for as long as it is kept"
	case s.Marked && s.repair == nil:
		return "another disruption is about to delete it"
	case !t.hasRoomToPreserve():
		return "its static pool's limits.nodes would leave no room for the next replacement"
	}
	return ""
}

// hasRoomToPreserve counts the preserved machines against a static pool's node limit.
func (t *poolTally) hasRoomToPreserve() bool {
	limit, limited := t.Spec.Limits[resources.Node]
	return !limited || !t.Static() || limit.Value() >= *t.Spec.Replicas+int64(t.preserved)+2
}

// keep decides about a machine that is preserved, or is being drained to be.
func (d *decider) keep(s *subject) Step {
	until := s.preservation.Until.Time
	step := s.step(Keep, "preserved until "+text.Time(until))
	veto := d.veto(s)
	if veto == "" && step.DryRun {
		veto = Disabled
	}
	switch {
	case veto == LocalVolume, veto != "" && !until.After(d.now):
		step.Note = "preserved, as " + d.describe(step, veto)
	case !s.preservation.Parked():
		return d.drainToKeep(s, veto)
	case until.After(d.now):
		step.At = until
	default:
		step.Action, step.At, step.Note = Expire, until, "it was preserved until "+text.Time(until)
	}
	return step
}

func (d *decider) drainToKeep(s *subject, veto Obstacle) Step {
	step := s.step(Keep, "being drained, and then preserved")
	if s.Carries().Empty() || veto != "" || !s.pool.Enabled() {
		return step
	}
	step.Drain = s.Carries().Workload
	if step.Drain {
		d.recheck(d.now.Add(time.Second))
	}
	if force, ok := d.force(s); ok && len(force.Evictions) > 0 {
		return force
	}
	if s.verdict.Dead() || d.reached(d.emptiedBy(s)) {
		return s.step(Expire, "it could not be emptied, and so is not preserved")
	}
	return step
}

// emptiedBy returns when a machine that is to be preserved must have let go of its pods and volumes.
func (d *decider) emptiedBy(s *subject) time.Time {
	by := s.preservation.DrainBy.Time
	if !s.Carries().Workload && by.Sub(d.now) > nodepool.Never/2 { // Never is for pods, and not for their volumes
		by = lo.Latest(s.Claim.Status.LastPodEventTime.Time, lo.FromPtr(s.repair).StartedAt.Time).Add(nodepool.DefaultDrainBound)
	}
	for _, pod := range s.Carries().Objects {
		by = lo.Latest(by, lo.FromPtr(pod.DeletionTimestamp).Time)
	}
	return by.Add(settleTime)
}
