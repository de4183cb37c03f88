package upstream

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
)

// stopTime is how long past its deletion timestamp a pod has to be reported as stopped.
const stopTime = 2 * time.Second

type overdueKey struct{}

// Overdue marks the context of a drain whose bound has passed. Stock would wait one more minute for a pod that has been
// deleted and does not go, so it is not shown those.
func Overdue(ctx context.Context) context.Context {
	return context.WithValue(ctx, overdueKey{}, true)
}

func (c *decoratedClient) hideOverdue(ctx context.Context, pods *corev1.PodList) {
	if ctx.Value(overdueKey{}) != nil {
		pods.Items = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp != nil && c.karpenter.Clock.Since(pod.DeletionTimestamp.Time) > stopTime
		})
	}
}

// markDisrupted runs before the eviction queue deletes a pod at a drain's bound. It never holds the deletion up.
func (c *decoratedClient) markDisrupted(ctx context.Context, pod *corev1.Pod) {
	var node corev1.Node
	if c.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node) != nil || !c.karpenter.Pools.Of(ctx, &node).Enabled() {
		return
	}
	if err := kube.MarkDisrupted(ctx, c.Client, pod); err != nil && !kube.Raced(err) {
		log.FromContext(ctx).Error(err, "failed marking pod as disrupted; is the karpenter-repair RBAC up to date?")
	}
}
