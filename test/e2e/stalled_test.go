package e2e_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

var _ = Describe("A machine that the cloud will not end", func() {
	oneAtATime := sim.Pool{Budgets: budget("1"), Repair: quick(func(r *v1alpha1.Repair) { r.StormThreshold = count(10) })}

	DescribeTable("gives its budget slot to the next, and says why it stays",
		func(fault func(...sim.Host)) {
			start()
			hosts := web(oneAtATime, 2)
			do(cluster.EC2.Protect(hosts[0].Machine.Instance.ID, true))
			fault(hosts[0])
			expectNamed(hosts[0], v1alpha1.EventBlocked, "until the cloud terminates the instance", "OperationNotPermitted")
			kill(hosts[1])
			expectGone(hosts[1])
			expectMoved("web", 2, hosts...)
			Expect(alive(hosts[0])).To(Equal(1))
		},
		Entry("when it is dead", kill),
		Entry("when it is sick and drained", sicken),
	)

	It("takes no slot while its zone is shifted, and is repaired afterwards", func() {
		start("ENABLE_ZONAL_SHIFT=true")
		hosts := web(oneAtATime, 3)
		shifted, other := hosts[0], hosts[1]
		Expect(shifted.Machine.Instance.Zone).NotTo(Equal(other.Machine.Instance.Zone))
		undo := cluster.EC2.ShiftZone(shifted.Machine.Instance.Zone)
		do(controller.Restart(ctx)) // which reads the shifts at once
		kill(shifted)
		expectNamed(shifted, v1alpha1.EventBlocked, "is under a zonal shift")
		kill(other)
		expectGone(other)
		expectUntouched(shifted)
		undo()
		expectGone(shifted)
	})
})
