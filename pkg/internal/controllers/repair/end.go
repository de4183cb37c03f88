package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/metrics"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"
	"sigs.k8s.io/karpenter/pkg/utils/pretty"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/ledger"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

var errChanged = apierrors.NewConflict(schema.GroupResource{Resource: "nodeclaims"}, "", errors.New("the machine changed after the plan was made"))

// end takes a machine out of service for good: it deletes it, or has it preserved.
func (c *Controller) end(ctx context.Context, step plan.Step) error {
	k := c.karpenter
	claim, err := c.confirm(ctx, step)
	if err != nil {
		return err
	}
	c.report(ctx, step)
	if step.Preserve {
		return c.preserve(ctx, step, claim)
	}
	if err := k.Client.Delete(ledger.WithCause(ctx, causeOf(step, claim)), claim, client.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion}); err != nil {
		return err
	}
	k.Cluster.MarkForDeletion(claim.Status.ProviderID) // stock's methods may count before the watch has told them
	if step.Action == plan.Discard {
		countDiscarded(step)
	}
	return kube.Await(ctx, func() bool {
		var cached v1.NodeClaim
		return k.Client.Get(ctx, client.ObjectKeyFromObject(claim), &cached) != nil || !cached.DeletionTimestamp.IsZero()
	})
}

func causeOf(step plan.Step, claim *v1.NodeClaim) stored.Cause {
	cause := stored.Cause{Initiator: ledger.Repair, Replacements: stored.RepairOf.Value(claim).Replacements}
	switch fault := step.Verdict.Fault; step.Action {
	case plan.GiveBack:
		cause.Reason, cause.Detail = v1alpha1.ReasonEmpty, step.Why
	case plan.Expire:
		preservation := stored.PreservationOf.Value(claim)
		cause.Reason, cause.Detail = preservation.Reason, preservation.Detail+"; "+step.Why
	default:
		cause.Reason, cause.Detail, cause.DueAt = fault.Reason, fault.Detail, metav1.NewTime(fault.DueAt)
		if fault.Requested { // it is always due just now
			cause.DueAt = stored.RepairOf.Value(claim).StartedAt
		} else if fault.Kind != diagnosis.Stuck {
			cause.UnhealthySince = metav1.NewTime(fault.Since)
		}
	}
	return cause
}

// confirm reads the machine past the cache, which may be arbitrarily stale, and checks that the step still holds.
func (c *Controller) confirm(ctx context.Context, step plan.Step) (*v1.NodeClaim, error) {
	k := c.karpenter
	m := plan.Machine{Claim: &v1.NodeClaim{}}
	if err := k.Live.Get(ctx, client.ObjectKeyFromObject(step.Claim), m.Claim); err != nil {
		return nil, err
	}
	// A Node that the cache lacks may be there all the same, and one with the right name may be another machine's.
	if name := cmp.Or(lo.FromPtr(step.Node).Name, m.Claim.Status.NodeName); name != "" {
		node := &corev1.Node{}
		if err := k.Live.Get(ctx, client.ObjectKey{Name: name}, node); err != nil && (step.Node != nil || !apierrors.IsNotFound(err)) {
			return nil, err
		}
		if node.Spec.ProviderID == m.Claim.Status.ProviderID {
			m.Node = node
		}
	}
	if !step.StillHolds(m, k.Clock.Now()) {
		return nil, errChanged
	}
	if m.Node != nil && (step.Action == plan.Discard || step.Action == plan.GiveBack) {
		pods, err := snapshot.Pods(ctx, k.Live, m.Node.Name)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(pods, objects.IsWorkload) {
			return nil, errChanged
		}
	}
	return m.Claim, nil
}

func (c *Controller) report(ctx context.Context, step plan.Step) {
	switch {
	case step.Action == plan.Commit && !step.Verdict.Dead():
		c.notifier.Normal(step.Machine, v1alpha1.EventDraining, fmt.Sprintf("%s, so the node is drained, for at most %s",
			pretty.Sentence(step.Why), text.Duration(step.Verdict.Fault.DrainBound)))
	case step.Action == plan.Commit:
		c.notifier.Normal(step.Machine, v1alpha1.EventFencing, pretty.Sentence(step.Why)+", so the node is fenced")
	case step.Action == plan.Discard || step.Action == plan.Fence && !step.TakesSlot:
		logRepair(ctx, step, nil)
		c.notifier.Normal(step.Machine, v1alpha1.EventStarted, fmt.Sprintf("%s. Will %s", cause(step), intent(step)))
	case step.Action == plan.GiveBack || step.Action == plan.Expire:
		log.FromContext(ctx).Info("removing node", "detail", step.Why)
	}
}

// preserve only marks the machine. The preserve controller takes it from there.
func (c *Controller) preserve(ctx context.Context, step plan.Step, claim *v1.NodeClaim) error {
	k := c.karpenter
	fault := step.Verdict.Fault
	drainBy := k.Clock.Now().Add(fault.DrainBound)
	claim, err := kube.Patch(ctx, k.Client, claim, func(claim *v1.NodeClaim) {
		stored.PreservationOf.Set(claim, stored.Preservation{
			Reason: fault.Reason, Detail: fault.Detail,
			DrainBy: metav1.NewTime(drainBy), Until: metav1.NewTime(drainBy.Add(step.Pool.Config.PreserveFor)),
		})
		metav1.SetMetaDataLabel(&claim.ObjectMeta, v1alpha1.PreservedKey, "true")
	})
	if err != nil {
		return err
	}
	return kube.AwaitCached(ctx, k.Client, claim)
}

// countDiscarded keeps stock's count of disruptions whole, as these do not pass through the queue.
func countDiscarded(step plan.Step) {
	metrics.NodeClaimsDisruptedTotal.Inc(map[string]string{
		metrics.ReasonLabel:              pretty.ToSnakeCase(string(step.Verdict.Fault.Reason)),
		metrics.NodePoolLabel:            step.PoolName(),
		metrics.CapacityTypeLabel:        step.Claim.Labels[v1.CapacityTypeLabelKey],
		metrics.ConsolidationPolicyLabel: "",
		metrics.TerminationModeLabel:     nodeclaimutils.DisruptionTerminationMode(step.Claim),
	})
}
