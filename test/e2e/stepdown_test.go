package e2e_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

// stockRepairs turns on stock's legacy controller. Its newer method believes no fault older than its node, so it would
// need half an hour.
var stockRepairs = []string{"FEATURE_GATES=NodeRepair=true", "LEGACY_NODE_REPAIR=true"}

// dropBlock edits a pool as a program does that knows only Karpenter's Go type.
func dropBlock(name, manager string) {
	GinkgoHelper()
	Eventually(func() error {
		pool := poolNamed(name)
		do(cluster.Client.Get(ctx, client.ObjectKeyFromObject(pool), pool))
		pool.Spec.Weight = new(int32(7))
		return cluster.Client.Update(ctx, pool, client.FieldOwner(manager))
	}).Should(Succeed())
}

var _ = Describe("No step down:", func() {
	It("stock repairs a DryRun pool", func() {
		start(stockRepairs...)
		h := web(sim.Pool{Repair: quick(mode(v1alpha1.ModeDryRun))}, 1)[0]
		longSick(h)
		expectGone(h)
	})

	It("a pause holds stock's repair in a pool whose block an Update has dropped, until it is lifted", func() {
		start(stockRepairs...)
		sick := web(sim.Pool{Repair: quick(mode(v1alpha1.ModeDisabled))}, 1)[0]
		impaired := web(sim.Pool{Name: "plain"}, 1)[0]
		must(kubectlRepair("pause", "--reason", "network work"))
		dropBlock(sim.Default, "weigher")
		Eventually(repairReason).Should(BeEmpty())
		longSick(sick)
		failChecks(impaired)
		do(controller.Restart(ctx)) // stock looks at the checks at the start, and then once a minute
		expectKept(sick, impaired)

		must(kubectlRepair("resume"))
		expectGone(sick)
	})
})
