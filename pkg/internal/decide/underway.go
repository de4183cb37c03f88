package decide

import (
	"cmp"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	// simulationLife is how long the finding that a node's pods fit elsewhere may be acted on.
	simulationLife = time.Minute
	// joinSlack is how much more than twice the old node's time to join a replacement may take without being late.
	joinSlack = 20 * time.Second
	// settleTime is how long after its drain's bound a preserved machine's pods have to stop, and their volumes to detach.
	settleTime = 15 * time.Second
)

// advance decides about a machine that is leaving, or whose repair is under way.
func (d *decider) advance(s *subject) (Step, bool) {
	switch s.phase {
	case machine.Draining, machine.Fencing, machine.Releasing, machine.Released:
		return d.leave(s)
	case machine.Preserving, machine.Preserved:
		return d.keep(s), true
	case machine.Prewarming, machine.Replacing:
		t := d.pools[s.PoolName()]
		if step, ok := d.callOff(s, t); ok {
			return step, true
		}
		if s.verdict.Dead() && !t.InStorm() {
			return d.commit(s, t, "it is dead"), true
		}
		return d.await(s, t), true
	case machine.InService, machine.Rebooting:
	}
	return Step{}, false
}

func (d *decider) leave(s *subject) (Step, bool) {
	step, wait := s.step(Leave, "it is being deleted"), machine.WaitOf.Value(s.Claim)
	shown := s.repair != nil || wait.For != "" || s.verdict.Due && s.preservation == nil
	// The stored wait comes only after some seconds, and lags behind the drain.
	switch drained := machine.Is(s.Claim, v1.ConditionTypeDrained); {
	case s.phase != machine.Draining:
		step.Note = "it is being fenced"
	case drained && wait.For == machine.AwaitPods:
		wait = machine.Wait{}
	case !drained && s.Node != nil && !s.verdict.Dead() && (wait.For == "" || wait.For == machine.AwaitPods):
		step.Note, wait.For, wait.Until.Time = "it is being drained", machine.AwaitPods, cmp.Or(s.Deadline(), wait.Until.Time)
	}
	if wait.For != "" {
		step.Note, step.At = step.Note+", and waits "+DescribeWait(wait), wait.Until.Time
	}
	return step, shown
}

// callOff finds a reason why a repair must not go on.
func (d *decider) callOff(s *subject, t *poolTally) (Step, bool) {
	step := s.step(CallOff, "")
	switch step.Obstacle = Forbidden(s.Machine, s.pool); {
	case step.Obstacle != "":
	case !s.pool.Enabled():
		step.Note = "the NodePool's repair mode is " + string(s.pool.Config.Mode)
	case !s.verdict.Due && !s.early():
		step.Note = "the node recovered"
	case s.repair.Silent && s.verdict.Fault.Kind != diagnosis.Dead:
		step.Note = "its kubelet is back, so the repair starts again with room for all its pods"
	case s.keptForVolumes():
		step.Obstacle = LocalVolume
	case d.world.Shifted[s.Zone()]:
		step.Obstacle = ZonalShift
	case t.Budget.Allowed == 0:
		step.Obstacle = NoBudget
	case s.early() && t.InStorm():
		step.Note = "a storm has begun, in which no replacement is launched early"
	case s.early() && (!prewarms(s, t) || s.verdict.Fault.DueAt.Sub(d.now) > 2*t.bootTime()+time.Minute):
		step.Note = "its replacement is no longer wanted early"
	default:
		return step, false
	}
	return step, true
}

func (d *decider) await(s *subject, t *poolTally) Step {
	var pending []string
	var proof *subject
	faulty := false
	for _, name := range s.repair.Replacements {
		r := d.byName[name]
		if r == nil || r.leaving() {
			return lost(s, machine.Setback{Cause: machine.ReplacementGone, Name: name})
		}
		verdict := cmp.Or(r.guest, r).verdict
		if r.guest == nil && !r.pool.OptedIn() {
			verdict = diagnosis.Diagnose(s.pool.Config, r.Claim, r.Node, d.now)
		}
		// A fault that is tolerated for long is not waited out.
		unfitAt := lo.FromPtr(verdict.Fault).Since.Add(s.pool.Config.Probation)
		if d.recheck(unfitAt); verdict.Due || verdict.Unhealthy && !unfitAt.After(d.now) {
			return lost(s, machine.Setback{Cause: machine.ReplacementFailed, Name: name, Error: verdict.Fault.Detail})
		}
		if !verdict.Healthy() || !machine.Is(r.Claim, v1.ConditionTypeInitialized) {
			pending = append(pending, name)
		}
		faulty = faulty || verdict.Unhealthy
		if r.pool == s.pool && proof == nil && !r.rebooted() {
			proof = r
		}
	}
	switch {
	case s.early():
		step := s.step(Await, fmt.Sprintf("the replacement %s was launched early, and the node is left as it is until %s", text.List(s.repair.Replacements), text.Time(s.verdict.Fault.DueAt)))
		step.At = s.verdict.Fault.DueAt
		return step
	case t.InStorm() && proof == nil:
		return s.step(CallOff, "a storm has begun, so the repair must start again on proof")
	case len(s.repair.Replacements) == 0 && d.now.Sub(s.repair.StartedAt.Time) > simulationLife:
		return s.step(CallOff, "the repair was interrupted, and starts again")
	case len(pending) > 0 && d.makesWay(s, t, faulty):
		return lost(s, machine.Setback{Cause: machine.MadeWay})
	case len(pending) > 0:
		return s.step(Await, fmt.Sprintf("waiting for the replacement %s to be ready", text.List(pending)))
	case t.InStorm():
		return d.awaitProof(s, t, proof)
	case len(s.repair.Replacements) == 0:
		return d.commit(s, t, "it needs no replacement first")
	}
	return d.commit(s, t, fmt.Sprintf("the replacement %s is ready", text.List(s.repair.Replacements)))
}

func lost(s *subject, setback machine.Setback) Step {
	step := s.step(CallOff, "")
	step.Obstacle, step.Setback = NoReplacement, &setback
	return step
}

func (d *decider) awaitProof(s *subject, t *poolTally, proof *subject) Step {
	if until := d.returning(s, t); !until.IsZero() {
		step := s.holdInStorm(NodesReturning, until)
		step.Action, step.Obstacle, step.Note = Await, "", step.Why()
		return step
	}
	// A replacement that joined late was probably cut off too, and may only be the first of all to come back.
	trusted := s.verdict.Fault.Kind == diagnosis.Dead && timeToJoin(proof.Claim) <= 2*timeToJoin(s.Claim)+joinSlack
	if !trusted && !proof.verdict.Proven(d.now) {
		step := s.step(Await, fmt.Sprintf("a storm is on, so the replacement %s must stay healthy until %s", proof.Claim.Name, text.Time(proof.verdict.ProvenAt)))
		step.At = proof.verdict.ProvenAt
		return step
	}
	return d.commit(s, t, fmt.Sprintf("the replacement %s has shown that the pool can make a healthy node", proof.Claim.Name))
}

func timeToJoin(claim *v1.NodeClaim) time.Duration {
	return max(machine.Since(claim, v1.ConditionTypeRegistered).Sub(claim.CreationTimestamp.Time), 0)
}

func (d *decider) commit(s *subject, t *poolTally, why string) Step {
	if s.ready() {
		// The limit was checked at the start, but it may have shrunk, or the node may have become Ready since.
		if t.RateLimit.Ended+t.committed >= t.RateLimit.Allowed {
			step := s.hold(RateLimited, t.RateLimit.Until)
			step.Action = CallOff
			return step
		}
		t.committed++
	}
	step := s.step(Commit, why)
	// A silent kubelet cannot be drained, and only a drained machine may be kept.
	step.Preserve = s.Node != nil && machine.Ready(s.Node) != corev1.ConditionUnknown && d.preserve(s, t)
	return step
}

func (d *decider) keep(s *subject) Step {
	p := s.preservation
	step := s.step(Keep, "preserved until "+text.Time(p.Until.Time))
	step.At = p.Until.Time
	switch {
	case s.keptForVolumes():
		step.At, step.Note = time.Time{}, "preserved, as "+step.describeVolumes()
	case !p.Parked():
		step.Note = "being drained until " + text.Time(p.DrainBy.Time) + " at the latest, then " + step.Note
		if s.Carries().Empty() || !MayRemove(s.Machine, s.pool) {
			break
		}
		step.Drain = s.Carries().Workload
		d.recheck(p.DrainBy.Add(settleTime), lo.Ternary(step.Drain, d.now.Add(time.Second), time.Time{}))
		if !p.DrainBy.Add(settleTime).After(d.now) || s.verdict.Dead() {
			step.Action, step.Drain, step.Note = Expire, false, "it could not be emptied, and so is not preserved"
		}
	case p.Until.After(d.now):
	case machine.Vetoed(s.Claim, s.Node):
		step.Note = "preserved until the annotation karpenter.sh/do-not-repair is removed"
	case s.pool.OptedIn() && !s.pool.Enabled():
		step.Note = "preserved until the NodePool's repair mode is Enabled again"
	case s.pool.Paused():
		step.Note = "preserved for as long as " + s.pool.Pause.String()
	default:
		step.Action, step.Note = Expire, "it was preserved until "+text.Time(p.Until.Time)
	}
	return step
}
