package upstream

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
)

func TestARecordNamesOnlyTheNodesOwnReplacements(t *testing.T) {
	forPodsOf := func(name string, nodes ...string) *disruption.Replacement {
		pods := lo.Map(nodes, func(node string, _ int) *corev1.Pod { return &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}} })
		return &disruption.Replacement{Name: name, NodeClaim: &scheduling.NodeClaim{Pods: pods}}
	}
	cmd := &disruption.Command{Replacements: []*disruption.Replacement{
		forPodsOf("own", "old"), forPodsOf("shared", "other", "old"), forPodsOf("static"), forPodsOf("another's", "other"), forPodsOf("pending", ""),
	}}
	NewWithT(t).Expect(replacementsOf(&v1.NodeClaim{Status: v1.NodeClaimStatus{NodeName: "old"}}, cmd)).To(ConsistOf("own", "shared", "static"))
}
