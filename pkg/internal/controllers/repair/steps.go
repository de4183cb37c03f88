package repair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/utils/pretty"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

// setbackDelay is how long a repair that could not get a replacement waits before it tries again.
const setbackDelay = 10 * time.Second

// announce writes the events that need no action, and reports whether the step has one. unstored is why the pool's
// state could not be stored, if it could not.
func (c *Controller) announce(step plan.Step, unstored error) bool {
	if step.Action != plan.Keep && step.Action != plan.Expire && step.Action != plan.Leave {
		c.notifier.Fault(step.Machine, step.Verdict)
	}
	switch step.Action {
	case plan.Wait:
	case plan.Hold:
		c.blocked(step, step.Why)
	case plan.Leave:
		if obstacle, why := plan.Forbidden(step.Machine, step.Pool); step.Verdict.Due && obstacle != "" {
			c.blocked(step, why)
		} else if step.DryRun && step.Verdict.Dead() {
			c.notifier.Normal(step.Machine, v1alpha1.EventDryRun, notify.Cause(step.Verdict.Fault)+". Would fence the node, which is already being deleted")
		}
	case plan.Await:
		c.notifier.Normal(step.Machine, v1alpha1.EventWaiting, pretty.Sentence(step.Why))
	case plan.Keep:
		p := stored.PreservationOf.Value(step.Claim)
		c.notifier.Normal(step.Machine, v1alpha1.EventPreserved, fmt.Sprintf("%s: %s. %s", p.Reason, p.Detail, pretty.Sentence(step.Why)))
	case plan.CallOff:
	default:
		if step.DryRun {
			c.notifier.Normal(step.Machine, v1alpha1.EventDryRun, fmt.Sprintf("%s. Would %s", cause(step), intent(step)))
		} else if unstored != nil && !kube.Raced(unstored) {
			c.blocked(step, "the NodePool cannot be written to: "+text.Clean(unstored.Error(), text.Quote))
		}
		return !step.DryRun && unstored == nil
	}
	return step.Action == plan.CallOff || c.unheld(step)
}

func (c *Controller) blocked(step plan.Step, why string) {
	c.notifier.Warning(step.Machine, v1alpha1.EventBlocked, fmt.Sprintf("%s%s. %s", notify.Held, why, cause(step)))
}

func cause(step plan.Step) string {
	if step.Verdict.Fault == nil {
		return "The node has no fault"
	}
	return notify.Cause(step.Verdict.Fault)
}

// intent completes "would" and "will".
func intent(step plan.Step) string {
	if step.Action == plan.Prewarm {
		return "launch its replacement early: " + step.Why
	}
	verb := map[plan.Action]string{plan.Fence: "fence", plan.Replace: "replace", plan.Reboot: "reboot"}[step.Action]
	if verb == "" {
		verb = lo.Ternary(step.Preserve, "preserve", "delete")
	}
	return fmt.Sprintf("%s the node: %s", verb, step.Why)
}

// take carries out steps that need no command of their own.
func (c *Controller) take(ctx context.Context, p plan.Plan, steps []plan.Step) error {
	for _, step := range steps {
		if step.Action == plan.CallOff && step.Obstacle == plan.NoReplacement {
			c.setBack(step, step.Why)
		}
	}
	return errors.Join(c.resume(ctx, p, lo.Filter(steps, func(step plan.Step, _ int) bool { return c.unheld(step) })), kube.Each(steps, func(step plan.Step) error {
		switch step.Action {
		case plan.Await, plan.Keep:
			return nil
		case plan.CallOff:
			return c.settle(step, c.callOff(withMachine(ctx, step), step))
		}
		return c.settle(step, c.end(withMachine(ctx, step), step))
	}))
}

// settle turns a lost race into another look, and names the machine in any other error.
func (c *Controller) settle(step plan.Step, err error) error {
	if err == nil {
		return nil
	}
	if kube.Raced(err) {
		c.lookAgain()
		return nil
	}
	c.blocked(step, "an attempt failed, and is retried: "+text.Clean(err.Error(), text.Quote))
	return fmt.Errorf("nodeclaim %s, %w", step.Claim.Name, err)
}

func (c *Controller) lookAgain() {
	time.AfterFunc(retryDelay, func() { c.wake.Raise("") })
}

func withMachine(ctx context.Context, step plan.Step) context.Context {
	logger := log.FromContext(ctx).WithValues("NodeClaim", klog.KObj(step.Claim), "NodePool", klog.KRef("", step.PoolName()))
	if step.Node != nil {
		logger = logger.WithValues("Node", klog.KObj(step.Node))
	}
	return log.IntoContext(ctx, logger)
}

func (c *Controller) callOff(ctx context.Context, step plan.Step) error {
	if err := c.withdraw(ctx, step); err != nil {
		return err
	}
	log.FromContext(ctx).Info("called off repair", "detail", step.Why)
	c.notifier.Normal(step.Machine, v1alpha1.EventCalledOff, "The node is kept: "+step.Why)
	return nil
}

// withdraw removes the record last, so that a crash before that leads here again.
func (c *Controller) withdraw(ctx context.Context, step plan.Step) error {
	k := c.karpenter
	if err := c.release(ctx, step.Machine); err != nil {
		return err
	}
	claim := step.Claim.DeepCopy()
	stored.RepairOf.Remove(claim)
	if err := kube.PatchAnnotations(ctx, k.Client, claim, string(stored.RepairOf)); err != nil {
		return err
	}
	return kube.AwaitCached(ctx, k.Client, claim)
}

func (c *Controller) setBack(step plan.Step, why string) {
	c.setbacks[step.Claim.UID] = plan.Setback{
		Why:     why + notify.TriedAgain + text.Duration(setbackDelay),
		RetryAt: c.karpenter.Clock.Now().Add(setbackDelay),
		Due:     step.Verdict.Due,
	}
}

func (c *Controller) forgetSetbacks(p plan.Plan) {
	c.setbacks = lo.PickByKeys(c.setbacks, lo.Map(p.Steps, func(step plan.Step, _ int) types.UID { return step.Claim.UID }))
}
