package repair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// briefly is how long a repair may be held by something passing before that is reported.
const briefly = 10 * time.Second

func (c *Controller) settleAll(steps []decide.Step, errs []error) error {
	return errors.Join(lo.Map(steps, func(step decide.Step, i int) error { return c.settle(step, errs[i]) })...)
}

// settle notes how a step went. A lost race calls only for another look.
func (c *Controller) settle(step decide.Step, err error) error {
	switch {
	case kube.Raced(err):
		c.retryAt = c.Clock.Now().Add(retryDelay)
	case err != nil:
		c.setBack(step, machine.Setback{Cause: machine.AttemptFailed, Error: text.Error(err), Brief: !step.TakesSlot && step.Action != decide.Force})
		return fmt.Errorf("nodeclaim %s, %w", step.Claim.Name, err)
	case step.Action == decide.CallOff && step.Obstacle == decide.NoReplacement:
		c.setBack(step, *step.Setback)
	default:
		delete(c.setbacks, step.Claim.UID)
	}
	return nil
}

func (c *Controller) setBack(step decide.Step, setback machine.Setback) {
	if before := c.setbacks[step.Claim.UID]; before.Cause == setback.Cause && before.Name == setback.Name && setback.Cause != machine.AttemptFailed {
		setback.Error = before.Error // the scheduler words the same finding differently each time
	}
	setback.Early = step.Verdict.Unhealthy && !step.Verdict.Due
	if !setback.Brief {
		setback.RetryAt = c.Clock.Now().Add(machine.SetbackDelay)
	}
	c.setbacks[step.Claim.UID], step.Setback = setback, &setback
	if setback.Brief || step.Action == decide.Fence { // the plan holds neither, so no Hold will say it
		c.blocked(step, step.Describe(decide.NoReplacement))
	}
}

// refused notes why the method made no command of a step.
func (c *Controller) refused(step decide.Step, setback machine.Setback) {
	now := c.Clock.Now()
	if setback.Brief || step.Action == decide.Fence {
		c.loopRestUntil = now.Add(retryDelay)
	}
	if !setback.Brief || now.Sub(step.Verdict.Fault.DueAt) > briefly || step.Verdict.Fault.Requested {
		c.setBack(step, setback)
	}
}

// publishSetbacks forgets those of machines that need no step, and copies the rest to their NodeClaims for `status`.
func (c *Controller) publishSetbacks(ctx context.Context, world decide.World, plan decide.Plan) {
	c.setbacks = lo.PickByKeys(c.setbacks, lo.Map(plan.Steps, func(step decide.Step, _ int) types.UID { return step.Claim.UID }))
	stale := lo.Filter(world.Machines, func(m machine.Machine, _ int) bool {
		setback, has := c.setbacks[m.Claim.UID]
		concerned := has || machine.SetbackOf.Get(m.Claim) != nil
		return concerned && !m.Deleting() && !machine.SetbackOf.Equals(m.Claim, setback)
	})
	// A copy that cannot be written is tried again in the next pass.
	kube.Each(stale, func(m machine.Machine) error {
		_, err := kube.Annotate(ctx, c.Client, m.Claim, machine.SetbackOf, c.setbacks[m.Claim.UID])
		return err
	})
}
