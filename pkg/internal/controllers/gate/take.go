package gate

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/pretty"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/reasons"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// take carries out an admitted step. An action that it does not know does nothing.
func (g *Gate) take(ctx context.Context, step decide.Step) error {
	switch step.Action {
	case decide.Commit:
		return g.commit(ctx, step)
	case decide.Discard, decide.Fence:
		controllers.LogRepair(ctx, step, nil)
		g.Events.Normal(step.Machine, v1alpha1.EventStarted, fmt.Sprintf("%s. Will %s", step.Cause(), step.Intent()))
		if step.Deleting() {
			_, err := g.note(ctx, step)
			return err
		}
		return g.end(ctx, step, faultCause(step))
	case decide.Force:
		return g.force(ctx, step)
	case decide.GiveBack:
		log.FromContext(ctx).Info("removing node", "detail", step.Note)
		return g.end(ctx, step, machine.Cause{Reason: v1alpha1.ReasonEmpty, Detail: step.Note})
	case decide.Expire:
		log.FromContext(ctx).Info("removing node", "detail", step.Note)
		p := machine.PreservationOf.Value(step.Claim)
		return g.end(ctx, step, machine.Cause{Reason: p.Reason, Detail: p.Detail + "; " + step.Note})
	case decide.Keep:
		if step.Drain {
			return g.Termination.Drain(ctx, step.Node)
		}
	case decide.Reboot:
		return g.reboot(ctx, step)
	case decide.Wait, decide.Prewarm, decide.Hold, decide.Replace, decide.Await, decide.CallOff, decide.Leave, decide.Terminate, decide.Release:
	}
	return nil
}

func (g *Gate) commit(ctx context.Context, step decide.Step) error {
	event, fate := v1alpha1.EventFencing, "is fenced"
	if !step.Verdict.Dead() {
		event, fate = v1alpha1.EventDraining, "gets "+decide.DescribeDrain(step.Verdict.Fault)
	}
	g.Events.Normal(step.Machine, event, pretty.Sentence(step.Note)+", so the node "+fate)
	return g.end(ctx, step, faultCause(step))
}

func faultCause(step decide.Step) machine.Cause {
	fault := step.Verdict.Fault
	cause := machine.Cause{Reason: fault.Reason, Detail: fault.Detail, DueAt: metav1.NewTime(fault.DueAt)}
	if fault.Requested { // it is always due just now
		cause.DueAt = machine.RepairOf.Value(step.Claim).StartedAt
	} else if fault.Kind != diagnosis.Stuck && !fault.Planned {
		cause.UnhealthySince = metav1.NewTime(fault.Since)
	}
	return cause
}

// end takes a machine out of service for good: it deletes it, or marks it to be preserved.
func (g *Gate) end(ctx context.Context, step decide.Step, cause machine.Cause) error {
	if err := g.holdNode(ctx, step.Machine); err != nil {
		return err
	}
	claim, err := g.note(ctx, step)
	if err != nil {
		return err
	}
	if step.Preserve {
		drainBy := g.Clock.Now().Add(machine.RepairOf.Value(claim).DrainBound.Duration)
		return kube.PatchAndAwait(ctx, g.Client, claim, func(claim *v1.NodeClaim) {
			machine.PreservationOf.Set(claim, machine.Preservation{
				Reason: cause.Reason, Detail: cause.Detail, DrainBy: metav1.NewTime(drainBy), Until: metav1.NewTime(drainBy.Add(step.Pool.Config.PreserveFor)),
			})
			metav1.SetMetaDataLabel(&claim.ObjectMeta, v1alpha1.PreservedKey, "true")
		})
	}
	cause.Initiator, cause.Replacements = machine.ByRepair, g.Created(ctx, machine.RepairOf.Value(claim).Replacements)
	if err := g.Client.Delete(reasons.WithCause(ctx, cause), claim, client.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion}); err != nil {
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

// holdNode gives Karpenter's finalizer to a Node that has joined again. Without it, it would go with no drain or fence.
func (g *Gate) holdNode(ctx context.Context, m machine.Machine) error {
	if m.Node == nil || m.Deleting() || !machine.Is(m.Claim, v1.ConditionTypeRegistered) {
		return nil
	}
	_, err := kube.Patch(ctx, g.Client, m.Node, func(node *corev1.Node) { controllerutil.AddFinalizer(node, v1.TerminationFinalizer) })
	return err
}

// Created returns those of the replacements that exist. Each is named before it is created, which may fail.
func (g *Gate) Created(ctx context.Context, replacements []string) []string {
	return lo.Filter(replacements, func(name string, _ int) bool {
		return g.Client.Get(ctx, client.ObjectKey{Name: name}, &v1.NodeClaim{}) == nil
	})
}
