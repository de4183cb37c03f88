package e2e_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

func expectReady(status corev1.ConditionStatus, hosts ...sim.Host) {
	GinkgoHelper()
	for _, h := range hosts {
		must(cluster.WaitForCondition(ctx, h.Node.Name, corev1.NodeReady, status))
	}
}

func probationOf(d v1alpha1.Duration) func(*v1alpha1.Repair) {
	return func(r *v1alpha1.Repair) { r.Probation = d }
}

func toleratesSilence(d v1alpha1.Duration) func(*v1alpha1.Repair) {
	return func(r *v1alpha1.Repair) { r.Policies[0].Toleration = d }
}

var _ = Describe("Shared evidence:", func() {
	BeforeEach(func() { start() })

	It("three partitions of the whole cluster are no flapping, and cost no node", SpecPriority(1), func() {
		hosts := web(sim.Pool{Budgets: budget("100%"), Repair: quick(toleratesSilence("1h"), func(r *v1alpha1.Repair) {
			r.Flapping = &v1alpha1.Flapping{Transitions: new(int32(6))}
		})}, 3)
		silent := repairMetric("unhealthy_nodes", "kind", "dead")
		for range 3 {
			cluster.Fleet.Partition()
			Eventually(silent).Should(BeEquivalentTo(3))
			cluster.Fleet.Heal()
			Eventually(silent).Should(BeZero())
		}
		expectKept(hosts...)
		Expect(launched()).To(Equal(3))
		for _, h := range hosts {
			Expect(said(h.NodeClaim, v1alpha1.EventUnhealthy)).NotTo(ContainElement(ContainSubstring("flapping")))
		}
	})

	It("the last node of a partition that the controller missed gets the wait that follows a storm", SpecPriority(1), func() {
		hosts := web(sim.Pool{Repair: quick(probationOf("30s"))}, 3)
		back, last := hosts[:2], hosts[2]
		controller.Kill()
		cluster.Fleet.Partition()
		expectReady(corev1.ConditionUnknown, hosts...)
		returned := time.Now()
		kill(last)
		cluster.Fleet.Heal()
		expectReady(corev1.ConditionTrue, back...)
		do(controller.Start(ctx))
		expectGone(last)
		Expect(instanceOf(last).ShuttingDownAt).To(BeTemporally(">", returned.Add(29*time.Second)))
		expectEvent(last.NodeClaim, v1alpha1.EventBlocked, "coming back by themselves, until none has for 30s")
		Expect(alive(back...)).To(Equal(2))
	})

	It("nodes that are cut off one by one become a storm after two, when no new one joins", SpecPriority(1), func() {
		hosts := web(sim.Pool{Budgets: budget("100%"), Repair: quick(rateLimitOf(6))}, 6)
		cluster.Fleet.SetBoot(kubelet.Always(kubelet.Boot{NeverJoins: true}))
		for _, h := range hosts[:2] {
			kill(h)
			expectGone(h)
		}
		kill(hosts[2])
		expectEvent(hosts[2].NodeClaim, v1alpha1.EventStarted)
		expectKept(hosts[2])
		Expect(said(hosts[2].NodeClaim, v1alpha1.EventStarted)).To(HaveEach(ContainSubstring("a new node must first prove healthy")))
		kill(hosts[3:]...)
		const debt = "counting 2 repairs of this pool with no healthy replacement yet"
		expectEvent(poolNamed(sim.Default), v1alpha1.EventStorm, debt)
		expectPrinted("status", debt)
		Eventually(repairMetric("unproven_repairs")).Should(BeEquivalentTo(2))
		for _, h := range hosts[3:] {
			expectNamed(h, v1alpha1.EventBlocked, "until a replacement ahead of this one has proved healthy")
		}
		Expect(alive(hosts...)).To(Equal(4))
	})

	It("one pool's replacement that sticks for ever does not hold another pool's dead node", func() {
		stuck := web(sim.Pool{Name: "a", Repair: quick(patient, initializesWithin("Never"))}, 1)[0]
		other := web(sim.Pool{Name: "b", Repair: quick(toleratesSilence("24s"), probationOf("30s"))}, 1)[0]
		cluster.Fleet.SetBoot(func(i ec2.Instance) kubelet.Boot { return kubelet.Boot{NeverReady: i.Tags[ec2.NodePoolTag] == "a"} })
		kill(stuck, other)
		expectStorm("b", "2 of 2 in the cluster")
		Expect(instanceOf(launch(3)).Tags).To(HaveKeyWithValue(ec2.NodePoolTag, "a"))
		expectEvent(other.NodeClaim, v1alpha1.EventBlocked, "take turns")
		expectGone(other)
		expectMoved("webb", 1, other)
		Expect(alive(launch(3))).To(Equal(1), "the replacement that sticks")
	})

	It("a kubelet whose clock is 8 h ahead does not hold another pool's dead nodes", func() {
		skewed := web(sim.Pool{Name: "a", Repair: quick(toleratesSilence("1h"))}, 1)[0]
		dead := web(sim.Pool{Name: "b", Repair: quick(patient)}, 2)
		skewed.Machine.SetClock(8 * time.Hour)
		kill(skewed, dead[0], dead[1])
		expectStorm("b", "3 of 3 in the cluster")
		skewed.Machine.Recover()
		Expect(must(cluster.WaitForCondition(ctx, skewed.Node.Name, corev1.NodeReady, corev1.ConditionTrue)).LastTransitionTime.Time).
			To(BeTemporally(">", time.Now().Add(7*time.Hour)))
		expectGone(dead...)
		expectMoved("webb", 2, dead...)
		Expect(alive(skewed)).To(Equal(1))
	})
})
