package gate

import (
	"context"
	"fmt"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"
	"sigs.k8s.io/karpenter/pkg/utils/pretty"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/ledger"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// take carries out an admitted step. An action that it does not know does nothing.
func (g *Gate) take(ctx context.Context, step decide.Step) error {
	switch step.Action {
	case decide.Commit:
		if step.Verdict.Dead() {
			g.Events.Normal(step.Machine, v1alpha1.EventFencing, pretty.Sentence(step.Note)+", so the node is fenced")
		} else {
			g.Events.Normal(step.Machine, v1alpha1.EventDraining, fmt.Sprintf("%s, so the node is drained, for at most %s",
				pretty.Sentence(step.Note), text.Duration(step.Verdict.Fault.DrainBound)))
		}
		return g.end(ctx, step, faultCause(step))
	case decide.Discard, decide.Fence:
		if step.Action == decide.Fence && step.TakesSlot {
			return ErrChanged // it starts as a repair, and is then committed
		}
		controllers.LogRepair(ctx, step, nil)
		g.Events.Normal(step.Machine, v1alpha1.EventStarted, fmt.Sprintf("%s. Will %s", step.Cause(), step.Intent()))
		return g.end(ctx, step, faultCause(step))
	case decide.GiveBack:
		log.FromContext(ctx).Info("removing node", "detail", step.Note)
		return g.end(ctx, step, machine.Cause{Reason: v1alpha1.ReasonEmpty, Detail: step.Note})
	case decide.Expire:
		log.FromContext(ctx).Info("removing node", "detail", step.Note)
		p := machine.PreservationOf.Value(step.Claim)
		return g.end(ctx, step, machine.Cause{Reason: p.Reason, Detail: p.Detail + "; " + step.Note})
	case decide.Keep:
		if step.Drain {
			return g.Termination.Drain(ctx, step.Node, machine.PreservationOf.Value(step.Claim).DrainBy.Time)
		}
	case decide.Reboot:
		return g.reboot(ctx, step)
	case decide.Wait, decide.Prewarm, decide.Hold, decide.Replace, decide.Await, decide.CallOff, decide.Leave, decide.Terminate, decide.Release:
	}
	return nil
}

func faultCause(step decide.Step) machine.Cause {
	fault := step.Verdict.Fault
	cause := machine.Cause{Reason: fault.Reason, Detail: fault.Detail, DueAt: metav1.NewTime(fault.DueAt)}
	if fault.Requested { // it is always due just now
		cause.DueAt = machine.RepairOf.Value(step.Claim).StartedAt
	} else if fault.Kind != diagnosis.Stuck {
		cause.UnhealthySince = metav1.NewTime(fault.Since)
	}
	return cause
}

// end takes a machine out of service for good: it deletes it, or marks it to be preserved.
func (g *Gate) end(ctx context.Context, step decide.Step, cause machine.Cause) error {
	claim := step.Claim
	if step.Preserve {
		drainBy := g.Clock.Now().Add(step.Verdict.Fault.DrainBound)
		return kube.PatchAndAwait(ctx, g.Client, claim, func(claim *v1.NodeClaim) {
			machine.PreservationOf.Set(claim, machine.Preservation{
				Reason: cause.Reason, Detail: cause.Detail, DrainBy: metav1.NewTime(drainBy), Until: metav1.NewTime(drainBy.Add(step.Pool.Config.PreserveFor)),
			})
			metav1.SetMetaDataLabel(&claim.ObjectMeta, v1alpha1.PreservedKey, "true")
		})
	}
	cause.Initiator, cause.Replacements = ledger.Repair, g.Created(ctx, machine.RepairOf.Value(claim).Replacements)
	if err := g.Client.Delete(ledger.WithCause(ctx, cause), claim, client.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion}); err != nil {
		return err
	}
	g.Queue.Mark(claim) // stock's methods may count before the watch has told them
	if step.Action == decide.Discard {
		metrics.Discarded(claim, cause.Reason)
	}
	return kube.Await(ctx, func() bool {
		var cached v1.NodeClaim
		return g.Client.Get(ctx, client.ObjectKeyFromObject(claim), &cached) != nil || !cached.DeletionTimestamp.IsZero()
	})
}

// Created returns those of the replacements that exist. Each is named before it is created, which may fail.
func (g *Gate) Created(ctx context.Context, replacements []string) []string {
	return lo.Filter(replacements, func(name string, _ int) bool {
		return g.Client.Get(ctx, client.ObjectKey{Name: name}, &v1.NodeClaim{}) == nil
	})
}

// reboot hands the machine to upstream's reboot controller, which drains it, reboots it, and deletes it if that fails.
// The Rebooting condition takes the budget slot meanwhile.
func (g *Gate) reboot(ctx context.Context, step decide.Step) error {
	now, fault, reason := g.Clock.Now(), step.Verdict.Fault, string(v1.DisruptionReasonUnhealthy)
	claim, err := kube.Patch(ctx, g.Client, step.Claim, func(claim *v1.NodeClaim) {
		machine.Reboots.Set(claim, append(diagnosis.RecentReboots(claim, now), metav1.NewTime(now)))
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, v1.RebootTerminationGracePeriodAnnotationKey, fault.DrainBound.String())
	})
	if err != nil {
		return err
	}
	controllers.LogRepair(ctx, step, nil)
	if claim, err = kube.PatchStatus(ctx, g.Client, claim, func(claim *v1.NodeClaim) {
		claim.StatusConditions(status.WithClock(g.Clock)).SetTrueWithReason(v1.ConditionTypeDisruptionReason, reason, reason)
		claim.StatusConditions(status.WithClock(g.Clock)).SetTrueWithReason(v1.ConditionTypeRebooting, v1.RebootReasonRequested, fault.Detail)
	}); err != nil {
		return err
	}
	g.Queue.Refresh(claim)
	g.Events.Normal(step.Machine, v1alpha1.EventRebooting, fmt.Sprintf("%s, due at %s. Will %s", step.Cause(), text.Time(fault.DueAt), step.Intent()))
	return kube.AwaitCached(ctx, g.Client, claim)
}

// BoundDrain gives a deleting machine the deadline that its diagnosis calls for, past which no PDB delays its drain.
func (g *Gate) BoundDrain(ctx context.Context, m machine.Machine, deletedAt time.Time) error {
	deadline := decide.DrainDeadline(m, g.Pools.Of(ctx, m.Claim).Config, deletedAt, g.Clock.Now())
	if deadline.IsZero() || !m.HasClaim() || !m.Deadline().IsZero() && !m.Deadline().After(deadline) {
		return nil
	}
	fresh, pool, err := g.admitRemoval(ctx, m)
	if err != nil {
		return err
	}
	return g.tighten(ctx, fresh, decide.DrainDeadline(fresh, pool.Config, deletedAt, g.Clock.Now()))
}

// tighten brings the drain deadline forward to that time, unless it is zero.
func (g *Gate) tighten(ctx context.Context, m machine.Machine, deadline time.Time) error {
	if deadline.IsZero() || !m.HasClaim() {
		return nil
	}
	if own := m.Claim.Spec.TerminationGracePeriod; own != nil && !m.Claim.DeletionTimestamp.IsZero() {
		deadline = lo.Earliest(deadline, m.Claim.DeletionTimestamp.Add(own.Duration)) // stock may not have stamped it yet
	}
	return nodeclaimutils.TightenTerminationTimestampAnnotation(ctx, g.Client, m.Claim.DeepCopy(), deadline.UTC().Truncate(time.Second))
}
