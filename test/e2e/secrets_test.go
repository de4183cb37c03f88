package e2e_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

var _ = Describe("A secret in a machine's words", func() {
	It("reaches no record, event, annotation, log or command", func() {
		const secret = "hunter2"
		masked := And(ContainSubstring("[masked]"), Not(ContainSubstring(secret)))
		stored := func() (string, error) {
			return cluster.Kubectl(ctx, "get", "-A", "-o=yaml", "nodeincidents,nodeterminations,nodeclaims,nodepools,events")
		}
		start()
		h := web(sim.Pool{Repair: quick(), Budgets: budget("0")}, 1)[0]
		do(cluster.EC2.Print(h.Machine.Instance.ID, "[   20.1] login -p "+secret+" via me:"+secret+"@proxy: No space left on device\r\n"))
		// Stock reports a condition's change, but not its first appearance.
		h.Machine.SetCondition(kernelReady, corev1.ConditionTrue, "Well", "")
		must(cluster.WaitForCondition(ctx, h.Node.Name, kernelReady, corev1.ConditionTrue))
		h.Machine.SetCondition(kernelReady, corev1.ConditionFalse, "NoModule", "GET https://me:"+secret+"@host/a?token="+secret+" failed")
		expectEvent(h.NodeClaim, v1alpha1.EventBlocked)
		Expect(stored()).To(masked)
		Expect(kubectlRepair("status", "-o", "json")).To(masked)
		Expect(kubectlRepair("why", h.Node.Name, "-o", "json")).To(masked)

		do(cluster.EditPool(ctx, sim.Default, func(p *karpv1.NodePool) { p.Spec.Disruption.Budgets = budget("1") }))
		expectGone(h)
		Eventually(recordedCause).WithArguments(h.Machine.Instance).Should(HaveField("Excerpts", ContainElement(ContainSubstring("@proxy"))))
		Expect(stored()).To(masked)
		Expect(controller.Logs()).NotTo(ContainElement(HaveField("Raw", ContainSubstring(secret))))
	})
})
