package histories_test

import (
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// sabotage is a product with one rule removed, and the invariant that must then break.
type sabotage struct {
	name  string
	want  invariant
	under product
}

// harmful removes the rules that protect a workload, mostly by hiding from a decision what the rule goes by.
var harmful = []sabotage{
	{"no disk rule", disksKept, misconfigured(func(cfg *nodepool.Config) { cfg.LocalVolumes = v1alpha1.LocalVolumesRelease })},
	{"no replica rule", noSecondOutage, misseeing(func(world *decide.World) { world.PDBs = nil })},
	{"know no order", converges, misseeing(func(world *decide.World) {
		world.PDBs = lo.Map(world.PDBs, func(b machine.PDB, _ int) machine.PDB {
			b.Ordered = nil
			return b
		})
	})},
	{"force a node that is well again", forceNeedsFault, misseeing(requestEveryDrain)},
	{"force early", protectionLasts, misconfigured(editPolicies(func(p *nodepool.Policy) { p.DrainBound = min(p.DrainBound, drainBound-time.Minute) }))},
	{"replace what is to be cordoned", handsOff, misconfigured(editPolicies(func(p *nodepool.Policy) {
		p.Action = lo.Ternary(p.Action == v1alpha1.ActionCordon, v1alpha1.ActionReplace, p.Action)
	}))},
	{"ignore a pause", handsOff, misseeing(editPools(func(p *nodepool.Pool) { p.Pause = nil }))},
	{"ignore a zonal shift", handsOff, misseeing(func(world *decide.World) { world.Shifted = nil })},
	{"never lift a cordon", cordonsLifted, product{backoff: decide.BackoffOf, decide: keepingCordons}},
	{"queue the dead behind drains", deadGoFirst, rewriting(func(_ decide.World, s *decide.Step) {
		if s.Action == decide.Fence && s.TakesSlot && s.PoolPlan.Budget.InUse >= s.PoolPlan.Budget.Allowed {
			s.Action, s.Obstacle, s.TakesSlot = decide.Hold, decide.NoBudget, false
		}
	})},
}

// misseeing returns a product that decides on a world that has been through edit.
func misseeing(edit func(*decide.World)) product {
	return product{backoff: decide.BackoffOf, decide: func(world decide.World, now time.Time) decide.Plan {
		edit(&world)
		return decide.Decide(world, now)
	}}
}

func editPools(edit func(*nodepool.Pool)) func(*decide.World) {
	return func(world *decide.World) {
		world.Pools = lo.MapValues(world.Pools, func(p *nodepool.Pool, _ string) *nodepool.Pool {
			edited := *p
			edit(&edited)
			return &edited
		})
	}
}

func misconfigured(edit func(*nodepool.Config)) product {
	return misseeing(editPools(func(p *nodepool.Pool) {
		if p.OptedIn() {
			p.Config = new(*p.Config)
			edit(p.Config)
		}
	}))
}

func editPolicies(edit func(*nodepool.Policy)) func(*nodepool.Config) {
	return func(cfg *nodepool.Config) {
		cfg.Policies = slices.Clone(cfg.Policies)
		for i := range cfg.Policies {
			edit(&cfg.Policies[i])
		}
	}
}

// requestEveryDrain puts the request on the Node, which forcing a drain does not write back.
func requestEveryDrain(world *decide.World) {
	world.Machines = slices.Clone(world.Machines)
	for i := range world.Machines {
		if m := &world.Machines[i]; m.Deleting() && m.Node != nil {
			m.Node = m.Node.DeepCopy()
			testutil.NodeAnnotated(v1alpha1.RequestedAnnotationKey, "sabotage")(m)
		}
	}
}

func keepingCordons(world decide.World, now time.Time) decide.Plan {
	decided := decide.Decide(world, now)
	for _, m := range world.Machines {
		if m.Node != nil && machine.HasTaint(m.Node, v1alpha1.CordonedTaintKey) {
			decided.Cordoned.Insert(m.Claim.Name)
		}
	}
	return decided
}
