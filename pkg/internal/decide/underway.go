package decide

import (
	"cmp"
	"fmt"
	"time"

	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	// simulationLife is how long the finding that a node's pods fit elsewhere may be acted on.
	simulationLife = time.Minute
	// joinSlack is how much more than twice the old node's time to join a replacement may take without being late.
	joinSlack = 20 * time.Second
)

// advance decides about a machine that is leaving, or whose repair is under way.
func (d *decider) advance(s *subject) (Step, bool) {
	switch s.phase {
	case machine.Draining, machine.Fencing, machine.Releasing, machine.Released:
		return d.leave(s)
	case machine.Preserving, machine.Preserved:
		return d.keep(s), true
	case machine.Prewarming, machine.Replacing:
		return d.proceed(s, d.pools[s.PoolName()]), true
	case machine.Rebooting:
		return d.superviseReboot(s)
	case machine.InService:
	}
	return Step{}, false
}

// proceed takes a repair that has started one step further.
func (d *decider) proceed(s *subject, t *poolTally) Step {
	if step, ok := d.callOff(s, t); ok {
		return step
	}
	if !s.verdict.Dead() {
		return d.await(s, t)
	}
	// To wait here would be to keep the slot, and the turn, from the machine that it waits for.
	if wait := d.replicaWait(s, s.Carries().Objects); wait != nil {
		return calledOff(s.holdForReplica(wait))
	}
	var step Step
	if t.InStorm() {
		step = d.await(s, t)
	} else {
		step = d.commit(s, t, "it is dead")
	}
	if step.Action != CallOff {
		step.Clears = true
		d.take(s, s.Carries().Objects, &step)
	}
	return step
}

func calledOff(hold Step) Step {
	hold.Action, hold.DryRun = CallOff, false
	return hold
}

// ruledOut returns what keeps a repair that has started from going on, whatever the state of the machine.
func (d *decider) ruledOut(s *subject) Obstacle {
	veto := d.veto(s)
	if veto == "" && !s.pool.Enabled() {
		return Disabled
	}
	return veto
}

// callOff finds a reason why a repair must not go on.
func (d *decider) callOff(s *subject, t *poolTally) (Step, bool) {
	step := s.step(CallOff, "")
	step.Obstacle = d.ruledOut(s)
	switch {
	case step.Obstacle != "":
	case !s.verdict.Due && !s.early():
		step.Note = "the node recovered"
		if lo.HasKey(s.verdict.History, v1alpha1.NodeMaintenanceScheduled) {
			step.Note = "its maintenance is no longer scheduled, and it has no fault that is due"
		}
	case s.onlyCordoned():
		step.Obstacle = Cordoned
	case s.repair.Silent && s.verdict.Fault.Kind != diagnosis.Dead:
		step.Note = "its kubelet is back, so the repair starts again with room for all its pods"
	case s.early():
		step.Note = d.tooEarly(s, t)
	}
	return step, step.Obstacle != "" || step.Note != ""
}

// await takes on the repair of a machine that goes only after its replacements.
func (d *decider) await(s *subject, t *poolTally) Step {
	pending, setback := d.pendingReplacements(s)
	all, proof := text.List(s.repair.Replacements), d.proofFor(s)
	switch {
	case setback != nil:
		return lost(s, *setback)
	case s.early():
		return s.waitUntil(s.verdict.Fault.DueAt, "the replacement "+all+" was launched early, and the node is left as it is")
	case t.InStorm() && proof == nil:
		return s.step(CallOff, "a storm has begun, so the repair must start again on proof")
	case all == "" && d.now.Sub(s.repair.StartedAt.Time) > simulationLife:
		return s.step(CallOff, "the repair was interrupted, and starts again")
	case all == "":
		return d.commit(s, t, "it needs no replacement first")
	case len(pending) > 0:
		return s.step(Await, "waiting for the replacement "+text.List(pending)+" to be ready")
	}
	if step, waits := d.awaitRoom(s); waits {
		return step
	}
	if t.InStorm() {
		return d.awaitProof(s, t, proof)
	}
	return d.commit(s, t, "the replacement "+all+" is ready")
}

func (s *subject) waitUntil(at time.Time, note string) Step {
	step := s.step(Await, note+" until "+text.Time(at))
	step.At = at
	return step
}

// pendingReplacements names those that are not ready yet, or says why one never will be.
func (d *decider) pendingReplacements(s *subject) (pending []string, _ *machine.Setback) {
	for _, name := range s.repair.Replacements {
		r := d.byName[name]
		if r == nil || r.leaving() {
			return nil, &machine.Setback{Cause: machine.ReplacementGone, Name: name}
		}
		verdict := d.asReplacement(r, s.pool)
		// A fault that is tolerated for long is not waited out.
		unfit := d.reached(lo.FromPtr(verdict.Fault).Since.Add(s.pool.Config.Probation)) && verdict.Unhealthy
		if unfit || verdict.Due || verdict.Ignored {
			return nil, &machine.Setback{Cause: machine.ReplacementFailed, Name: name, Error: cmp.Or(lo.FromPtr(verdict.Fault).Detail, "its kubelet is silent")}
		}
		if !verdict.Healthy() || !machine.Is(r.Claim, v1.ConditionTypeInitialized) {
			pending = append(pending, name)
		}
	}
	return pending, nil
}

// asReplacement judges a machine by the pool that waits for it, if its own does not.
func (d *decider) asReplacement(r *subject, waiting *nodepool.Pool) diagnosis.Verdict {
	if r.guest == nil && !r.pool.OptedIn() {
		return diagnosis.Diagnose(waiting.Config, r.Claim, r.Node, d.now)
	}
	return cmp.Or(r.guest, r).verdict
}

// proofFor returns a new machine of the machine's own pool among its replacements, or nil.
func (d *decider) proofFor(s *subject) *subject {
	name, _ := lo.Find(s.repair.Replacements, func(name string) bool {
		r := d.byName[name]
		return r != nil && r.pool == s.pool && !r.rebooted()
	})
	return d.byName[name]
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
	if !d.proves(proof, s) {
		return s.waitUntil(proof.verdict.ProvenAt, "a storm is on, so the replacement "+proof.Claim.Name+" must stay healthy")
	}
	return d.commit(s, t, fmt.Sprintf("the replacement %s has shown that the pool can make a healthy node", proof.Claim.Name))
}

// proves reports whether a new machine has shown what a storm asks before the old one may go.
func (d *decider) proves(proof, old *subject) bool {
	if proof.verdict.Proven(d.now) {
		return true
	}
	// A replacement that joined late was probably cut off too, and may only be the first of all to come back.
	prompt := timeToJoin(proof.Claim) <= 2*timeToJoin(old.Claim)+joinSlack
	return proof.verdict.Healthy() && prompt && old.verdict.Fault.Kind == diagnosis.Dead
}

func timeToJoin(claim *v1.NodeClaim) time.Duration {
	return max(machine.Since(claim, v1.ConditionTypeRegistered).Sub(claim.CreationTimestamp.Time), 0)
}

func (d *decider) commit(s *subject, t *poolTally, why string) Step {
	if d.counts(s) {
		// The limit was checked at the start, but it may have shrunk, or the cloud may have taken its word back.
		if t.RateLimit.Ended+t.committed >= t.RateLimit.Allowed {
			return calledOff(s.hold(RateLimited, t.RateLimit.Until))
		}
		t.committed++
	}
	step := s.step(Commit, why)
	// A silent kubelet cannot be drained, and only a drained machine may be kept.
	step.Preserve = s.Node != nil && !s.Silent() && d.preserve(s, t)
	d.noteOutages(s)
	return step
}
