package upstream

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// longestShownWait is just short of the registration timeout that is fixed in upstream.
const longestShownWait = 14 * time.Minute

func skip(key client.ObjectKey) error {
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

// lifecycleView keeps stock's registration timeout from firing where the pool's own applies.
func (k *stock) lifecycleView(ctx context.Context, _ client.ObjectKey, object client.Object, err error) error {
	claim, ok := object.(*v1.NodeClaim)
	if err != nil || !ok || !machine.Is(claim, v1.ConditionTypeLaunched) || machine.Is(claim, v1.ConditionTypeRegistered) {
		return err
	}
	if k.Pools.Of(ctx, claim).Enabled() || machine.PreservationOf.Get(claim) != nil {
		oldest := k.Clock.Now().Add(-longestShownWait)
		for i := range claim.Status.Conditions {
			if c := &claim.Status.Conditions[i]; c.Type == v1.ConditionTypeRegistered && c.LastTransitionTime.Time.Before(oldest) {
				c.LastTransitionTime = metav1.NewTime(oldest)
			}
		}
	}
	return nil
}

// restoringStatus takes the time that lifecycleView showed out of what stock writes, which is all conditions at once.
type restoringStatus struct {
	client.SubResourceWriter
	cache client.Reader
}

func (c *decoratedClient) Status() client.SubResourceWriter {
	return restoringStatus{c.Client.Status(), c.Client}
}

func (s restoringStatus) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	if claim, ok := object.(*v1.NodeClaim); ok && injection.GetControllerName(ctx) == nameLifecycle && !machine.Is(claim, v1.ConditionTypeRegistered) {
		var stored v1.NodeClaim
		if err := s.cache.Get(ctx, client.ObjectKeyFromObject(claim), &stored); err != nil {
			return err
		}
		was := machine.Condition(stored.Status.Conditions, v1.ConditionTypeRegistered)
		for i, c := range claim.Status.Conditions {
			if c.Type == was.Type && c.Status == was.Status {
				claim.Status.Conditions[i].LastTransitionTime = was.LastTransitionTime
			}
		}
	}
	return s.SubResourceWriter.Patch(ctx, object, patch, opts...)
}

// staticView leaves a static pool short while its launches are held, where stock would try and fail in a loop.
func (k *stock) staticView(ctx context.Context, key client.ObjectKey, _ client.Object, err error) error {
	if k.Launches.Closed(ctx, key.Name) {
		return skip(key)
	}
	return err
}

// legacyRepairView shows stock's legacy repair controller only the Nodes of the pools that are left to it.
func (k *stock) legacyRepairView(ctx context.Context, key client.ObjectKey, node client.Object, err error) error {
	if err == nil && !k.Pools.Of(ctx, node).LeftToStock() {
		return skip(key)
	}
	return err
}

// nodesOfChangedPools is a source for that controller. By itself it looks at a Node only when a condition changes, so it
// would never come back to one that was hidden during a pause.
func (k *stock) nodesOfChangedPools(_ context.Context, queue kube.Queue) error {
	k.Pools.OnChange(func(ctx context.Context, pool string) {
		var nodes corev1.NodeList
		if err := k.Client.List(ctx, &nodes, client.MatchingLabels{v1.NodePoolLabelKey: pool}, client.UnsafeDisableDeepCopy); err != nil {
			log.FromContext(ctx).Error(err, "failed showing a nodepool's nodes to stock's repair")
		}
		for i := range nodes.Items {
			queue.Add(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&nodes.Items[i])})
		}
	})
	return nil
}

// hideIfParked shows a preserved machine to cluster state as terminating. That takes it out of the scheduler's sight,
// the budgets and the limits, and has a static pool make up for it.
func hideIfParked(claim *v1.NodeClaim) {
	if machine.PreservationOf.Get(claim).Parked() {
		claim.StatusConditions().SetTrue(v1.ConditionTypeInstanceTerminating)
	}
}

func (k *stock) Refresh(claim *v1.NodeClaim) {
	claim = claim.DeepCopy()
	hideIfParked(claim)
	k.Cluster.UpdateNodeClaim(claim)
}
