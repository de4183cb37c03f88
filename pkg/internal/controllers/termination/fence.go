package termination

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

const (
	// The cloud is asked often at first, and then at a pace that can be kept up for minutes.
	quickPoll, slowPoll = 250 * time.Millisecond, 2 * time.Second
	quickFor            = 15 * time.Second
)

// fence ends the instance, and releases the Node's pods and volumes only once the cloud has confirmed that.
func (c *Controller) fence(ctx context.Context, m plan.Machine, pool *plan.Pool) (reconcile.Result, error) {
	ctx = withClaim(ctx, m.Claim)
	progress := stored.FenceOf.Value(m.Node)
	if progress.GoneAt.IsZero() {
		return kube.RetryRaces(c.terminate(ctx, m, progress))
	}
	return kube.RetryRaces(c.release(ctx, m, progress, pool))
}

func (c *Controller) terminate(ctx context.Context, m plan.Machine, progress stored.Fence) (reconcile.Result, error) {
	k := c.karpenter
	if m.Claim.DeletionTimestamp.IsZero() {
		if err := k.Client.Delete(ctx, m.Claim.DeepCopy()); err != nil {
			return reconcile.Result{}, err
		}
	}
	if err := k.Terminator.Taint(ctx, m.Node, v1.DisruptedNoScheduleTaint); err != nil {
		return reconcile.Result{}, err
	}
	c.notifier.Normal(m, v1alpha1.EventFencing, "Terminating the instance. Its pods and volumes are released once the cloud confirms that it is gone")
	state, err := k.Fencer.Terminate(ctx, m.Claim)
	if err != nil {
		if c.notifier.Due(m.Claim, "refusal", time.Minute) {
			log.FromContext(ctx).Error(err, "failed terminating instance, keeping its pods and volumes")
			c.notifier.Warning(m, v1alpha1.EventBlocked, "Fencing is held until the cloud terminates the instance: "+text.Clean(err.Error(), 2*text.Quote))
		}
		return reconcile.Result{RequeueAfter: time.Second}, nil
	}
	now := k.Clock.Now()
	progress = advance(progress, state, k.Fencer.Doubt(), now)
	if _, err := kube.Patch(ctx, k.Client, m.Node, func(node *corev1.Node) {
		stored.FenceOf.Set(node, progress)
		if !progress.GoneAt.IsZero() && !objects.HasTaint(node, corev1.TaintNodeOutOfService) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{
				Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute, TimeAdded: &metav1.Time{Time: now},
			})
		}
	}); err != nil {
		return reconcile.Result{}, err
	}
	if !progress.GoneAt.IsZero() {
		log.FromContext(ctx).Info("confirmed that the instance is gone")
		c.notifier.Normal(m, v1alpha1.EventInstanceTerminated, "The cloud confirms that the instance is gone; releasing its pods and volumes")
	} else if !progress.MissingSince.IsZero() {
		c.notifier.Normal(m, v1alpha1.EventWaiting, "The cloud cannot find the instance, which counts as gone if that is still so at "+text.Time(progress.MissingSince.Add(k.Fencer.Doubt())))
	}
	if !progress.TerminatingAt.IsZero() {
		// As in stock, this gives the budget slot back.
		_, err = kube.PatchStatus(ctx, k.Client, m.Claim, func(claim *v1.NodeClaim) {
			if !objects.Is(claim, v1.ConditionTypeInstanceTerminating) {
				claim.StatusConditions().SetTrue(v1.ConditionTypeInstanceTerminating)
			}
		})
	}
	return reconcile.Result{RequeueAfter: lo.Ternary(now.Sub(progress.TerminatingAt) < quickFor, quickPoll, slowPoll)}, err
}

// advance folds the cloud's latest answer into the progress.
func advance(progress stored.Fence, state fencing.State, doubt time.Duration, now time.Time) stored.Fence {
	now = now.UTC().Truncate(time.Millisecond)
	if state != fencing.NotFound {
		progress.MissingSince = time.Time{}
	} else if progress.MissingSince.IsZero() {
		progress.MissingSince = now
	}
	if state == fencing.Terminated || state == fencing.NotFound && now.Sub(progress.MissingSince) >= doubt {
		progress.GoneAt = now
	}
	if progress.TerminatingAt.IsZero() && (state == fencing.Alive || !progress.GoneAt.IsZero()) {
		progress.TerminatingAt = now
	}
	return progress
}

func (c *Controller) release(ctx context.Context, m plan.Machine, progress stored.Fence, pool *plan.Pool) (reconcile.Result, error) {
	k := c.karpenter
	pods, err := snapshot.Pods(ctx, k.Client, m.Node.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	pods = lo.Filter(pods, func(pod *corev1.Pod, _ int) bool {
		forced := lo.FromPtrOr(pod.DeletionGracePeriodSeconds, 1) == 0
		// A DaemonSet may put its pod back as fast as it is deleted.
		return !forced && (objects.IsWorkload(pod) || pod.CreationTimestamp.Time.Before(progress.TerminatingAt))
	})
	if err := kube.Each(pods, func(pod *corev1.Pod) error {
		err := k.Client.Delete(ctx, pod.DeepCopy(), client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
		return lo.Ternary(kube.Raced(err), nil, err)
	}); err != nil {
		return reconcile.Result{}, fmt.Errorf("force-deleting pods, %w", err)
	}
	attachments, err := nodeutils.GetVolumeAttachments(ctx, k.Client, m.Node)
	if err != nil {
		return reconcile.Result{}, err
	}
	now, bound := k.Clock.Now().UTC().Truncate(time.Millisecond), detachBound(pool, attachments)
	progress.PodsDeletedAt = lo.CoalesceOrEmpty(progress.PodsDeletedAt, now)
	if len(attachments) > 0 && now.Sub(progress.PodsDeletedAt) < bound {
		_, err := kube.Patch(ctx, k.Client, m.Node, func(node *corev1.Node) { stored.FenceOf.Set(node, progress) })
		return reconcile.Result{RequeueAfter: 2 * quickPoll}, err
	}
	// With its deadline past, stock waits for nothing more.
	if err := c.tighten(ctx, m.Claim, progress.GoneAt); err != nil {
		return reconcile.Result{}, err
	}
	progress.ReleasedAt = now
	if _, err := kube.Patch(ctx, k.Client, m.Node, func(node *corev1.Node) { stored.FenceOf.Set(node, progress) }); err != nil {
		return reconcile.Result{}, err
	}
	log.FromContext(ctx).Info("fenced node", "attachments-left", len(attachments))
	if len(attachments) == 0 {
		c.notifier.Normal(m, v1alpha1.EventFenced, "Its pods and volumes are released")
	} else {
		c.notifier.Warning(m, v1alpha1.EventFenced, fmt.Sprintf("Its pods are released. Gave up after %s on the VolumeAttachment %s", text.Duration(bound), namesOf(attachments)))
	}
	return reconcile.Result{RequeueAfter: quickPoll}, nil
}

// tighten brings the drain deadline forward to that time, unless it is zero.
func (c *Controller) tighten(ctx context.Context, claim *v1.NodeClaim, deadline time.Time) error {
	if deadline.IsZero() {
		return nil
	}
	if own := claim.Spec.TerminationGracePeriod; own != nil && !claim.DeletionTimestamp.IsZero() {
		deadline = lo.Earliest(deadline, claim.DeletionTimestamp.Add(own.Duration)) // stock may not have stamped it yet
	}
	return nodeclaimutils.TightenTerminationTimestampAnnotation(ctx, c.karpenter.Client, claim.DeepCopy(), deadline.UTC().Truncate(time.Second))
}

func namesOf(attachments []*storagev1.VolumeAttachment) string {
	return text.List(slices.Sorted(slices.Values(lo.Map(attachments, func(a *storagev1.VolumeAttachment, _ int) string { return a.Name }))))
}
