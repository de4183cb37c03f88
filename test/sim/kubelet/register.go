package kubelet

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// register creates the Node. Like a real kubelet, it takes over one that has its name already, even an earlier
// instance's, whose provider id then stays.
func (k *kubelet) register(ctx context.Context, v view) error {
	v.registering = true
	nodes, want := k.fleet.kube.CoreV1().Nodes(), k.newNode(k.Instance.NodeName, v)
	k.driverNode, k.startupTaints = "", nil
	_, err := nodes.Create(ctx, want, metav1.CreateOptions{})
	if err == nil {
		k.note("registered")
	}
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	node, err := nodes.Get(ctx, want.Name, metav1.GetOptions{})
	if err != nil || node.Spec.ProviderID == want.Spec.ProviderID {
		return err
	}
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelInstanceTypeStable} {
		if value, ok := want.Labels[key]; ok {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
		}
	}
	if _, err = nodes.Update(ctx, node, metav1.UpdateOptions{}); err == nil {
		k.note("took over the Node of " + node.Spec.ProviderID)
	}
	return err
}

// registerDriver creates the CSINode, in place of any that an earlier Node or instance of this name left.
func (k *kubelet) registerDriver(ctx context.Context, node *corev1.Node) error {
	if k.driverNode == node.UID {
		return nil
	}
	api := k.fleet.kube.StorageV1().CSINodes()
	have, err := api.Create(ctx, &storagev1.CSINode{
		ObjectMeta: ownedBy(node),
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
			{Name: Driver, NodeID: k.Instance.ID, TopologyKeys: []string{corev1.LabelTopologyZone}},
		}},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		have, err = api.Get(ctx, node.Name, metav1.GetOptions{})
	}
	if err != nil {
		return err
	}
	if len(have.OwnerReferences) == 0 || have.OwnerReferences[0].UID != node.UID || have.Spec.Drivers[0].NodeID != k.Instance.ID {
		return errors.Join(errors.New("the CSINode is stale"), api.Delete(ctx, node.Name, metav1.DeleteOptions{}))
	}
	k.driverNode = node.UID
	return nil
}
