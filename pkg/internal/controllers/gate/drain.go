package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// maxOverrides bounds their annotation. It is the most pods that EKS advises for a node.
const maxOverrides = 250

// Drain is one round of evictions from a deleted machine that stock may not have yet. It forces nothing.
func (g *Gate) Drain(ctx context.Context, m machine.Machine) error {
	if m.Claim.DeletionTimestamp.IsZero() { // only its Node was deleted
		return g.Client.Delete(ctx, m.Claim.DeepCopy())
	}
	if err := g.Termination.Taint(ctx, m.Node.DeepCopy()); err != nil {
		return err
	}
	if err := g.Termination.Drain(ctx, m.Node); err != nil {
		return err
	}
	// Stock times its shortest drain from this condition.
	_, err := kube.PatchStatus(ctx, g.Client, m.Claim, func(claim *v1.NodeClaim) {
		if machine.Condition(claim.Status.Conditions, v1.ConditionTypeDrained).Type == "" {
			claim.StatusConditions(status.WithClock(g.Clock)).SetUnknownWithReason(v1.ConditionTypeDrained, "Draining", "Draining")
		}
	})
	return err
}

// force deletes the step's pods, whatever protects them, once that is on record.
func (g *Gate) force(ctx context.Context, step decide.Step) error {
	if _, err := g.note(ctx, step); err != nil {
		return err
	}
	log.FromContext(ctx).Info("forcing drain", "detail", step.Note)
	return errors.Join(kube.Each(step.Evictions, func(e decide.Eviction) error {
		pod := e.Pod.DeepCopy()
		kube.TryMarkDisrupted(ctx, g.Client, pod)
		if err := g.Client.Delete(ctx, pod, client.GracePeriodSeconds(int64(e.Grace.Seconds())), client.Preconditions{UID: &pod.UID}); err != nil {
			return client.IgnoreNotFound(err)
		}
		// Or the next plan would count it among the replicas that are left.
		return kube.Await(ctx, func() bool {
			var cached corev1.Pod
			if g.Client.Get(ctx, client.ObjectKeyFromObject(pod), &cached) != nil || cached.UID != pod.UID {
				return true
			}
			return cached.DeletionTimestamp != nil && lo.FromPtr(cached.DeletionGracePeriodSeconds) <= int64(e.Grace.Seconds())
		})
	})...)
}

// note stores what the step is about to do to the machine's pods, and returns the NodeClaim as it then is.
func (g *Gate) note(ctx context.Context, step decide.Step) (*v1.NodeClaim, error) {
	if !step.Clears && len(step.Overrides) == 0 {
		return step.Claim, nil
	}
	claim, err := kube.Patch(ctx, g.Client, step.Claim, func(claim *v1.NodeClaim) {
		all := lo.UniqBy(slices.Concat(step.Overrides, machine.Overrides.Value(claim)), func(o v1alpha1.Override) string { return o.Pod })
		machine.Overrides.Set(claim, lo.Slice(all, 0, maxOverrides))
		if step.Clears {
			machine.RepairOf.Set(claim, cleared(step, g.Clock.Now()))
		}
	})
	if err != nil {
		return nil, err
	}
	if len(step.Overrides) > 0 {
		pods := lo.Map(step.Overrides, func(o v1alpha1.Override, _ int) string { return fmt.Sprintf("%s (%s)", o.Pod, o.Protection) })
		g.Events.Warning(step.Machine, v1alpha1.EventOverride, "Overriding the protection of "+text.List(pods))
	}
	return claim, kube.AwaitCached(ctx, g.Client, claim)
}

// cleared returns the machine's repair with its clearance. One that another disruption or a person took first has had none.
func cleared(step decide.Step, now time.Time) machine.Repair {
	repair := lo.FromPtrOr(machine.RepairOf.Get(step.Claim), machine.Repair{StartedAt: metav1.NewTime(now), Silent: true})
	repair.ClearedAs = machine.Ready(step.Node)
	return repair
}

// BoundDrain ends stock's wait for a deleting machine's DaemonSets and volumes, once their time is up.
func (g *Gate) BoundDrain(ctx context.Context, m machine.Machine) error {
	deadline := decide.StockDeadline(m, g.Pools.Of(ctx, m.Claim), g.Clock.Now())
	bounded := !m.Deadline().IsZero() && !m.Deadline().After(deadline)
	if bounded || deadline.IsZero() || !m.HasClaim() {
		return nil
	}
	fresh, pool, err := g.admitRemoval(ctx, m)
	if err != nil {
		return err
	}
	return g.tighten(ctx, fresh, decide.StockDeadline(fresh, pool, g.Clock.Now()))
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
