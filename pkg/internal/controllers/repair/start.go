package repair

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/metrics"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/method"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

// briefly is how long a repair may be held by something passing before an event says so.
const briefly = 10 * time.Second

// start takes the steps that spend budget. Only the disruption loop calls it.
func (c *Controller) start(ctx context.Context, p plan.Plan, steps []plan.Step) (err error) {
	k := c.karpenter
	defer func() {
		if err != nil {
			c.loopRestUntil = k.Clock.Now().Add(2 * retryDelay)
		}
	}()
	deletions, repairs := lo.FilterReject(steps, func(s plan.Step, _ int) bool { return s.Action == plan.Discard || s.Action == plan.GiveBack })
	if err = c.take(ctx, p, deletions); len(repairs) == 0 {
		return err
	}
	m := method.New(k, p, repairs)
	commands, computeErr := c.compute(ctx, m, repairs)
	var mu sync.Mutex
	run := func(cmd *disruption.Command) error {
		step := m.Step(cmd.Candidates[0])
		err := c.run(withMachine(ctx, step), m, step, cmd)
		if err != nil {
			mu.Lock()
			defer mu.Unlock()
			m.Refused[step.Claim.Name] = method.Refusal{Why: "it could not be started: " + text.Clean(err.Error(), 2*text.Quote), Brief: kube.Raced(err)}
		}
		return lo.Ternary(kube.Raced(err), nil, err)
	}
	// Replacements first: once a node is marked, the provisioner would launch for its pods if it saw no room for them.
	launching, others := lo.FilterReject(lo.ToSlicePtr(commands), func(cmd *disruption.Command, _ int) bool { return len(cmd.Replacements) > 0 })
	err = errors.Join(err, computeErr, kube.Each(launching, run), kube.Each(others, run))
	for _, step := range repairs {
		if refusal, refused := m.Refused[step.Claim.Name]; refused {
			c.refused(step, refusal)
		}
	}
	return err
}

func (c *Controller) compute(ctx context.Context, m *method.Unhealthy, steps []plan.Step) ([]disruption.Command, error) {
	k := c.karpenter
	reason := strings.ToLower(string(m.Reason()))
	defer metrics.Measure(disruption.EvaluationDurationSeconds, map[string]string{metrics.ReasonLabel: reason, disruption.ConsolidationTypeLabel: ""})()
	candidates := m.Candidates(ctx, steps)
	budgets, err := disruption.BuildDisruptionBudgetMapping(ctx, k.Cluster, k.Clock, k.Client, k.Cloud, k.Recorder, m.Reason())
	if err != nil {
		return nil, fmt.Errorf("building disruption budgets, %w", err)
	}
	return m.ComputeCommands(ctx, budgets, candidates...)
}

func (c *Controller) refused(step plan.Step, refusal method.Refusal) {
	now := c.karpenter.Clock.Now()
	if !refusal.Brief {
		c.setBack(step, refusal.Why)
		if step.Action != plan.Fence { // which no setback holds
			return
		}
	}
	c.loopRestUntil = now.Add(retryDelay)
	if now.Sub(step.Verdict.Fault.DueAt) > briefly || step.Verdict.Fault.Requested {
		c.blocked(step, refusal.Why)
	}
}

// run stores the repair, and only then starts its command.
func (c *Controller) run(ctx context.Context, m *method.Unhealthy, step plan.Step, cmd *disruption.Command) error {
	if cmd.Reboot {
		return c.reboot(ctx, step, cmd)
	}
	k := c.karpenter
	record := stored.Repair{
		StartedAt: metav1.NewTime(k.Clock.Now()), DrainBound: metav1.Duration{Duration: step.Verdict.Fault.DrainBound},
		Replacements: m.Awaited[step.Claim.Name], Prewarm: step.Action == plan.Prewarm,
		Silent: step.Verdict.Fault.Kind == diagnosis.Dead,
	}
	claim, err := kube.Patch(ctx, k.Client, step.Claim, func(claim *v1.NodeClaim) { stored.RepairOf.Set(claim, record) })
	if err != nil {
		m.Abandon(cmd)
		return err
	}
	logRepair(ctx, step, record.Replacements)
	candidate, event := cmd.Candidates[0], v1alpha1.EventStarted
	if record.Prewarm {
		event, err = v1alpha1.EventPrewarming, c.prewarm(ctx, step, cmd)
	} else {
		err = c.enqueue(ctx, cmd)
	}
	if err != nil && step.Action == plan.Fence && len(cmd.Replacements) > 0 {
		log.FromContext(ctx).Error(err, "failed launching a replacement, fencing without one")
		record.Replacements = nil
		err = c.enqueue(ctx, new(method.Command(candidate)))
	}
	if err != nil {
		return errors.Join(err, c.withdraw(ctx, step))
	}
	if cmd.TerminateFirstReason != "" {
		step.Why = "a drain of at most " + text.Duration(record.DrainBound.Duration) + ", then its replacement"
	}
	c.notifier.Normal(step.Machine, event, fmt.Sprintf("%s. Will %s. %s", cause(step), intent(step), outlook(cmd, record)))
	if step.Action == plan.Fence {
		if err := c.end(ctx, step); err != nil && !kube.Raced(err) {
			return err
		}
	}
	// The record must show, with the replacements that it names, or the next pass would take them for lost.
	return kube.Await(ctx, func() bool {
		var cached v1.NodeClaim
		return (k.Client.Get(ctx, client.ObjectKeyFromObject(claim), &cached) != nil || kube.AtLeast(&cached, claim)) &&
			lo.EveryBy(cmd.Replacements, func(r *disruption.Replacement) bool {
				return r.Name == "" || !k.Cluster.NodeClaimExists(r.Name) || k.Client.Get(ctx, client.ObjectKey{Name: r.Name}, &v1.NodeClaim{}) == nil
			})
	})
}

func (c *Controller) enqueue(ctx context.Context, cmd *disruption.Command) error {
	cmd.ID, cmd.CreationTimestamp = uuid.New(), c.karpenter.Clock.Now()
	return c.karpenter.Queue.StartCommand(ctx, cmd)
}

func outlook(cmd *disruption.Command, record stored.Repair) string {
	switch {
	case len(record.Replacements) > 0:
		return "Replacement: " + text.List(record.Replacements)
	case cmd.TerminateFirstReason != "":
		return "There is no room for a replacement, so under TerminateFirstRepair it goes first"
	}
	return "No machine is launched for it: its pods go wherever there is room"
}

func logRepair(ctx context.Context, step plan.Step, replacements []string) {
	fault := step.Verdict.Fault
	log.FromContext(ctx).Info("repairing node", "action", step.Action, "reason", fault.Reason, "detail", fault.Detail, "replacements", replacements)
}
