package e2e_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

var _ = DescribeTable("Nodes that serve their pods and never initialize are launched for more such pods, and for nothing else",
	func(replicas *int64) {
		start(staticGate)
		cluster.Fleet.SetBoot(kubelet.Always(kubelet.Boot{KeepsStartupTaints: true}))
		do(cluster.CreatePool(ctx, sim.Pool{Replicas: replicas, Repair: quick(initializesWithin("10s"), backsOff("1h")), StartupTaints: startupTaint}))
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "web", Replicas: 3, OnePerNode: true, Customize: func(t *corev1.PodTemplateSpec) {
			t.Spec.Tolerations = []corev1.Toleration{{Key: startupTaint[0].Key, Operator: corev1.TolerationOpExists}}
		}}))
		serving := func() ([]corev1.Pod, error) { return cluster.ReadyPods(ctx, "web") }
		Eventually(serving).Should(HaveLen(3))
		first := []sim.Host{launch(1), launch(2), launch(3)}
		expectBackoff(sim.Default, "next attempt at", "InitializationTimeout")
		Eventually(func() ([]karpv1.NodeClaim, error) { return cluster.NodeClaims(ctx) }).Should(HaveLen(3), "the failed replacements go")

		do(cluster.ScaleDeployment(ctx, "web", 8))
		if replicas != nil {
			do(cluster.EditPool(ctx, sim.Default, func(p *karpv1.NodePool) { p.Spec.Replicas = new(int64(8)) }))
		}
		Eventually(serving).Should(HaveLen(8))

		By("launching neither a replacement, nor for a pod that the taint keeps off")
		before := launched()
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "picky"}))
		Consistently(launched).WithTimeout(15 * time.Second).Should(Equal(before))
		Expect(alive(first...)).To(Equal(3))
	},
	Entry("in a dynamic pool", nil),
	Entry("in a static pool", new(int64(3))),
)
