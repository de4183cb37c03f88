package e2e_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// awaitingReplacement sickens a node whose replacement then does not come up by itself.
func awaitingReplacement(h sim.Host) sim.Host {
	GinkgoHelper()
	next := len(cluster.Fleet.Machines()) + 1
	cluster.Fleet.SetBoot(kubelet.Always(kubelet.Boot{NeverReady: true}))
	sicken(h)
	replacement := launch(next)
	cluster.Fleet.SetBoot(nil)
	expectEvent(h.NodeClaim, v1alpha1.EventWaiting, replacement.NodeClaim.Name)
	Expect(nodeOf(h).Spec.Taints).To(ContainElement(HaveField("Key", karpv1.DisruptedTaintKey)))
	return replacement
}

func expectBudgetFree() {
	GinkgoHelper()
	Eventually(func() float64 {
		return must(controller.Metrics(ctx)).Sum("karpenter_nodepools_nodes_consuming_budgets", nil)
	}).Should(BeZero())
}

var _ = Describe("A repair under way", func() {
	DescribeTable("is called off, and its replacement given back",
		func(why string, change func(sim.Host)) {
			start()
			h := web(sim.Pool{Repair: quick()}, 1)[0]
			replacement := awaitingReplacement(h)
			change(h)
			expectEvent(h.NodeClaim, v1alpha1.EventCalledOff, why)
			expectUntouched(h)
			if why == "mode" {
				replacement.Machine.FinishBoot() // a pool that is not Enabled deletes nothing, its spare included
			} else {
				expectGone(replacement)
			}
			expectKept(h)
			Expect(h.Machine.RunningPods()).To(HaveLen(1))
		},
		Entry("when the node recovers", "recovered", func(h sim.Host) { h.Machine.ClearCondition(kernelReady) }),
		Entry("when it is vetoed", doNotRepair, func(h sim.Host) { do(cluster.Annotate(ctx, h.Node, doNotRepair, "true")) }),
		Entry("when its pool is disabled", "mode", func(sim.Host) { do(cluster.SetRepair(ctx, sim.Default, quick(mode(v1alpha1.ModeDisabled)))) }),
	)

	DescribeTable("goes on after a crash with the same replacement",
		func(replicas *int64) {
			start(staticGate)
			h := web(sim.Pool{Repair: quick(), Replicas: replicas}, 1)[0]
			replacement := awaitingReplacement(h)
			do(controller.Restart(ctx))
			expectKept(h, replacement)
			Expect(nodeOf(h).Spec.Taints).To(ContainElement(HaveField("Key", karpv1.DisruptedTaintKey)))
			replacement.Machine.FinishBoot()
			expectGone(h)
			Expect(launched()).To(Equal(2))
		},
		Entry("in a dynamic pool", nil),
		Entry("in a static pool", new(int64(1))),
	)

	It("starts again when its replacement dies", func() {
		start()
		h := web(sim.Pool{Repair: quick()}, 1)[0]
		replacement := awaitingReplacement(h)
		do(cluster.Client.Delete(ctx, replacement.NodeClaim))
		expectEvent(h.NodeClaim, v1alpha1.EventCalledOff, "is gone")
		expectGone(h)
		expectMoved("web", 1, h, replacement)
		Expect(launched()).To(Equal(3))
	})

	It("lets go of a node whose record someone has removed", func() {
		start()
		h := web(sim.Pool{Repair: quick()}, 1)[0]
		awaitingReplacement(h)
		do(cluster.Edit(ctx, h.NodeClaim, func() {
			delete(h.NodeClaim.Annotations, v1alpha1.RepairAnnotationKey)
			h.NodeClaim.Annotations[doNotRepair] = "true"
		}))
		expectUntouched(h)
	})

	It("gives its budget back when its NodeClaim vanishes", func() {
		start()
		hosts := web(sim.Pool{Repair: quick(func(r *v1alpha1.Repair) { r.StormThreshold = count(10) }), Budgets: budget("1")}, 2)
		replacement := awaitingReplacement(hosts[0])
		do(cluster.Client.Delete(ctx, hosts[0].NodeClaim))
		do(cluster.Edit(ctx, hosts[0].NodeClaim, func() { hosts[0].NodeClaim.Finalizers = nil }))
		replacement.Machine.FinishBoot()
		sicken(hosts[1])
		expectGone(hosts...)
		expectBudgetFree()
	})
})

var _ = Describe("A condition that keeps changing", func() {
	// The two nodes flap in different conditions, as a change that both shared would count against neither.
	conditions := []corev1.NodeConditionType{kernelReady, "StorageReady"}
	flap := func(hosts ...sim.Host) {
		for _, status := range []corev1.ConditionStatus{corev1.ConditionFalse, corev1.ConditionTrue} {
			for i, h := range hosts {
				h.Machine.SetCondition(conditions[i], status, "Flapping", "")
			}
			Eventually(func() string { return claimOf(hosts[0]).Annotations[v1alpha1.HistoryAnnotationKey] }).Should(ContainSubstring(string(status)))
			time.Sleep(time.Second) // transition times are whole seconds
		}
	}

	It("is repaired though its toleration never runs out, counting across a crash, unless it is ignored", func() {
		start()
		flapping := func(r *v1alpha1.Repair) {
			r.Policies[1].Toleration, r.Flapping = "1h", &v1alpha1.Flapping{Transitions: new(int32(4))}
		}
		h := web(sim.Pool{Name: "watched", Repair: quick(flapping)}, 1)[0]
		ignored := web(sim.Pool{Name: "ignored", Repair: quick(flapping, func(r *v1alpha1.Repair) {
			r.Policies[1].ConditionType, r.Policies[1].Action = conditions[1], v1alpha1.ActionIgnore
		})}, 1)[0]
		flap(h, ignored)
		expectEvent(h.NodeClaim, v1alpha1.EventRecovered, "KernelReady")
		do(controller.Restart(ctx))
		flap(h, ignored)
		expectEvent(h.NodeClaim, v1alpha1.EventStarted, "KernelReady is flapping: it changed 4 times")
		expectGone(h)
		Expect(said(ignored.NodeClaim, v1alpha1.EventUnhealthy)).To(BeEmpty())
	})
})
