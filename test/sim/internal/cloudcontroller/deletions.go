package cloudcontroller

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// byUID deletes only the Node that the controller has just asked the cloud about. The real one deletes by name, from its
// cache. On EC2 a boot lies between a name's two Nodes, but here that takes a second, which a busy machine can lag by.
type byUID struct {
	kubernetes.Interface
	examined *types.UID
}

func (c byUID) CoreV1() corev1client.CoreV1Interface {
	return coreByUID{c.Interface.CoreV1(), c.examined}
}

type coreByUID struct {
	corev1client.CoreV1Interface
	examined *types.UID
}

func (c coreByUID) Nodes() corev1client.NodeInterface {
	return nodesByUID{c.CoreV1Interface.Nodes(), c.examined}
}

type nodesByUID struct {
	corev1client.NodeInterface
	examined *types.UID
}

func (c nodesByUID) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	options.Preconditions = &metav1.Preconditions{UID: c.examined}
	return c.NodeInterface.Delete(ctx, name, options)
}
