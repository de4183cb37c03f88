package view

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/blame"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Rollout is how far a pool has come with one revision.
type Rollout struct {
	Revision string `json:"revision"`
	Image    string `json:"image,omitempty"`
	// Drifted counts the nodes that are still to be replaced, and the next three those of the revision.
	Drifted int `json:"drifted"`
	Proven  int `json:"proven"`
	Soaking int `json:"soaking"`
	Failed  int `json:"failed"`
	// NextWave is unset while drift may go on, and while the time is not known.
	NextWave time.Time `json:"nextWave,omitzero"`
	HaltedAt time.Time `json:"haltedAt,omitzero"`
	// Fallback is the image that new machines get in its place.
	Fallback string `json:"fallback,omitempty"`
	// DryRun is set if none of this is enforced.
	DryRun bool `json:"dryRun,omitempty"`
	// Message has the evidence for a halt, and the fix.
	Message string `json:"message,omitempty"`

	waits bool
}

// AvoidedType is an instance type that is blamed.
type AvoidedType struct {
	InstanceType string `json:"instanceType"`
	Failed       int    `json:"failed"`
	DryRun       bool   `json:"dryRun,omitempty"`
	Message      string `json:"message"`
}

func rolloutsOf(p *decide.PoolPlan) []Rollout {
	return lo.FilterMap(p.Rollouts, func(r *decide.Rollout, _ int) (Rollout, bool) {
		shown := Rollout{
			Revision: clean(nodepool.ByRevision.Name(r.Key)), Image: clean(r.Image), DryRun: !p.Enabled(), HaltedAt: instant(r.HaltedAt.Time),
			Drifted: r.Left, Proven: r.Proven, Soaking: r.Soaking, Failed: r.Failed,
		}
		if p.InWaves() && !p.State.Rollout.Halted() {
			shown.NextWave, shown.waits = instant(lo.Latest(r.NextAt, p.Waves.NextAt)), min(r.Room, p.Waves.Room) == 0
		}
		if !r.HaltedAt.IsZero() {
			shown.Message = clean(text.If(shown.DryRun, decide.WouldHave) + p.DescribeHalt(r))
			shown.Fallback = text.If(r.FallsBack && r.NoFallback == "", clean(r.Before))
		}
		return shown, r.Left > 0 || !r.HaltedAt.IsZero()
	})
}

func avoidedOf(p *decide.PoolPlan) []AvoidedType {
	return lo.Map(p.Avoided, func(f blame.Finding, _ int) AvoidedType {
		return AvoidedType{
			InstanceType: clean(nodepool.ByInstanceType.Name(f.Key)), Failed: f.Own.Failed, DryRun: !p.Enabled(),
			Message: clean(text.If(!p.Enabled(), decide.WouldHave) + decide.DescribeAvoidance(f)),
		}
	})
}

func drawCauses(s *screen.Screen, p Pool) {
	halted := slices.ContainsFunc(p.Rollouts, func(r Rollout) bool { return !r.HaltedAt.IsZero() && !r.DryRun })
	for _, r := range p.Rollouts {
		next := "Drift goes on as the budget allows."
		switch {
		case halted:
			next = "No further wave goes."
		case !r.NextWave.IsZero():
			next = "The next wave goes " + s.Relative(r.NextWave) + "."
		case r.waits:
			next = "The next wave waits for this one to start and soak."
		}
		s.Line("", fmt.Sprintf("%s is rolling out %s: %d proven, %d soaking, %d failed, %d still to go. %s", p.Name, r.Revision, r.Proven, r.Soaking, r.Failed, r.Drifted, next))
		if r.Message != "" {
			s.Line(screen.Red, p.Name+": "+r.Message)
		}
	}
	for _, avoided := range p.AvoidedTypes {
		s.Line(screen.Yellow, p.Name+": "+avoided.Message)
	}
}
