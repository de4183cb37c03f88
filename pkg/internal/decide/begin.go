package decide

import (
	"time"

	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// begin decides about a machine that has no repair under way.
func (d *decider) begin(s *subject) (Step, bool) {
	t := d.pools[s.PoolName()]
	if !s.verdict.Due {
		if s.verdict.Unhealthy {
			return d.notYetDue(s, t), true
		}
		return d.giveBack(s, t)
	}
	if obstacle := Forbidden(s.Machine, s.pool); obstacle != "" {
		return s.hold(obstacle, lo.Ternary(obstacle == Paused, lo.FromPtr(s.pool.Pause).Until, time.Time{})), true
	}
	if s.keptForVolumes() {
		return s.hold(LocalVolume, time.Time{}), true
	}
	if d.world.Shifted[s.Zone()] {
		return s.hold(ZonalShift, time.Time{}), true
	}
	// Stock consults no budget about a machine that never joined, and holding one would only keep its pods pending.
	if t.Budget.Allowed == 0 && s.verdict.Fault.Reason != v1alpha1.ReasonRegistrationTimeout {
		return s.hold(NoBudget, t.Budget.Until), true
	}
	if d.neverServed(s) {
		return d.discard(s, t), true
	}
	if until := s.slowedUntil(); until.After(d.now) {
		if s.link.Suspect != "" && s.pool.Enabled() {
			t.Backoff.Workloads = append(t.Backoff.Workloads, s.link.Suspect)
		}
		return s.hold(Chained, until), true
	}
	if s.ready() && t.RateLimit.Reached() {
		return s.hold(RateLimited, t.RateLimit.Until), true
	}
	fence := s.verdict.Dead() && !t.InStorm()
	if s.Marked {
		if fence {
			t.RateLimit.UnderWay += lo.Ternary(s.ready(), 1, 0)
			return s.step(Fence, "it already holds a slot for another disruption"), true
		}
		return s.hold(Disrupting, time.Time{}), true
	}
	if hold, held := d.held(s, t, fence); held {
		return hold, true
	}
	step := s.step(Replace, "replacement first, then a drain of at most "+text.Duration(s.verdict.Fault.DrainBound))
	switch {
	case fence:
		step.Action, step.Note = Fence, "terminating it and launching its replacement at once"
	case t.InStorm():
		// Upstream deletes a node whose reboot fails, which in a storm would cost a node without proof.
		step.OnProof, step.Note = true, "in a storm, so a new node must first prove healthy"
		for _, peer := range t.peers {
			peer.turns++
		}
	case s.verdict.Fault.Reboot:
		step.Action, step.Note = Reboot, "after a drain of at most "+text.Duration(s.verdict.Fault.DrainBound)
	}
	t.RateLimit.UnderWay += lo.Ternary(s.ready(), 1, 0)
	t.launching = t.launching || step.Action == Replace
	t.slots--
	step.TakesSlot = true
	return step, true
}

// held finds what keeps a due machine from taking a slot now.
func (d *decider) held(s *subject, t *poolTally, fence bool) (Step, bool) {
	if until := d.returning(s, t); !until.IsZero() {
		return s.holdInStorm(NodesReturning, until), true
	}
	if delay, backingOff := t.Backoff.Pool(); backingOff && !fence && (t.InStorm() || !s.verdict.Fault.Reboot) {
		// Elsewhere the pods may fit on other nodes or pools, which only a simulation can tell.
		mustLaunch := t.InStorm() || t.Static()
		if mustLaunch && delay.Closed(d.now) || !delay.Closed(d.now) && t.launching {
			return s.hold(BackingOff, delay.Until), true
		}
	}
	if t.InStorm() {
		if retryAt := t.State.Storm.FailedAt.Add(t.Config.BackoffInitial); retryAt.After(d.now) {
			return s.holdInStorm(ProofFailed, retryAt), true
		}
	}
	if s.Setback != nil && !s.Setback.Early && s.Setback.RetryAt.After(d.now) && !fence {
		return s.hold(NoReplacement, s.Setback.RetryAt), true
	}
	if t.InStorm() && t.turns >= t.Window {
		return s.holdInStorm(TakingTurns, time.Time{}), true
	}
	return s.hold(NoBudget, t.Budget.Until), t.slots <= 0
}

// returning says until when a silent node waits because others are coming back by themselves, which is how the end of a
// partition looks.
func (d *decider) returning(s *subject, t *poolTally) time.Time {
	if !t.InStorm() || s.verdict.Fault.Kind != diagnosis.Dead || s.verdict.Fault.Requested {
		return time.Time{}
	}
	return times.Soonest(d.now, t.returnedAt.Add(t.Config.Probation))
}

// neverServed reports whether a due machine can go with no replacement: it carries nothing, and either never
// initialized or is itself a failed replacement for a node that is still there.
func (d *decider) neverServed(s *subject) bool {
	failedReplacement := s.verdict.LaunchFailed && len(s.replaces) > 0 && d.predecessorsKept(s)
	return (s.verdict.Fault.Kind == diagnosis.Stuck || failedReplacement) && !s.Carries().Workload
}

func (d *decider) discard(s *subject, t *poolTally) Step {
	step := s.step(Discard, "it runs no workload")
	if s.verdict.Initialized && !s.Marked {
		if t.slots <= 0 {
			return s.hold(NoBudget, t.Budget.Until)
		}
		t.slots--
		step.TakesSlot = true
	}
	step.Preserve = !s.Marked && !s.Carries().Volumes && d.preserve(s, t)
	return step
}

// preserve takes one of the pool's places for failed machines, if the machine qualifies and one is free.
func (d *decider) preserve(s *subject, t *poolTally) bool {
	if s.verdict.Fault.Requested || s.verdict.Fault.Kind == diagnosis.Dead || t.preserved >= t.Config.PreserveNodes {
		return false
	}
	if len(s.Carries().Local) > 0 {
		return false // their pods could run nowhere for as long as it is kept
	}
	// A preserved machine counts against a static pool's node limit, which must leave room for the next replacement.
	if limit, limited := t.Spec.Limits[resources.Node]; limited && t.Static() && limit.Value() < *t.Spec.Replicas+int64(t.preserved)+2 {
		return false
	}
	t.preserved++
	return true
}

// predecessorsKept reports whether every machine that this one was launched for is still in service.
func (d *decider) predecessorsKept(s *subject) bool {
	return lo.EveryBy(s.replaces, func(name string) bool { return d.byName[name] != nil && !d.byName[name].leaving() })
}

// spare reports whether the machine is new, and was launched for a repair that has been called off.
func (d *decider) spare(s *subject) bool {
	return len(s.replaces) > 0 && s.pool.Enabled() && !d.awaited[s.Claim.Name] && d.predecessorsKept(s) &&
		d.now.Sub(s.Claim.CreationTimestamp.Time) < s.pool.Config.RegistrationTimeout && !s.verdict.Proven(d.now)
}

func (d *decider) giveBack(s *subject, t *poolTally) (Step, bool) {
	wantedAgain := lo.SomeBy(s.replaces, func(name string) bool {
		old := d.byName[name]
		return old.verdict.Due && !machine.Vetoed(old.Claim, old.Node)
	})
	// A static pool has no use for a spare. Elsewhere it may serve the next attempt, or be the proof that is awaited.
	useful := len(t.Backoff.Delays) > 0 || !t.Static() && (wantedAgain || t.InStorm())
	_, protected := machine.Annotation(s.Claim, s.Node, v1.DoNotDisruptAnnotationKey)
	if useful || protected || s.Marked || s.Claim.Status.ProviderID == "" || Forbidden(s.Machine, s.pool) != "" || s.Carries().Workload || len(s.Carries().Local) > 0 {
		return Step{}, false
	}
	step := s.step(GiveBack, "it was launched to replace "+text.List(s.replaces)+", whose repair was called off")
	if s.verdict.Initialized {
		if t.slots <= 0 {
			return Step{}, false
		}
		t.slots--
		step.TakesSlot = true
	}
	return step, true
}
