package kubelet

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

// newNode is the Node as a kubelet registers it. Karpenter copies the NodeClaim's labels and taints onto it, and the
// unregistered taint keeps pods off until then.
func (m *Machine) newNode(name string, v view) *corev1.Node {
	i := m.Instance
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name,
			Labels: map[string]string{
				corev1.LabelHostname:       name,
				corev1.LabelOSStable:       "linux",
				corev1.LabelArchStable:     "amd64",
				corev1.LabelTopologyRegion: ec2.Region,
				corev1.LabelTopologyZone:   i.Zone,
			},
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Spec: corev1.NodeSpec{ProviderID: i.ProviderID()},
	}
	if pool, ok := i.Tags[ec2.NodePoolTag]; ok {
		node.Labels[karpv1.NodePoolLabelKey] = pool
		node.Spec.Taints = []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}
	} else {
		node.Spec.Taints = []corev1.Taint{{Key: "CriticalAddonsOnly", Effect: corev1.TaintEffectNoSchedule}}
	}
	if !v.NeverPosts {
		node.Labels[corev1.LabelInstanceTypeStable] = i.Type.Name
		m.fillStatus(&node.Status, v)
	}
	return node
}

// RegisterTwin creates a second Node for this instance, as a kubelet that ran briefly under another hostname would.
// Nothing posts to it again, and the first Node stays alive. It waits for the next second, which is what creation
// times count in, so that the twin is the newer.
func (m *Machine) RegisterTwin(name string) error {
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	ctx, cancel := context.WithTimeout(context.Background(), syncTimeout)
	defer cancel()
	if _, err := m.fleet.kube.CoreV1().Nodes().Create(ctx, m.newNode(name, view{}), metav1.CreateOptions{}); err != nil {
		return err
	}
	m.note("registered again as " + name)
	return nil
}

func (k *kubelet) register(ctx context.Context, v view) error {
	_, err := k.fleet.kube.CoreV1().Nodes().Create(ctx, k.newNode(k.Instance.NodeName, v), metav1.CreateOptions{})
	if err == nil {
		k.note("registered")
		k.hasCSINode = false
	}
	return client.IgnoreAlreadyExists(err)
}

func (k *kubelet) registerDriver(ctx context.Context, node *corev1.Node) error {
	if k.hasCSINode {
		return nil
	}
	_, err := k.fleet.kube.StorageV1().CSINodes().Create(ctx, &storagev1.CSINode{
		ObjectMeta: ownedBy(node),
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
			{Name: Driver, NodeID: k.Instance.ID, TopologyKeys: []string{corev1.LabelTopologyZone}},
		}},
	}, metav1.CreateOptions{})
	err = client.IgnoreAlreadyExists(err)
	k.hasCSINode = err == nil
	return err
}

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
