// Package repair carries the plan out. Steps that spend budget are taken in the disruption loop; all others are taken
// here as they come, so that a long consolidation delays none of them.
package repair

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

const (
	name = "repair.plan"
	// pollPeriod covers what no watch reports while something is wrong: marks, pods, and nodes that are not Karpenter's.
	pollPeriod = 5 * time.Second
	retryDelay = 500 * time.Millisecond
	// restRatio keeps planning to a third of a core however fast the cluster changes.
	restRatio = 2
	// longestRest keeps a pass that waited for a cache from costing as much again.
	longestRest = 500 * time.Millisecond
)

// Schema says whether the NodePool CRD can hold a repair block.
type Schema interface {
	Missing(ctx context.Context) (bool, error)
}

// Controller plans whenever something is wrong, and does nothing while all is well.
type Controller struct {
	karpenter *upstream.Karpenter
	notifier  *notify.Notifier
	schema    Schema
	loop      *upstream.Loop
	wake      kube.Signal

	// engaged is set while any change to any machine may change the plan.
	engaged atomic.Bool
	// settled is set while the loop has nothing to do for repair.
	settled atomic.Bool

	// prewarmed holds the UIDs of the NodeClaims that this process has marked without a command.
	prewarmed sync.Map

	// mu makes passes take turns, and guards the rest.
	mu         sync.Mutex
	setbacks   map[types.UID]plan.Setback
	awakeSince time.Time
	// resumed is set once the repairs of an earlier process have been taken up.
	resumed bool
	// restUntil paces planning, and loopRestUntil paces attempts to start repairs.
	restUntil, loopRestUntil time.Time
	closedGates              map[string]int
}

// NewController returns the controller.
func NewController(k *upstream.Karpenter, notifier *notify.Notifier, schema Schema) *Controller {
	c := &Controller{karpenter: k, notifier: notifier, schema: schema, setbacks: map[types.UID]plan.Setback{}}
	c.loop = k.NewLoop(c.disrupt)
	return c
}

// Register adds the controller and the disruption loop.
func (c *Controller) Register(ctx context.Context, m manager.Manager) error {
	c.karpenter.Pools.OnChange(func(context.Context, string) { c.wake.Raise("") })
	b := controllerruntime.NewControllerManagedBy(m).Named(name).WatchesRawSource(singleton.Source()).WatchesRawSource(&c.wake)
	for _, class := range c.karpenter.Cloud.GetSupportedNodeClasses() {
		b = b.Watches(class, handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
			return []reconcile.Request{{}}
		}), builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	}
	return errors.Join(b.Complete(singleton.AsReconciler(c)), c.loop.Register(ctx, m))
}

// Changed is told of every change to a machine, and whether that machine may need a step.
func (c *Controller) Changed(troubled bool) {
	if troubled || c.engaged.Load() {
		c.wake.Raise("")
	}
}

// Reconcile takes every step that needs no budget slot, and wakes the loop for the others.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	ctx = injection.WithControllerName(ctx, name)
	c.mu.Lock()
	defer c.mu.Unlock()
	clk := c.karpenter.Clock
	if rest := c.restUntil.Sub(clk.Now()); rest > 0 {
		return reconciler.Result{RequeueAfter: rest}, nil
	}
	began := clk.Now()
	p, wanting, err := c.pass(ctx)
	if err != nil {
		log.FromContext(ctx).Error(err, "failed repairing nodes")
	}
	next := p.RecheckAt
	if err != nil {
		next = objects.Soonest(began, next, began.Add(2*retryDelay))
	} else if len(p.Steps) > 0 || len(p.Needed) > 0 || lo.SomeBy(lo.Values(p.Pools), func(pool *plan.PoolPlan) bool { return pool.Storm != "" }) {
		next = objects.Soonest(began, next, began.Add(pollPeriod))
	}
	switch {
	case len(wanting) == 0:
	case c.loopRestUntil.After(began):
		next = objects.Soonest(began, next, c.loopRestUntil)
	default:
		c.loop.Wake(lo.Max(lo.Map(wanting, func(step plan.Step, _ int) upstream.Urgency { return urgency(step) })))
	}
	return reconciler.Result{RequeueAfter: kube.At(next, clk.Now()).RequeueAfter}, nil
}

// urgency lets no step that keeps failing interrupt stock's methods again and again.
func urgency(step plan.Step) upstream.Urgency {
	switch {
	case step.Action == plan.GiveBack || step.Setback != nil && step.Setback.Due == step.Verdict.Due:
		return upstream.WhenFree
	case step.Action == plan.Fence:
		return upstream.Now
	}
	return upstream.Soon
}

// disrupt is the first method of the disruption loop. With nothing due it costs the same in a cluster of any size.
func (c *Controller) disrupt(ctx context.Context) error {
	if c.settled.Load() {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	synced := c.karpenter.Cluster.HasSynced()
	p, wanting, err := c.pass(ctx)
	c.resumed = c.resumed || synced && err == nil
	if len(wanting) == 0 {
		return err
	}
	defer c.wake.Raise("")
	return errors.Join(err, c.start(ctx, p, wanting))
}

// pass makes a plan and takes its steps, except those that want a budget slot, which it returns.
func (c *Controller) pass(ctx context.Context) (plan.Plan, []plan.Step, error) {
	k := c.karpenter
	c.engaged.Store(true) // a change during this pass may come too late for it
	began := k.Clock.Now()
	world, err := c.observe(ctx)
	if err != nil {
		return plan.Plan{}, nil, err
	}
	p := plan.Decide(world, k.Clock.Now())
	c.restUntil = k.Clock.Now().Add(restAfter(k.Clock.Since(began)))
	c.forgetSetbacks(p)
	metrics.Publish(p)
	c.settled.Store(c.resumed && !lo.SomeBy(p.Steps, func(s plan.Step) bool {
		return !s.DryRun && (s.TakesSlot || s.Obstacle == plan.NoBudget)
	}))
	for _, m := range p.Needed {
		k.Cluster.NominateNodeForPod(ctx, m.Claim.Status.ProviderID)
	}
	unstored, poolErr := c.updatePools(ctx, world.Pools, p)
	steps := lo.Filter(p.Steps, func(step plan.Step, _ int) bool { return c.announce(step, unstored[step.PoolName()]) })
	wanting, free := lo.FilterReject(steps, func(step plan.Step, _ int) bool { return step.TakesSlot })
	err = errors.Join(poolErr, c.releaseForgotten(ctx, world.Machines), c.take(ctx, p, free))
	c.engaged.Store(err != nil || len(p.Steps) > 0 || len(p.Needed) > 0 || lo.SomeBy(lo.Values(p.Pools), remembers))
	return p, wanting, err
}

func restAfter(planning time.Duration) time.Duration { return min(restRatio*planning, longestRest) }

func remembers(pool *plan.PoolPlan) bool {
	return pool.State.Storm != nil || len(pool.State.Launches.Failures) > 0
}

func (c *Controller) observe(ctx context.Context) (plan.World, error) {
	k := c.karpenter
	world, err := snapshot.Take(ctx, k.Client, c.readPools(ctx))
	c.awakeSince = lo.CoalesceOrEmpty(c.awakeSince, k.Clock.Now())
	world.AwakeSince, world.Shifted = c.awakeSince, map[string]bool{}
	marked := map[string]bool{}
	for node := range k.Cluster.Nodes() {
		if node.NodeClaim != nil && node.MarkedForDeletion() {
			marked[node.NodeClaim.Name] = true
		}
	}
	for i := range world.Machines {
		m := &world.Machines[i]
		m.Marked = marked[m.Claim.Name] || k.CommandOf(m.Claim) != nil
		if setback, ok := c.setbacks[m.Claim.UID]; ok {
			m.Setback = &setback
		}
		if _, asked := world.Shifted[m.Zone()]; !asked && m.Zone() != "" {
			world.Shifted[m.Zone()] = fencing.ReporterOf(k.Fencer).ZoneShifted(ctx, m.Claim)
		}
	}
	return world, err
}
