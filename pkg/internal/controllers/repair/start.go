package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// start takes the steps that spend budget. Only the disruption loop calls it.
func (c *Controller) start(ctx context.Context, plan decide.Plan, steps []decide.Step) error {
	deletions, repairs := lo.FilterReject(steps, func(s decide.Step, _ int) bool { return s.Action == decide.Discard || s.Action == decide.GiveBack })
	err := c.throughGate(ctx, deletions)
	if len(repairs) == 0 {
		return err
	}
	commands, refusals, methodErr := c.method.Commands(ctx, plan, repairs)
	for _, step := range repairs {
		if setback, refused := refusals[step.Claim.Name]; refused {
			c.refused(step, setback)
		}
	}
	reboots, commands := lo.FilterReject(commands, func(cmd upstream.Command, _ int) bool { return cmd.Step.Action == decide.Reboot })
	// Replacements first: once a node is marked, the provisioner would launch for its pods if it saw no room for them.
	launching, others := lo.FilterReject(commands, func(cmd upstream.Command, _ int) bool { return cmd.Launches })
	run := func(cmd upstream.Command) error { return c.run(controllers.WithMachine(ctx, cmd.Step.Machine), cmd) }
	errs := slices.Concat(kube.Each(launching, run), kube.Each(others, run), c.Take(ctx, c.observe, stepsOf(reboots)))
	commands = slices.Concat(launching, others, reboots)
	var dead []decide.Step
	for i, cmd := range commands {
		switch step := cmd.Step; {
		case errs[i] != nil:
			c.loopRestUntil = c.Clock.Now().Add(retryDelay)
		case step.Action == decide.Reboot:
			errs[i] = cmd.Start(ctx) // which only logs and counts it
		case step.Action == decide.Fence:
			step.Action, step.TakesSlot = decide.Commit, false
			dead = append(dead, step)
		}
	}
	return errors.Join(err, methodErr, c.settleAll(stepsOf(commands), errs), c.throughGate(ctx, dead))
}

func stepsOf(commands []upstream.Command) []decide.Step {
	return lo.Map(commands, func(cmd upstream.Command, _ int) decide.Step { return cmd.Step })
}

// run stores the repair, and only then starts its command.
func (c *Controller) run(ctx context.Context, cmd upstream.Command) error {
	step := cmd.Step
	if step.Action == decide.Fence && !cmd.Launches { // it goes on even if the launch that it shares has failed
		cmd.Replacements = c.Created(ctx, cmd.Replacements)
	}
	record := machine.Repair{
		StartedAt: metav1.NewTime(c.Clock.Now()), DrainBound: metav1.Duration{Duration: step.Verdict.Fault.DrainBound},
		Replacements: cmd.Replacements, Prewarm: step.Action == decide.Prewarm, Silent: step.Verdict.Fault.Kind == diagnosis.Dead,
		Unplaced: cmd.Unplaced,
	}
	claim, err := kube.Patch(ctx, c.Client, step.Claim, func(claim *v1.NodeClaim) { machine.RepairOf.Set(claim, record) })
	if err != nil {
		cmd.Abandon()
		return err
	}
	controllers.LogRepair(ctx, step, record.Replacements)
	err = cmd.Start(ctx)
	if err != nil && step.Action == decide.Fence && cmd.Launches {
		log.FromContext(ctx).Error(err, "failed launching a replacement, fencing without one")
		record.Replacements = c.Created(ctx, record.Replacements)
		claim, err = kube.Annotate(ctx, c.Client, claim, machine.RepairOf, record)
		if err == nil {
			err = c.method.Resume(ctx, step)
		}
	}
	if err != nil {
		return errors.Join(err, c.withdraw(ctx, step))
	}
	if record.Prewarm {
		c.mark(claim)
	}
	c.announceStart(step, record, cmd.GoesFirst)
	return kube.AwaitCached(ctx, c.Client, claim)
}

func (c *Controller) announceStart(step decide.Step, record machine.Repair, goesFirst bool) {
	event, outlook := v1alpha1.EventStarted, "No machine is launched for it: its pods go wherever there is room"
	if record.Prewarm {
		event = v1alpha1.EventPrewarming
	}
	if len(record.Replacements) > 0 {
		outlook = "Replacement: " + text.List(record.Replacements)
	} else if goesFirst {
		step.Note = decide.DescribeDrain(step.Verdict.Fault) + ", then its replacement"
		outlook = "There is no room for a replacement, so under TerminateFirstRepair it goes first"
	}
	c.Events.Normal(step.Machine, event, fmt.Sprintf("%s. Will %s. %s", step.Cause(), step.Intent(), outlook))
}
