package termination

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	step := lo.Ternary(progress.GoneAt.IsZero(), c.terminate, c.release)
	pause, wait, err := step(ctx, m, progress, pool)
	if err != nil && !kube.Raced(err) {
		wait = stored.Wait{For: stored.AwaitAPIServer, Error: refusalOf(err)}
	}
	if !kube.Raced(err) {
		err = errors.Join(err, c.await(ctx, m, wait))
	}
	return kube.RetryRaces(reconcile.Result{RequeueAfter: pause}, err)
}

func (c *Controller) terminate(ctx context.Context, m plan.Machine, progress stored.Fence, _ *plan.Pool) (time.Duration, stored.Wait, error) {
	k := c.karpenter
	if m.Claim.DeletionTimestamp.IsZero() {
		if err := k.Client.Delete(ctx, m.Claim.DeepCopy()); err != nil {
			return 0, stored.Wait{}, err
		}
	}
	m.Node = m.Node.DeepCopy()
	err := k.Terminator.Taint(ctx, m.Node, v1.DisruptedNoScheduleTaint)
	if err == nil && objects.Ready(m.Node) == corev1.ConditionUnknown {
		m.Node, err = c.closeToPods(ctx, m.Node)
	}
	if err != nil {
		return 0, stored.Wait{}, err
	}
	c.notifier.Normal(m, v1alpha1.EventFencing, "Terminating the instance. Its pods and volumes are released once the cloud confirms that it is gone")
	state, refusal := k.Fencer.Terminate(ctx, m.Claim)
	if pods, err := snapshot.Pods(ctx, k.Client, m.Node.Name); err == nil && c.notifier.Due(m.Node, "evict", patience) {
		c.evictEarly(ctx, pods)
	}
	if refusal != nil {
		return time.Second, c.cloudWait(m, progress, refusal), nil // the fencer paces its own calls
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
		return 0, stored.Wait{}, err
	}
	if !progress.GoneAt.IsZero() {
		log.FromContext(ctx).Info("confirmed that the instance is gone")
		c.notifier.Normal(m, v1alpha1.EventInstanceTerminated, "The cloud confirms that the instance is gone; releasing its pods and volumes")
	}
	if !progress.TerminatingAt.IsZero() && !claimless(m) {
		// As in stock, this gives the budget slot back.
		_, err = kube.PatchStatus(ctx, k.Client, m.Claim, func(claim *v1.NodeClaim) {
			if !objects.Is(claim, v1.ConditionTypeInstanceTerminating) {
				claim.StatusConditions().SetTrue(v1.ConditionTypeInstanceTerminating)
			}
		})
	}
	return lo.Ternary(now.Sub(progress.TerminatingAt) < quickFor, quickPoll, slowPoll), c.cloudWait(m, progress, nil), err
}

// cloudWait says what the cloud is keeping a fence waiting for. A shutdown of ordinary length needs no word.
func (c *Controller) cloudWait(m plan.Machine, progress stored.Fence, refusal error) stored.Wait {
	k := c.karpenter
	switch {
	case refusal != nil:
		return stored.Wait{For: stored.AwaitCloud, Error: refusalOf(refusal)}
	case !progress.GoneAt.IsZero():
	case !progress.MissingSince.IsZero():
		return stored.Wait{For: stored.AwaitConfirmation, Until: metav1.NewTime(progress.MissingSince.Add(k.Fencer.Doubt()))}
	case k.Clock.Since(progress.TerminatingAt) >= patience:
		return stored.Wait{For: stored.AwaitShutdown, Shutdown: fencing.ReporterOf(k.Fencer).Shutdown(m.Claim)}
	}
	return stored.Wait{}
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

func (c *Controller) release(ctx context.Context, m plan.Machine, progress stored.Fence, pool *plan.Pool) (_ time.Duration, _ stored.Wait, err error) {
	k := c.karpenter
	if m.Node, err = c.closeToPods(ctx, m.Node); err != nil {
		return 0, stored.Wait{}, err
	}
	pods, err := snapshot.Pods(ctx, k.Client, m.Node.Name)
	if err != nil {
		return 0, stored.Wait{}, err
	}
	if denied := c.forceDelete(ctx, pods, progress.TerminatingAt); len(denied) > 0 {
		return slowPoll, stored.WaitFor(stored.AwaitPods, denied, time.Time{}), nil
	}
	attachments, err := nodeutils.GetVolumeAttachments(ctx, k.Client, m.Node)
	if err != nil {
		return 0, stored.Wait{}, err
	}
	now, bound := k.Clock.Now().UTC().Truncate(time.Millisecond), detachBound(pool, attachments)
	progress.PodsDeletedAt = lo.CoalesceOrEmpty(progress.PodsDeletedAt, now)
	if waited := now.Sub(progress.PodsDeletedAt); len(attachments) > 0 && waited < bound {
		_, err := kube.Patch(ctx, k.Client, m.Node, func(node *corev1.Node) { stored.FenceOf.Set(node, progress) })
		return 2 * quickPoll, lo.Ternary(waited < patience, stored.Wait{}, volumesWait(attachments, progress.PodsDeletedAt.Add(bound))), err
	}
	// With its deadline past, stock waits for nothing more.
	if err := c.tighten(ctx, m, progress.GoneAt); err != nil {
		return 0, stored.Wait{}, err
	}
	progress.ReleasedAt = now
	if _, err := kube.Patch(ctx, k.Client, m.Node, func(node *corev1.Node) { stored.FenceOf.Set(node, progress) }); err != nil {
		return 0, stored.Wait{}, err
	}
	log.FromContext(ctx).Info("fenced node", "attachments-left", len(attachments))
	if len(attachments) == 0 {
		c.notifier.Normal(m, v1alpha1.EventFenced, "Its pods and volumes are released")
	} else {
		c.notifier.Warning(m, v1alpha1.EventFenced, fmt.Sprintf("Its pods are released. Gave up after %s on the VolumeAttachment %s", text.Duration(bound), namesOf(attachments)))
	}
	return quickPoll, stored.Wait{}, nil
}

// tighten brings the drain deadline forward to that time, unless it is zero.
func (c *Controller) tighten(ctx context.Context, m plan.Machine, deadline time.Time) error {
	claim := m.Claim
	if deadline.IsZero() || claimless(m) {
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
