package plan

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

const (
	// simulationLife is how long the finding that a node's pods fit elsewhere may be acted on.
	simulationLife = time.Minute
	// joinSlack is how much more than twice the old node's time to join a replacement may take without being late.
	joinSlack = 20 * time.Second
)

// carryOn decides about a machine that is leaving, or whose repair is under way.
func (d *decider) carryOn(s *subject) (Step, bool) {
	switch {
	case s.Deleting():
		return d.leave(s)
	case s.preservation != nil:
		return d.keep(s), true
	}
	t := d.pools[s.PoolName()]
	if why := d.grounds(s, t); why != "" {
		return s.step(CallOff, why), true
	}
	if s.verdict.Dead() && !t.inStorm() {
		return d.commit(s, t, "it is dead"), true
	}
	return d.await(s, t), true
}

// grounds returns why a repair must not go on, if there is a reason.
func (d *decider) grounds(s *subject, t *poolTally) string {
	_, forbidden := Forbidden(s.Machine, s.pool)
	switch {
	case forbidden != "":
		return forbidden
	case !s.pool.Enabled():
		return "the NodePool's repair mode is " + string(s.pool.Config.Mode)
	case !s.verdict.Due && !s.early():
		return "the node recovered"
	case s.repair.Silent && s.verdict.Fault.Kind != diagnosis.Dead:
		return "its kubelet is back, so the repair starts again with room for all its pods"
	case d.world.Shifted[s.Zone()]:
		return shifted(s.Zone())
	case t.Budget.Allowed == 0:
		return t.Budget.explain()
	case s.early():
		return d.tooEarly(s, t)
	}
	return ""
}

func (d *decider) await(s *subject, t *poolTally) Step {
	var pending []string
	var proof *subject
	for _, name := range s.repair.Replacements {
		r := d.byName[name]
		if r == nil || r.leaving() {
			return lost(s, fmt.Sprintf("its replacement %s is gone", name))
		}
		verdict := r.verdict
		if !r.pool.Ours() {
			verdict = diagnosis.Diagnose(s.pool.Config, r.Claim, r.Node, d.now)
		}
		if verdict.Due {
			return lost(s, fmt.Sprintf("its replacement %s failed: %s", name, verdict.Fault.Detail))
		}
		if !verdict.Healthy() || !objects.Is(r.Claim, v1.ConditionTypeInitialized) {
			pending = append(pending, name)
		}
		if r.pool == s.pool && proof == nil && !r.rebooted() {
			proof = r
		}
	}
	switch {
	case s.early():
		step := s.step(Await, fmt.Sprintf("the replacement %s was launched early, and the node is left as it is until %s", text.List(s.repair.Replacements), text.Time(s.verdict.Fault.DueAt)))
		step.At = s.verdict.Fault.DueAt
		return step
	case t.inStorm() && proof == nil:
		return s.step(CallOff, "a storm has begun, so the repair must start again on proof")
	case len(s.repair.Replacements) == 0 && d.now.Sub(s.repair.StartedAt.Time) > simulationLife:
		return s.step(CallOff, "the repair was interrupted, and starts again")
	case len(pending) > 0:
		return s.step(Await, fmt.Sprintf("waiting for the replacement %s to be ready", text.List(pending)))
	case t.inStorm():
		return d.awaitProof(s, t, proof)
	case len(s.repair.Replacements) == 0:
		return d.commit(s, t, "it needs no replacement first")
	}
	return d.commit(s, t, fmt.Sprintf("the replacement %s is ready", text.List(s.repair.Replacements)))
}

func lost(s *subject, why string) Step {
	step := s.step(CallOff, why)
	step.Obstacle = NoReplacement
	return step
}

func (d *decider) awaitProof(s *subject, t *poolTally, proof *subject) Step {
	why, until := d.returning(s, t)
	// A replacement that joined late was probably cut off too, and may only be the first of all to come back.
	trusted := s.verdict.Fault.Kind == diagnosis.Dead && timeToJoin(proof.Claim) <= 2*timeToJoin(s.Claim)+joinSlack
	if why == "" && !trusted && !proof.verdict.Proven(d.now) {
		until = proof.verdict.ProvenAt
		why = fmt.Sprintf("a storm is on, so the replacement %s must stay healthy until %s", proof.Claim.Name, text.Time(until))
	}
	if why != "" {
		step := s.step(Await, why)
		step.At = until
		return step
	}
	return d.commit(s, t, fmt.Sprintf("the replacement %s has shown that the pool can make a healthy node", proof.Claim.Name))
}

func timeToJoin(claim *v1.NodeClaim) time.Duration {
	return max(objects.Since(claim, v1.ConditionTypeRegistered).Sub(claim.CreationTimestamp.Time), 0)
}

func (d *decider) commit(s *subject, t *poolTally, why string) Step {
	step := s.step(Commit, why)
	// A silent kubelet cannot be drained, and only a drained machine may be kept.
	step.Preserve = s.Node != nil && objects.Ready(s.Node) != corev1.ConditionUnknown && d.preserve(s, t)
	return step
}

func (d *decider) keep(s *subject) Step {
	p := s.preservation
	step := s.step(Keep, "preserved until "+text.Time(p.Until.Time))
	step.At = p.Until.Time
	switch {
	case !p.Parked():
		step.Why = "being drained, then " + step.Why
	case p.Until.After(d.now):
	case objects.Vetoed(s.Claim, s.Node):
		step.Why = "preserved until the annotation karpenter.sh/do-not-repair is removed"
	case s.pool.Ours() && !s.pool.Enabled():
		step.Why = "preserved until the NodePool's repair mode is Enabled again"
	default:
		step.Action, step.Why = Expire, "it was preserved until "+text.Time(p.Until.Time)
	}
	return step
}
