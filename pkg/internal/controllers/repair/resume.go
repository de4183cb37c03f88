package repair

import (
	"context"
	"errors"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// resume makes Karpenter's memory agree with the stored repairs, which a restart, a prewarmed node falling due or a
// person can each set apart.
func (c *Controller) resume(ctx context.Context, world decide.World, plan decide.Plan) error {
	for _, m := range plan.Needed {
		c.Queue.Nominate(ctx, m.Claim)
	}
	var errs []error
	for _, m := range world.Machines {
		if m.Deleting() {
			c.prewarmed.Delete(m.Claim.UID)
		}
		if c.lostRecord(ctx, m) {
			errs = append(errs, c.unmark(ctx, m))
		}
	}
	return errors.Join(append(errs, c.each(ctx, lo.Filter(plan.Steps, func(step decide.Step, _ int) bool { return c.needsCommand(step) }), c.requeue))...)
}

// lostRecord reports whether repair has marked the machine, and someone has removed its record.
func (c *Controller) lostRecord(ctx context.Context, m machine.Machine) bool {
	if !m.Marked || !machine.Staying(m.Claim) {
		return false
	}
	if _, prewarmed := c.prewarmed.Load(m.Claim.UID); !prewarmed && !c.Queue.UnderRepair(m.Claim) {
		return false
	}
	live := &v1.NodeClaim{}
	return c.Live.Get(ctx, client.ObjectKeyFromObject(m.Claim), live) == nil && machine.Staying(live)
}

func (c *Controller) needsCommand(step decide.Step) bool {
	goesOn := step.Action == decide.Await || step.Action == decide.Keep || step.Action == decide.Commit
	if !goesOn || step.Pool == nil || machine.RepairOf.Get(step.Claim) == nil || !c.Queue.Synced() {
		return false
	}
	if step.Phase() == machine.Prewarming && !step.Verdict.Due {
		return !step.Marked
	}
	return !c.Queue.HasCommand(step.Claim)
}

// requeue gives a repair its command, or only its mark while its node is not yet due.
func (c *Controller) requeue(ctx context.Context, step decide.Step) error {
	switch {
	case step.Phase() != machine.Prewarming:
		log.FromContext(ctx).Info("resuming repair", "cause", step.Cause())
	case !step.Verdict.Due:
		c.mark(step.Claim)
		return nil
	default:
		record := machine.RepairOf.Value(step.Claim)
		record.Prewarm, record.DrainBound.Duration = false, step.Verdict.Fault.DrainBound
		if err := kube.PatchAndAwait(ctx, c.Client, step.Claim, func(claim *v1.NodeClaim) { machine.RepairOf.Set(claim, record) }); err != nil {
			return err
		}
		controllers.LogRepair(ctx, step, record.Replacements)
	}
	return c.method.Resume(ctx, step)
}

// mark keeps a prewarmed node out of the queue, which would taint it. In cluster state alone, the mark takes the slot
// from stock's methods and keeps a static pool from seeing a surplus.
func (c *Controller) mark(claim *v1.NodeClaim) {
	c.prewarmed.Store(claim.UID, struct{}{})
	c.Queue.Mark(claim)
}

func (c *Controller) unmark(ctx context.Context, m machine.Machine) error {
	if err := c.Queue.Unmark(ctx, m); err != nil {
		return err
	}
	c.prewarmed.Delete(m.Claim.UID)
	c.Wake.Raise("")
	return nil
}

func (c *Controller) callOff(ctx context.Context, step decide.Step) error {
	if err := c.withdraw(ctx, step); err != nil {
		return err
	}
	log.FromContext(ctx).Info("called off repair", "detail", step.Why())
	c.Events.Normal(step.Machine, v1alpha1.EventCalledOff, "The node is kept: "+step.Why())
	return nil
}

// withdraw removes the record last, so that a crash before that leads here again.
func (c *Controller) withdraw(ctx context.Context, step decide.Step) error {
	if step.Phase() == machine.Rebooting {
		c.Wake.Raise("") // for its taint
		return c.WithdrawReboot(ctx, step.Claim)
	}
	if err := c.unmark(ctx, step.Machine); err != nil {
		return err
	}
	return kube.AnnotateAndAwait(ctx, c.Client, step.Claim, machine.RepairOf, machine.Repair{})
}
