package decide

import (
	"time"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/storm"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Obstacle is what holds a repair. It is a metric label, so the set is small and fixed.
type Obstacle string

// The obstacles.
const (
	Veto          Obstacle = "veto"
	Disabled      Obstacle = "disabled"
	Paused        Obstacle = "paused"
	Invalid       Obstacle = "invalid"
	NoBudget      Obstacle = "budget"
	InStorm       Obstacle = "storm"
	BackingOff    Obstacle = "backoff"
	NoReplacement Obstacle = "no_replacement"
	Disrupting    Obstacle = "disrupting"
	ZonalShift    Obstacle = "zonal_shift"
	RateLimited   Obstacle = "rate_limit"
	Chained       Obstacle = "chain"
	LocalVolume   Obstacle = "local_volume"
)

// Obstacles lists them all.
var Obstacles = []Obstacle{Veto, Disabled, Paused, Invalid, NoBudget, InStorm, BackingOff, NoReplacement, Disrupting, ZonalShift, RateLimited, Chained, LocalVolume}

// StormHold is the rule by which a storm holds a repair.
type StormHold int

// The ways in which a storm holds a repair.
const (
	TakingTurns StormHold = iota
	NodesReturning
	ProofFailed
)

// Step is the decision about one machine.
type Step struct {
	machine.Machine
	// Pool is nil if the NodePool is gone, and PoolPlan if it has no repair block.
	PoolPlan *PoolPlan
	Pool     *nodepool.Pool
	Verdict  diagnosis.Verdict
	Action   Action
	// Obstacle is what stands in the way. A step that has none has a Note, which completes the action for people.
	Obstacle Obstacle
	Storm    StormHold
	Note     string
	// At is when the step is expected to change, if that is known.
	At time.Time
	// DryRun steps are reported and not taken.
	DryRun bool
	// TakesSlot steps spend budget, so only the disruption loop may take them.
	TakesSlot bool
	// OnProof is set on a Replace in a storm: it must launch a node in the machine's own pool.
	OnProof bool
	// Preserve keeps the machine for debugging where it would have been deleted.
	Preserve bool
	// Chain is the run of repairs that this one continues, or begins.
	Chain machine.Chain
	// Drain is set on a Keep while the machine has pods to lose.
	Drain bool
}

// PoolPlan is the state of a pool that has a repair block.
type PoolPlan struct {
	*nodepool.Pool
	// State must be stored before any step of the pool is taken, as the steps delete the evidence for it.
	State     nodepool.State
	Budget    Budget
	Backoff   backoff.Backoff
	RateLimit RateLimit
	// Unproven counts the repairs with no healthy replacement to show, which count toward a storm.
	Unproven int
	// Now is the instant of the decision.
	Now     time.Time
	reading storm.Reading
	// Window is how many repairs the storm allows at a time.
	Window int
	// FailingZones are where launches should not go if they can go elsewhere.
	FailingZones []string
}

// InStorm reports whether the pool repairs only on proof. It may be asked of nil.
func (p *PoolPlan) InStorm() bool { return p != nil && p.State.Storm != nil }

// Plan is everything that was decided at one instant.
type Plan struct {
	Pools map[string]*PoolPlan
	// Steps covers the machines that are not simply well. Those of repairs under way come first, and then the others
	// in the order of their claim to the budget.
	Steps []Step
	// Unfit machines must not count as room for the pods of others.
	Unfit []machine.Machine
	// Needed machines are empty for now, and must not be consolidated away.
	Needed []machine.Machine
	// RecheckAt is when time alone will change the plan, or zero if it never will.
	RecheckAt time.Time
}
