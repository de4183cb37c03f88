package e2e_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

// reserve makes a reservation, and returns the pool changed to use it.
func reserve(pool sim.Pool, machines int, ends time.Time) sim.Pool {
	GinkgoHelper()
	id := cluster.EC2.Reserve(ec2.Reservation{Type: ec2.Small, Zone: ec2.ZoneA, Count: machines, Ends: ends})
	do(cluster.CreateNodeClass(ctx, sim.Default, ec2.ImageA, id))
	pool.CapacityTypes = append(pool.CapacityTypes, karpv1.CapacityTypeReserved)
	return pool
}

// inReservation fills a reservation of one machine with the pool's node.
func inReservation(pool sim.Pool, ends time.Time) sim.Host {
	GinkgoHelper()
	h := web(reserve(pool, 1, ends), 1)[0]
	Expect(instanceOf(h).Reservation).NotTo(BeEmpty())
	return h
}

var _ = Describe("In a full capacity reservation", func() {
	DescribeTable("a sick node is held, unless TerminateFirstRepair is on", func(replicas *int64) {
		start(staticGate)
		h := inReservation(sim.Pool{Repair: quick(), Replicas: replicas}, time.Time{})
		sicken(h)
		expectEvent(h.NodeClaim, v1alpha1.EventBlocked, "TerminateFirstRepair")
		expectKept(h)
		controller.Kill()
		start(terminateFirstGate)
		expectEvent(h.NodeClaim, v1alpha1.EventStarted, "then its replacement", "TerminateFirstRepair")
		expectMoved("web", 1, h)
		Expect(cluster.EC2.Instances()).To(HaveExactElements(HaveField("State", ec2.Terminated), HaveField("Reservation", instanceOf(h).Reservation)))
	},
		Entry("in a dynamic pool", nil),
		Entry("in a static pool", new(int64(1))),
	)

	It("two sick nodes do not count as room for each other", func() {
		start(terminateFirstGate)
		do(cluster.CreatePool(ctx, reserve(sim.Pool{Repair: quick(func(r *v1alpha1.Repair) { r.StormThreshold = count(2) })}, 2, time.Time{})))
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "a", CPU: "500m"}))
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "filler", CPU: "1"}))
		hostsOf("filler", 1)
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "b", CPU: "500m"}))
		hosts := append(hostsOf("a", 1), hostsOf("b", 1)...)
		Expect(hosts[0].Node.Name).NotTo(Equal(hosts[1].Node.Name))
		do(cluster.ScaleDeployment(ctx, "filler", 0))
		Eventually(func() ([]corev1.Pod, error) { return cluster.Pods(ctx, "filler") }).Should(BeEmpty())
		sicken(hosts...)
		expectGone(hosts...)
		expectMoved("a", 1, hosts...)
		expectMoved("b", 1, hosts...)
	})

	It("a sick node gets its replacement first where the pool may buy on demand", func() {
		start(terminateFirstGate)
		h := inReservation(sim.Pool{Repair: quick(), CapacityTypes: []string{karpv1.CapacityTypeOnDemand}}, time.Time{})
		sicken(h)
		expectGone(h)
		expectMoved("web", 1, h)
		Expect(cluster.EC2.Instances()[1].LaunchedAt).To(BeTemporally("<", instanceOf(h).ShuttingDownAt))
	})

	It("a dead node is fenced, and its place is used again", func() {
		start()
		h := inReservation(sim.Pool{Repair: quick()}, time.Time{})
		kill(h)
		expectGone(h)
		expectMoved("web", 1, h)
		Expect(cluster.EC2.Instances()).To(HaveExactElements(HaveField("SkippedOSShutdown", true), HaveField("Reservation", instanceOf(h).Reservation)))
	})

	It("a node whose capacity block is ending goes as ReservationExpired", func() {
		o := watchOutlets()
		start()
		h := inReservation(sim.Pool{}, time.Now().Add(24*time.Hour))
		cluster.EC2.EndReservation(instanceOf(h).Reservation, time.Now().Add(30*time.Minute))
		// The provider looks once a minute, and when it starts.
		controller.Kill()
		start()
		o.expect(h, v1alpha1.ReasonReservationExpired, "capacityreservation.expiration", "capacity reservation")
	})
})
