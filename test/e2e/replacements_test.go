package e2e_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// noStorm keeps a spec with several faulty nodes out of the storm rules.
func noStorm(r *v1alpha1.Repair) { r.StormThreshold = count(10) }

var _ = Describe("An unfit replacement", func() {
	BeforeEach(func() { start() })

	DescribeTable("that sticks in a pool that does not repair is removed and counted", SpecPriority(1),
		func(block *v1alpha1.Repair) {
			h := web(sim.Pool{Repair: quick(registersWithin("6s"), backsOff("1h"))}, 1)[0]
			do(cluster.CreatePool(ctx, sim.Pool{Name: "other", Repair: block, Customize: func(p *karpv1.NodePool) { p.Spec.Weight = new(int32(50)) }}))
			Eventually(poolCondition("other", "Ready")).Should(HaveField("Status", BeEquivalentTo("True")))
			inOther := func(i ec2.Instance) bool { return i.Tags[ec2.NodePoolTag] == "other" }
			cluster.Fleet.SetBoot(func(i ec2.Instance) kubelet.Boot { return kubelet.Boot{NeverJoins: inOther(i)} })
			sicken(h)
			expectGone(launch(2))
			expectGone(launch(3))
			expectBackoff(sim.Default, "2 launches in NodePool other failed in a row", "next attempt at")
			expectPrinted("status", "in NodePool other failed in a row, next attempt at")
			By("launching the next one where it works")
			expectMoved("web", 1, h)
			Expect(lo.CountBy(cluster.EC2.Instances(), inOther)).To(Equal(2))
		},
		Entry("in DryRun", quick(mode(v1alpha1.ModeDryRun))),
		Entry("with no block", nil),
	)

	It("whose fault is tolerated for 24 h does not hold up a dead node, and is not waited for beyond probation", func() {
		const noisy corev1.NodeConditionType = "FanReady"
		tolerant := func(r *v1alpha1.Repair) {
			r.Policies = append(r.Policies, v1alpha1.Policy{ConditionType: noisy, ConditionStatus: corev1.ConditionFalse, Toleration: "24h"})
		}
		hosts := web(sim.Pool{Name: "busy", Budgets: budget("1"), Repair: quick(tolerant, noStorm, probationOf("1h"))}, 2)
		sick, dead := hosts[0], hosts[1]
		alone := web(sim.Pool{Name: "idle", Repair: quick(tolerant, noStorm)}, 1)[0]
		cluster.Fleet.SetBoot(func(i ec2.Instance) kubelet.Boot {
			return lo.Ternary(i.Ordinal <= 5, kubelet.Boot{Conditions: []kubelet.Condition{{Type: noisy, Status: corev1.ConditionFalse}}}, kubelet.Boot{})
		})
		sicken(alone)
		unfit := launch(4)
		sicken(sick)
		launch(5)
		kill(dead)
		expectGone(dead)
		Expect(said(sick.NodeClaim, v1alpha1.EventCalledOff)).To(BeEmpty())
		Expect(claimOf(sick).Annotations).To(HaveKey(v1alpha1.RepairAnnotationKey), "the repair that holds the one slot")
		expectEvent(alone.NodeClaim, v1alpha1.EventCalledOff, "its replacement "+unfit.NodeClaim.Name)
		expectGone(unfit)
	})
})
