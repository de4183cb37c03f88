package decide

import (
	"time"

	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// begin decides about a machine that has no repair under way.
func (d *decider) begin(s *subject) (Step, bool) {
	t := d.pools[s.PoolName()]
	if !s.verdict.Due {
		return d.notDue(s, t)
	}
	if veto := d.veto(s); veto != "" {
		return s.hold(veto, d.vetoEnd(s, veto)), true
	}
	if s.onlyCordoned() {
		return s.hold(Cordoned, time.Time{}), true
	}
	if d.neverServed(s) {
		return d.discard(s, t), true
	}
	step := d.choose(s, t)
	if hold, held := d.brake(s, t, step); held {
		return hold, true
	}
	if !s.Marked && !d.takeSlot(s, t, &step) {
		return s.hold(NoBudget, t.Budget.Until), true
	}
	d.start(s, t, &step)
	return step, true
}

// notDue decides about a machine that needs no repair now.
func (d *decider) notDue(s *subject, t *poolTally) (Step, bool) {
	switch {
	case d.superseded(s):
		return s.step(GiveBack, "it was still booting from "+s.Claim.Status.ImageID+", which is blamed"), d.dispensable(s)
	case s.verdict.Unhealthy, s.planned():
		return d.notYetDue(s, t), true
	}
	return d.giveBack(s, t)
}

// dispensable reports whether a machine that has not failed may be deleted.
func (d *decider) dispensable(s *subject) bool {
	return !s.Marked && s.Carries().Idle() && d.veto(s) == ""
}

// choose picks the repair that the fault calls for.
func (d *decider) choose(s *subject, t *poolTally) Step {
	drain := DescribeDrain(s.verdict.Fault)
	switch {
	case t.InStorm():
		step := s.step(Replace, "in a storm, so a new node must first prove healthy")
		step.OnProof = true
		return step
	case s.verdict.Dead() && s.Marked:
		return s.step(Fence, "it already holds a slot for another disruption")
	case s.verdict.Dead():
		return s.step(Fence, "terminating it and launching its replacement at once")
	case s.verdict.Fault.Reboot:
		return s.step(Reboot, "after "+drain)
	}
	return s.step(Replace, "replacement first, then "+drain)
}

// brake finds what keeps the repair from starting now, the budget aside.
func (d *decider) brake(s *subject, t *poolTally, step Step) (Step, bool) {
	surelyDead := s.verdict.Dead() && s.ConfirmedDead()
	if until := s.slowedUntil(); until.After(d.now) && !surelyDead {
		return s.hold(Chained, until), true
	}
	if until, reached := d.rateLimited(s, t); reached {
		return s.hold(RateLimited, until), true
	}
	// In a partition thousands wait for a turn, and the replicas of each would be thousands too.
	if s.takesAllPods(step.Action) && !t.outOfTurns() {
		if wait := d.replicaWait(s, s.Carries().Objects); wait != nil {
			return s.holdForReplica(wait), true
		}
	}
	if step.Action == Fence {
		return Step{}, false
	}
	if s.Marked {
		return s.hold(Disrupting, time.Time{}), true
	}
	return d.awaitsLaunch(s, t, step)
}

// awaitsLaunch finds what keeps a repair from the new machine that it may need first.
func (d *decider) awaitsLaunch(s *subject, t *poolTally, step Step) (Step, bool) {
	if until := d.returning(s, t); !until.IsZero() {
		return s.holdInStorm(NodesReturning, until), true
	}
	if delay, backingOff := t.Backoff.Pool(); backingOff && step.Action == Replace && t.heldBy(delay) {
		return s.hold(BackingOff, delay.Until), true
	}
	if s.Setback != nil && !s.Setback.Early && s.Setback.RetryAt.After(d.now) {
		return s.hold(NoReplacement, s.Setback.RetryAt), true
	}
	if t.outOfTurns() {
		return s.holdInStorm(TakingTurns, time.Time{}), true
	}
	return Step{}, false
}

// heldBy reports whether the pool's delay keeps a replacement from being tried.
func (t *poolTally) heldBy(delay backoff.Delay) bool {
	if !delay.Closed(t.Now) {
		return t.launching // that one is the probe
	}
	// Elsewhere the pods may fit on other nodes or pools, which only a simulation can tell.
	return t.InStorm() || t.Static()
}

// start counts a repair against all that limits the next one.
func (d *decider) start(s *subject, t *poolTally, step *Step) {
	if d.counts(s) {
		t.RateLimit.UnderWay++
	}
	if s.planned() {
		t.maintaining++
	}
	if step.OnProof {
		t.takeTurn()
	}
	if s.takesAllPods(step.Action) {
		d.take(s, s.Carries().Objects, step)
	}
	t.launching = t.launching || step.Action == Replace
	step.Clears = step.Action == Fence && s.Marked
}

// takesAllPods reports whether the repair can end in one blow to all the machine's pods. A drain takes them one by one.
func (s *subject) takesAllPods(action Action) bool { return s.verdict.Dead() || action == Reboot }

// neverServed reports whether a due machine can go with no replacement: it carries nothing, and either never
// initialized or is itself a failed replacement for a node that is still there.
func (d *decider) neverServed(s *subject) bool {
	if s.Carries().Workload {
		return false
	}
	failedReplacement := s.verdict.LaunchFailed && d.onTrial(s)
	neverInitialized := s.verdict.Fault.Kind == diagnosis.Stuck && !s.verdict.Initialized
	return neverInitialized || failedReplacement
}

func (d *decider) discard(s *subject, t *poolTally) Step {
	step := s.step(Discard, "it runs no workload")
	if s.verdict.Initialized && !s.Marked && !d.takeSlot(s, t, &step) {
		return s.hold(NoBudget, t.Budget.Until)
	}
	step.Preserve = !s.Marked && !s.Carries().Volumes && d.preserve(s, t)
	return step
}

// predecessorsKept reports whether every machine that this one was launched for is still in service.
func (d *decider) predecessorsKept(s *subject) bool {
	return lo.EveryBy(s.replaces, func(name string) bool { return d.byName[name] != nil && !d.byName[name].leaving() })
}

// spare reports whether the machine is new, and was launched for a repair that has been called off.
func (d *decider) spare(s *subject) bool {
	return d.onTrial(s) && s.pool.Enabled() && !d.awaited[s.Claim.Name] &&
		d.now.Sub(s.Claim.CreationTimestamp.Time) < s.pool.Config.RegistrationTimeout && !s.verdict.Proven(d.now)
}

func (d *decider) giveBack(s *subject, t *poolTally) (Step, bool) {
	_, protected := machine.Annotation(s.Claim, s.Node, v1.DoNotDisruptAnnotationKey)
	if protected || s.Claim.Status.ProviderID == "" || d.useful(s, t) || !d.dispensable(s) {
		return Step{}, false
	}
	step := s.step(GiveBack, "it was launched to replace "+text.List(s.replaces)+", whose repair was called off")
	return step, !s.verdict.Initialized || d.takeSlot(s, t, &step)
}

// useful reports whether a spare may serve the next attempt, or be the proof that is awaited.
func (d *decider) useful(s *subject, t *poolTally) bool {
	if len(t.Backoff.Delays) > 0 {
		return true
	}
	if t.Static() {
		return false
	}
	return t.InStorm() || lo.SomeBy(s.replaces, func(name string) bool {
		old := d.byName[name]
		return old.verdict.Due && !machine.Vetoed(old.Claim, old.Node)
	})
}

// discardGuest removes a failed replacement from a pool that does not repair. Repair launched it, so repair clears it
// away, unless the operator has said to touch nothing there.
func (d *decider) discardGuest(s *subject) (Step, bool) {
	guest := s.guest
	if guest == nil || !guest.verdict.LaunchFailed || !s.Carries().Idle() {
		return Step{}, false
	}
	if d.veto(s) != "" || d.veto(guest) != "" {
		return Step{}, false
	}
	return guest.step(Discard, "it was launched for a repair in NodePool "+guest.pool.Name+", and runs no workload"), true
}
