package kubelet

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// hideInstanceType takes off the label that Karpenter copies from the NodeClaim when it registers the Node.
func (k *kubelet) hideInstanceType(ctx context.Context, node *corev1.Node) error {
	if _, ok := node.Labels[corev1.LabelInstanceTypeStable]; !ok {
		return nil
	}
	node = node.DeepCopy()
	delete(node.Labels, corev1.LabelInstanceTypeStable)
	_, err := k.fleet.kube.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	return err
}

// syncNode posts the status if it has changed, and then does the work of the agents that finish a node's start-up.
func (k *kubelet) syncNode(ctx context.Context, cached *corev1.Node, v view, inUse []corev1.UniqueVolumeName) error {
	nodes := k.fleet.kube.CoreV1().Nodes()
	node := cached.DeepCopy()
	k.fillStatus(&node.Status, v)
	node.Status.VolumesInUse = inUse
	if !equality.Semantic.DeepEqual(node.Status, cached.Status) {
		// The controller manager takes a new heartbeat as a sign of life.
		for n := range node.Status.Conditions {
			node.Status.Conditions[n].LastHeartbeatTime = metav1.Now()
		}
		_, err := nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err // The change wakes us for the rest.
	}
	node.Labels[corev1.LabelInstanceTypeStable] = k.Instance.Type.Name
	if !v.KeepsStartupTaints && !v.NeverReady {
		if err := k.dropStartupTaints(ctx, node); err != nil {
			return err
		}
	}
	if len(node.Spec.Taints) == len(cached.Spec.Taints) && len(node.Labels) == len(cached.Labels) {
		return nil
	}
	_, err := nodes.Update(ctx, node, metav1.UpdateOptions{})
	return err
}

func (k *kubelet) dropStartupTaints(ctx context.Context, node *corev1.Node) error {
	if k.startupTaints == nil {
		n := slices.IndexFunc(node.OwnerReferences, func(o metav1.OwnerReference) bool { return o.Kind == "NodeClaim" })
		if n < 0 {
			return nil
		}
		claim := &karpv1.NodeClaim{}
		if err := k.fleet.client.Get(ctx, client.ObjectKey{Name: node.OwnerReferences[n].Name}, claim); client.IgnoreNotFound(err) != nil {
			return err
		}
		k.startupTaints = &claim.Spec.StartupTaints
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return slices.ContainsFunc(*k.startupTaints, func(s corev1.Taint) bool { return s.MatchTaint(&t) })
	})
	return nil
}
