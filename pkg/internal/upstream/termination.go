package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// stopTime is how long past its deletion timestamp a pod has to be reported as stopped.
const stopTime = 2 * time.Second

// Finalizing adjusts one reconcile of stock's node termination.
type Finalizing struct {
	// Confirm keeps the cloud's NotFound from stock, which would let go of the Node at once. Kubernetes would then
	// release its pods and volumes, though the answer may be a mistake. Finalize returns ErrUnconfirmed instead.
	Confirm bool
	// Overdue hides the pods that have been deleted and do not go, for which stock would wait a minute past any bound.
	Overdue bool
}

// ErrUnconfirmed means that the drain is over, and the cloud cannot find the instance.
var ErrUnconfirmed = errors.New("the cloud cannot find the instance")

type finalizingKey struct{}

func finalizing(ctx context.Context) Finalizing {
	how, _ := ctx.Value(finalizingKey{}).(Finalizing)
	return how
}

func (k *stock) Finalize(ctx context.Context, node *corev1.Node, how Finalizing) (reconcile.Result, error) {
	return k.Termination.Reconcile(context.WithValue(ctx, finalizingKey{}, how), node)
}

func (k *stock) Taint(ctx context.Context, node *corev1.Node) error {
	return k.Terminator.Taint(ctx, node, v1.DisruptedNoScheduleTaint)
}

func (k *stock) Drain(ctx context.Context, node *corev1.Node) error {
	err := k.Terminator.Drain(ctx, node, nil, terminator.Timeout)
	return lo.Ternary(terminator.IsNodeDrainError(err), nil, err)
}

// Get is asked before each round of the drain, which goes on: a kubelet that still posts outweighs the cloud's word.
func (c *decoratedCloud) Get(ctx context.Context, providerID string) (*v1.NodeClaim, error) {
	claim, err := c.CloudProvider.Get(ctx, providerID)
	return claim, lo.Ternary(finalizing(ctx).Confirm, cloudprovider.IgnoreNodeClaimNotFoundError(err), err)
}

func (c *decoratedCloud) Delete(ctx context.Context, claim *v1.NodeClaim) error {
	err := c.CloudProvider.Delete(ctx, claim)
	return lo.Ternary(finalizing(ctx).Confirm && cloudprovider.IsNodeClaimNotFoundError(err), ErrUnconfirmed, err)
}

func (c *decoratedClient) hideOverdue(ctx context.Context, pods *corev1.PodList) {
	if finalizing(ctx).Overdue {
		pods.Items = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp != nil && c.stock.Clock.Since(pod.DeletionTimestamp.Time) > stopTime
		})
	}
}

// markDisrupted runs before the eviction queue deletes a pod at a drain's bound. It never holds the deletion up.
func (c *decoratedClient) markDisrupted(ctx context.Context, pod *corev1.Pod) {
	var node corev1.Node
	if c.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node) == nil && c.stock.Pools.Of(ctx, &node).Enabled() {
		kube.TryMarkDisrupted(ctx, c.Client, pod)
	}
}
