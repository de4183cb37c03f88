package e2e_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

var _ = Describe("As a drop-in", func() {
	It("provisions on the stock CRDs and RBAC, and logs once what is missing", func() {
		ownCluster(sim.Options{StockOnly: true})
		start()
		web(sim.Pool{}, 1)
		Consistently(func() []sim.LogLine {
			return lo.Filter(must(controller.Logs()), func(l sim.LogLine, _ int) bool { return l.Level == "ERROR" && l.Controller == "repair.schema" })
		}).Should(ConsistOf(HaveField("Error", ContainSubstring("has no spec.disruption.repair"))))

		do(cluster.InstallRepair(ctx))
		Eventually(func() error { return cluster.SetRepair(ctx, sim.Default, quick()) }).Should(Succeed())
		h := hostsOf("web", 1)[0]
		sicken(h)
		expectGone(h)
	})

	It("refuses a variable that it cannot read, by name", func() {
		_, err := cluster.StartController(ctx, sim.ControllerOptions{Env: []string{"REPAIR_ALL_NODEPOOLS=yes please"}})
		Expect(err).To(HaveOccurred())
		Expect(must(cluster.Controllers()[0].Logs())).To(ContainElement(HaveField("Raw", ContainSubstring("REPAIR_ALL_NODEPOOLS: cannot read"))))
		do(cluster.Reset(ctx))
	})
})
