package e2e_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

var _ = Describe("A leader that is told to stop", func() {
	It("gives up its Lease in the middle of a repair, which the next one finishes", func() {
		elected := sim.ControllerOptions{LeaderElection: true}
		controller = must(cluster.StartController(ctx, elected))
		h := web(sim.Pool{Repair: quick()}, 1)[0]
		replacement := awaitingReplacement(h)
		controller.Stop()
		Expect(cluster.Kubectl(ctx, "get", "lease", "-n", sim.SystemNamespace, "karpenter-leader-election", "-o=jsonpath={.spec.holderIdentity}")).To(BeEmpty())
		controller = must(cluster.StartController(ctx, elected))
		replacement.Machine.FinishBoot()
		expectGone(h)
		Expect(launched()).To(Equal(2))
	})
})
