package gate

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// needsNoFence reports whether the pod's owner will start another while this one may still run, and whether that is
// harmless because the two share no storage. Kubernetes evicts such a pod itself, minutes later.
func needsNoFence(pod *corev1.Pod) bool {
	return podutils.IsActive(pod) && machine.Interchangeable(pod) && lo.EveryBy(pod.Spec.Volumes, private)
}

// private lists the kinds of volume that are known to be safe, so that any other waits for the fence.
func private(v corev1.Volume) bool {
	if v.CSI != nil {
		return lo.FromPtr(v.CSI.ReadOnly)
	}
	return v.EmptyDir != nil || v.ConfigMap != nil || v.Secret != nil || v.Projected != nil || v.DownwardAPI != nil ||
		v.HostPath != nil || v.Ephemeral != nil || v.Image != nil
}

// closeToPods takes away the room for pods of a Node that has no kubelet to put it back. No taint keeps off a pod that
// tolerates them all, and one that is bound here again would take its volume down with the Node.
func (g *Gate) closeToPods(ctx context.Context, node *corev1.Node) (*corev1.Node, error) {
	if node.Status.Allocatable.Pods().IsZero() {
		return node, nil
	}
	closed, err := kube.PatchStatus(ctx, g.Client, node, func(node *corev1.Node) {
		node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("0")
	})
	if err == nil || kube.Raced(err) {
		return closed, err
	}
	if g.Events.Due(node, "close", time.Hour) {
		log.FromContext(ctx).Error(err, "failed closing node to new pods; is the karpenter-repair RBAC up to date?")
	}
	return node, nil
}

// evictEarly deletes gracefully, so the pods stay in the API until the fence is done. What fails here is left to that.
func (g *Gate) evictEarly(ctx context.Context, pods []*corev1.Pod) {
	kube.Each(lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return needsNoFence(pod) }), func(pod *corev1.Pod) error {
		if err := kube.MarkDisrupted(ctx, g.Client, pod); err != nil {
			return err
		}
		// With no grace period at all, the pod would leave the API at once.
		grace := max(lo.FromPtr(pod.Spec.TerminationGracePeriodSeconds), 1)
		return g.Client.Delete(ctx, pod.DeepCopy(), client.GracePeriodSeconds(grace), client.Preconditions{UID: &pod.UID})
	})
}

// forceDelete removes the pods of an instance that is gone, and returns those that the API server will not let go.
func (g *Gate) forceDelete(ctx context.Context, pods []*corev1.Pod, terminatingAt time.Time) []machine.Blocker {
	// Failing this, the out-of-service taint has Kubernetes do it, up to a minute later.
	kube.Each(pods, func(pod *corev1.Pod) error { return kube.MarkLost(ctx, g.Client, pod) })
	pods = lo.Filter(pods, func(pod *corev1.Pod, _ int) bool {
		forced := lo.FromPtrOr(pod.DeletionGracePeriodSeconds, 1) == 0
		// A DaemonSet may put its pod back as fast as it is deleted.
		putBack := !machine.IsWorkload(pod) && !pod.CreationTimestamp.Time.Before(terminatingAt)
		return !forced && !putBack
	})
	return lo.FilterMap(kube.Each(pods, func(pod *corev1.Pod) error {
		return g.Client.Delete(ctx, pod.DeepCopy(), client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
	}), func(err error, i int) (machine.Blocker, bool) {
		if err == nil || kube.Raced(err) {
			return machine.Blocker{}, false
		}
		return machine.Blocker{Name: machine.PodName(pods[i]), Denied: text.Error(err)}, true
	})
}
