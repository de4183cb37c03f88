package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/utils/pretty"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// pass is one whole round of repair. It returns the steps that spend budget, which it takes only in the disruption loop.
func (c *Controller) pass(ctx context.Context, inLoop bool) (decide.Plan, []decide.Step, error) {
	c.engaged.Store(true) // a change during this pass may come too late for it

	// 1. Observe the cluster.
	began := c.Clock.Now()
	world, err := c.observe(ctx)
	if err != nil {
		return decide.Plan{}, nil, err
	}

	// 2. Decide what happens next to each machine.
	plan := c.Decide(world, c.Clock.Now())
	c.restUntil = c.Clock.Now().Add(restAfter(c.Clock.Since(began)))
	c.settled.Store(c.resumed && !needsLoop(plan))

	// 3. Store what each pool has learned, before the machines that are the evidence go.
	unstored, poolErr := c.updatePools(ctx, world.Pools, plan)
	c.departures.forget(lo.Filter(world.Departed, func(m machine.Machine, _ int) bool {
		return unstored[plan.Pools[m.PoolName()]] == nil || c.Clock.Since(lo.FromPtr(m.Claim.DeletionTimestamp).Time) > time.Hour
	}))

	// 4. Report every step, and sort out those that call for an action.
	metrics.Publish(plan)
	for _, observe := range c.Observers {
		observe(ctx, plan)
	}
	c.announceReboots(plan)
	work := c.sort(plan.Steps, unstored)

	// 5. Bring Karpenter's queue and the taints in line with the plan, and call off the repairs that must not go on.
	err = errors.Join(poolErr, c.resume(ctx, world, plan), c.each(ctx, work.callOff, c.callOff), c.syncTaints(ctx, world, plan))

	// 6. End or drain the machines that have waited for all that they had to. The gate checks each again.
	err = errors.Join(err, c.throughGate(ctx, work.end))

	// 7. Start new repairs, within the budget.
	if inLoop && len(work.start) > 0 {
		err = errors.Join(err, c.start(ctx, plan, work.start))
	}

	c.publishSetbacks(ctx, world, plan)
	c.engaged.Store(err != nil || busy(plan) || lo.SomeBy(lo.Values(plan.Pools), remembers))
	return plan, work.start, err
}

// needsLoop reports whether the disruption loop must plan before each of stock's passes.
func needsLoop(plan decide.Plan) bool {
	return lo.SomeBy(lo.Values(plan.Pools), (*decide.PoolPlan).Rolling) || lo.SomeBy(plan.Steps, func(s decide.Step) bool {
		wantsSlot := s.TakesSlot || s.Obstacle == decide.NoBudget
		return wantsSlot && !s.DryRun
	})
}

// busy reports whether the plan has any machine to watch.
func busy(plan decide.Plan) bool { return len(plan.Steps)+len(plan.Reboots)+len(plan.Needed) > 0 }

// announceReboots writes of those that wait for a protected pod.
func (c *Controller) announceReboots(plan decide.Plan) {
	for _, step := range plan.Reboots {
		if step.Node != nil && len(plan.Drains[step.Node.Name].Protected) > 0 {
			c.Events.Step(step, corev1.EventTypeNormal, v1alpha1.EventWaiting, pretty.Sentence(step.Why()))
		}
	}
}

func restAfter(planning time.Duration) time.Duration { return min(restRatio*planning, longestRest) }

func remembers(pool *decide.PoolPlan) bool {
	return pool.InStorm() || len(pool.State.Strikes.Rows) > 0 || len(pool.State.Ledger) > 0 || len(pool.State.Outages) > 0 || pool.Rolling()
}

func (c *Controller) observe(ctx context.Context) (world decide.World, err error) {
	now := c.Clock.Now()
	c.awakeSince = lo.CoalesceOrEmpty(c.awakeSince, now)
	world = decide.World{Pools: c.Pools.Planned(ctx), AwakeSince: c.awakeSince, Shifted: map[string]bool{}, Departed: c.departures.all()}
	world.Machines, world.OtherNodes, err = lookup.All(ctx, c.Client)
	marked := c.Queue.Marked()
	for i := range world.Machines {
		m := &world.Machines[i]
		m.Marked = marked.Has(m.Claim.Name)
		if setback, ok := c.setbacks[m.Claim.UID]; ok {
			m.Setback = &setback
		}
		if _, asked := world.Shifted[m.Zone()]; !asked && m.Zone() != "" {
			world.Shifted[m.Zone()] = fencing.ReporterOf(c.Fencer).ZoneShifted(ctx, m.Claim)
		}
	}
	return world, errors.Join(err, lookup.Complete(ctx, c.Client, &world, now, lookup.Loader(ctx, c.Client)))
}

// work is the steps of a plan that call for an action.
type work struct {
	callOff, end, start []decide.Step
}

// sort reports each step, and picks those that act. unstored says why a pool's state could not be stored, if it could not.
func (c *Controller) sort(steps []decide.Step, unstored map[*decide.PoolPlan]error) (w work) {
	for _, step := range steps {
		c.announce(step)
		switch step.Action {
		case decide.Keep:
			if step.Drain {
				w.end = append(w.end, step)
			}
		case decide.CallOff:
			w.callOff = append(w.callOff, step)
		case decide.Prewarm, decide.Replace, decide.Fence, decide.Reboot, decide.Discard, decide.Commit, decide.Force, decide.GiveBack, decide.Expire:
			switch err := unstored[step.PoolPlan]; {
			case step.DryRun:
				c.Events.Step(step, corev1.EventTypeNormal, v1alpha1.EventDryRun, fmt.Sprintf("%s. Would %s", step.Cause(), step.Intent()))
			case err != nil:
				_ = c.settle(step, err) // the pool's error is returned already
			case step.TakesSlot:
				w.start = append(w.start, step)
			default:
				w.end = append(w.end, step)
			}
		case decide.Wait, decide.Hold, decide.Leave, decide.Await, decide.Terminate, decide.Release:
		}
	}
	return w
}

// announce says what is wrong with the machine, and what it waits for.
func (c *Controller) announce(step decide.Step) {
	if !slices.Contains([]decide.Action{decide.Keep, decide.Expire, decide.Leave}, step.Action) {
		c.Events.Fault(step.Machine, step.Verdict)
	}
	switch {
	case step.Action == decide.Hold:
		c.blocked(step, step.Why())
	case step.Held():
		c.blocked(step, step.Describe(step.Obstacle))
	case step.Action == decide.Await:
		c.Events.Normal(step.Machine, v1alpha1.EventWaiting, pretty.Sentence(step.Why()))
	case step.Action == decide.Keep:
		p := machine.PreservationOf.Value(step.Claim)
		c.Events.Normal(step.Machine, v1alpha1.EventPreserved, fmt.Sprintf("%s: %s. %s", p.Reason, p.Detail, pretty.Sentence(step.Note)))
	}
}

func (c *Controller) blocked(step decide.Step, why string) {
	c.Events.Step(step, corev1.EventTypeWarning, v1alpha1.EventBlocked, fmt.Sprintf("Repair is held: %s. %s", why, step.Cause()))
}

func (c *Controller) throughGate(ctx context.Context, steps []decide.Step) error {
	return c.settleAll(steps, c.Take(ctx, c.observe, steps))
}

func (c *Controller) each(ctx context.Context, steps []decide.Step, act func(context.Context, decide.Step) error) error {
	return c.settleAll(steps, kube.Each(steps, func(step decide.Step) error { return act(controllers.WithMachine(ctx, step.Machine), step) }))
}
