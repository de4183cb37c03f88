package repair

import (
	"context"
	"errors"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/method"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

// unheld reports whether a repair that is to go on lacks its command: after a restart, or when it was prewarmed.
func (c *Controller) unheld(step plan.Step) bool {
	if step.Action != plan.Await && step.Action != plan.Keep && step.Action != plan.Commit || stored.RepairOf.Get(step.Claim) == nil {
		return false
	}
	if prewarmed(step) && !step.Verdict.Due {
		return !step.Marked
	}
	return c.karpenter.CommandOf(step.Claim) == nil
}

// resume gives each of those repairs its command, or only its mark while its node is not yet due.
func (c *Controller) resume(ctx context.Context, p plan.Plan, steps []plan.Step) error {
	steps = lo.Filter(steps, func(step plan.Step, _ int) bool { return step.Pool != nil })
	if len(steps) == 0 || !c.karpenter.Cluster.HasSynced() {
		return nil
	}
	m := method.New(c.karpenter, p, steps)
	var errs []error
	for _, candidate := range m.Candidates(ctx, steps) {
		step := m.Step(candidate)
		errs = append(errs, c.settle(step, c.hold(withMachine(ctx, step), step, new(method.Command(candidate)))))
	}
	return errors.Join(errs...)
}

func (c *Controller) hold(ctx context.Context, step plan.Step, cmd *disruption.Command) error {
	switch {
	case !prewarmed(step):
		log.FromContext(ctx).Info("resuming repair", "cause", cause(step))
	case step.Verdict.Due:
		if err := c.promote(ctx, step); err != nil {
			return err
		}
	default:
		c.mark(step.Claim)
		return nil
	}
	return c.enqueue(ctx, cmd)
}

// releaseForgotten is the reverse of resume: it lets go of machines whose record someone has removed.
func (c *Controller) releaseForgotten(ctx context.Context, machines []plan.Machine) error {
	k := c.karpenter
	var errs []error
	for _, m := range machines {
		if !m.Marked {
			continue
		}
		if _, prewarmed := c.prewarmed.Load(m.Claim.UID); m.Deleting() {
			c.prewarmed.Delete(m.Claim.UID)
		} else if live := (&v1.NodeClaim{}); (prewarmed || k.UnderRepair(m.Claim)) && stored.Staying(m.Claim) &&
			k.Live.Get(ctx, client.ObjectKeyFromObject(m.Claim), live) == nil && stored.Staying(live) {
			errs = append(errs, c.release(ctx, m))
		}
	}
	return errors.Join(errs...)
}

func (c *Controller) release(ctx context.Context, m plan.Machine) error {
	if err := c.karpenter.Release(ctx, m); err != nil {
		return err
	}
	c.prewarmed.Delete(m.Claim.UID)
	c.wake.Raise("")
	return nil
}
