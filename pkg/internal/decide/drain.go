package decide

import (
	"slices"
	"time"

	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// leave decides about a machine that is deleted, whoever did that.
func (d *decider) leave(s *subject) (Step, bool) {
	hastened, ok := d.hasten(s)
	if ok && hastened.Action != Hold && !d.refused(s, hastened) {
		return hastened, true
	}
	d.recheck(hastened.At)
	note, wait := d.progress(s)
	step := s.step(Leave, note)
	step.Obstacle, step.Storm, step.Replica = hastened.Obstacle, hastened.Storm, hastened.Replica
	if wait.For != "" && !step.Held() {
		step.Note, step.At = step.Note+", and waits "+DescribeWait(wait), wait.Until.Time
	}
	faulty := s.verdict.Due && s.preservation == nil
	return step, faulty || s.repair != nil || machine.WaitOf.Value(s.Claim).For != ""
}

// progress says how far a deletion has come, and what it waits for. The stored wait comes only after some seconds, and lags
// behind the drain.
func (d *decider) progress(s *subject) (string, machine.Wait) {
	wait := machine.WaitOf.Value(s.Claim)
	switch {
	case s.phase != machine.Draining:
		return "it is being fenced", wait
	case wait.For != "" && wait.For != machine.AwaitPods:
	case machine.Is(s.Claim, v1.ConditionTypeDrained):
		wait = machine.Wait{}
	case s.Node != nil && !s.verdict.Dead():
		wait.For, wait.Until.Time = machine.AwaitPods, DrainEnd(s.Machine, s.pool, d.now)
		return "it is being drained", wait
	}
	return "it is being deleted", wait
}

// refused reports whether a forced drain rests after a failed attempt, as when admission denies a pod's deletion.
func (d *decider) refused(s *subject, step Step) bool {
	return step.Action == Force && s.Setback != nil && !d.reached(s.Setback.RetryAt)
}

// hasten fences a deleted machine or forces its drain, or says why it may not.
func (d *decider) hasten(s *subject) (Step, bool) {
	if !s.hasPodsToLose() || !s.pool.OptedIn() {
		return Step{}, false
	}
	switch veto := d.veto(s); {
	case veto == "":
	case s.verdict.Due, s.repair != nil && veto == LocalVolume:
		return s.hold(veto, d.vetoEnd(s, veto)), true
	default:
		return Step{}, false
	}
	if !fenceable(s.Machine, s.verdict) {
		return d.force(s)
	}
	if hold, held := d.holdsFence(s, d.pools[s.PoolName()]); held {
		return hold, true
	}
	step := s.step(Fence, "it is dead, and already being deleted")
	step.Clears = true
	d.take(s, s.Carries().Objects, &step)
	return step, true
}

// hasPodsToLose reports whether the machine is deleted, and its pods or disks have yet to be given up.
func (s *subject) hasPodsToLose() bool {
	return s.phase == machine.Draining && !doomed(s.Machine) && !s.Carries().Idle()
}

// awaitsFence reports whether such a machine is silent, and may yet turn out to have been only cut off.
func (s *subject) awaitsFence() bool { return s.hasPodsToLose() && s.Silent() }

// holdsFence applies the rules for any silent node to one that is deleted already, or else counts its fence against them.
func (d *decider) holdsFence(s *subject, t *poolTally) (Step, bool) {
	counts := d.counts(s)
	if counts && t.RateLimit.Reached() {
		return s.hold(RateLimited, t.RateLimit.Until), true
	}
	if wait := d.replicaWait(s, s.Carries().Objects); wait != nil {
		return s.holdForReplica(wait), true
	}
	// No proof can be launched for a deleted machine, so the word of the cloud or of a person must do instead.
	if t.InStorm() && !s.ConfirmedDead() && !s.verdict.Requested {
		if until := d.returning(s, t); !until.IsZero() {
			return s.holdInStorm(NodesReturning, until), true
		}
		if !slices.ContainsFunc(t.members, func(proof *subject) bool { return d.provesSince(proof, s) }) {
			return s.holdInStorm(NoProofYet, time.Time{}), true
		}
	}
	if counts {
		t.RateLimit.UnderWay++
		t.committed++
	}
	return Step{}, false
}

// provesSince reports whether a machine that came after the old one's fault shows that the pool can make a healthy node.
func (d *decider) provesSince(proof, old *subject) bool {
	if proof.leaving() || proof.rebooted() {
		return false
	}
	if proof.Claim.CreationTimestamp.Time.Before(old.verdict.Fault.Since) && !slices.Contains(proof.replaces, old.Claim.Name) {
		return false
	}
	d.recheck(proof.verdict.ProvenAt)
	return d.proves(proof, old)
}

// reached reports whether the time has come, and has the plan made again when it does.
func (d *decider) reached(at time.Time) bool {
	d.recheck(at)
	return !at.After(d.now)
}

// fenceable reports whether the machine is due, and has no kubelet to drain it.
func fenceable(m machine.Machine, v diagnosis.Verdict) bool {
	if !v.Due || v.Fault.Cordon {
		return false
	}
	if v.Fault.Kind != diagnosis.Stuck {
		return v.Fault.Kind == diagnosis.Dead
	}
	// What kept a machine from joining may also hang its shutdown, which stock never forces.
	if m.Node == nil {
		return terminating(m)
	}
	return m.Silent()
}

func terminating(m machine.Machine) bool {
	return machine.Is(m.Claim, v1.ConditionTypeInstanceTerminating)
}

// doomed reports whether a deleted machine ends with whatever is still on it.
func doomed(m machine.Machine) bool { return m.Cleared() || terminating(m) }
