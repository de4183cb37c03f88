package cluster

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

func TestKnowsEveryKindWithoutAsking(t *testing.T) {
	g := NewWithT(t)
	c, err := Connect(&rest.Config{Host: "http://127.0.0.1:0"})
	g.Expect(err).NotTo(HaveOccurred())
	for object, namespaced := range map[client.Object]bool{
		&policyv1.PodDisruptionBudget{}: true, &appsv1.StatefulSet{}: true, &corev1.Pod{}: true,
		&corev1.Node{}: false, &v1.NodeClaim{}: false, &v1alpha1.RepairPause{}: false,
	} {
		g.Expect(c.IsObjectNamespaced(object)).To(Equal(namespaced), "%T", object)
	}
}
