package e2e_test

import (
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

var _ = Describe("Within EC2's limits, fencing", func() {
	BeforeEach(func() { start() })

	// unblocked is a pool that repairs all of its nodes at once.
	unblocked := func() sim.Pool {
		block := quick(rateLimitOf(50), func(r *v1alpha1.Repair) { r.StormThreshold = new(intstr.FromString("100%")) })
		return sim.Pool{Repair: block, Budgets: budget("100%")}
	}
	terminations := func(h sim.Host) []ec2.Call {
		return lo.Filter(cluster.EC2.Calls("TerminateInstances"), func(c ec2.Call, _ int) bool {
			return slices.Contains(c.InstanceIDs, h.Machine.Instance.ID)
		})
	}

	It("ends a Xen instance, which cannot skip its shutdown", func() {
		cluster.EC2.SetTiming(ec2.Timing{HungShutdown: time.Hour, ForceTimeout: 3 * time.Second})
		h := database(sim.Pool{Repair: quick(), InstanceTypes: []string{ec2.Xen}})
		h.Machine.Hang()
		Eventually(terminations).WithArguments(h).ShouldNot(BeEmpty())
		Expect(terminations(h)[0]).To(And(HaveField("SkipOSShutdown", false), HaveField("Force", true)))
		expectMoved("db", 1, h)
		expectGone(h)
		Expect(terminations(h)).To(HaveEach(HaveField("Error", "")))
	})

	It("forces a shutdown that hangs, across a crash", func() {
		h := database(sim.Pool{Repair: quick()})
		cluster.EC2.SetTiming(ec2.Timing{Shutdown: 15 * time.Second}) // long enough to be seen in `status`
		do(cluster.EC2.HangShutdown(h.Machine.Instance.ID))
		kill(h)
		Eventually(func() ec2.State { return instanceOf(h).State }).Should(Equal(ec2.ShuttingDown))
		Expect(instanceOf(h).Forced).To(BeFalse())
		do(controller.Restart(ctx))
		Eventually(func() bool { return instanceOf(h).Forced }).Should(BeTrue())
		expectNamed(h, v1alpha1.EventWaiting, "forced")
		expectMoved("db", 1, h)
		expectGone(h)
	})

	It("forces the hung shutdown of a machine that never joined", func() {
		cluster.Fleet.SetBoot(func(i ec2.Instance) kubelet.Boot { return kubelet.Boot{NeverJoins: i.Ordinal == 1} })
		do(cluster.CreatePool(ctx, sim.Pool{Repair: quick(registersWithin("8s"))}))
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "web"}))
		h := launch(1)
		do(cluster.EC2.HangShutdown(h.Machine.Instance.ID))
		expectGone(h)
		Expect(instanceOf(h).Forced).To(BeTrue())
	})

	// The silence is tolerated for as long as by default, so only the shutdown's own bound can end these.
	DescribeTable("forces the hung shutdown of a machine that was drained", func(end, meanwhile func(sim.Host)) {
		h := web(sim.Pool{Repair: quick(func(r *v1alpha1.Repair) { r.Policies[0].Toleration = "5m" })}, 1)[0]
		do(cluster.EC2.HangShutdown(h.Machine.Instance.ID))
		end(h)
		Eventually(func() ec2.State { return instanceOf(h).State }).Should(Equal(ec2.ShuttingDown))
		Expect(instanceOf(h).Forced).To(BeFalse())
		meanwhile(h)
		expectGone(h)
		Expect(instanceOf(h).Forced).To(BeTrue())
	},
		Entry("for a repair", func(h sim.Host) { sicken(h) }, func(sim.Host) {}),
		Entry("by stock, and has lost its Node",
			func(h sim.Host) { do(cluster.Client.Delete(ctx, h.NodeClaim)) }, func(h sim.Host) { removeByForce(h.Node) }),
	)

	// Alone, as fifty nodes booting at once starve the other specs' clusters, and are starved by them.
	It("ends fifty nodes that die at once, and gets no call throttled", Serial, func() {
		hosts := web(unblocked(), 50)
		cluster.EC2.SetTiming(ec2.Timing{Shutdown: 5 * time.Second})
		kill(hosts...)
		expectGone(hosts...)
		expectMoved("web", 50, hosts...)
		Expect(lo.Map(hosts, func(h sim.Host, _ int) ec2.Instance { return instanceOf(h) })).To(HaveEach(HaveField("SkippedOSShutdown", true)))
		calls := cluster.EC2.Calls()
		AddReportEntry("EC2 calls", lo.CountValuesBy(calls, func(c ec2.Call) string { return c.Action + " " + c.Error }))
		Expect(lo.Filter(calls, func(c ec2.Call, _ int) bool { return c.Error == ec2.Throttled })).To(BeEmpty())
	})
})
