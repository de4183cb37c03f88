package e2e_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

// removeByForce takes an object out of the API without its finalizers' consent.
func removeByForce(object client.Object) {
	GinkgoHelper()
	controller.Kill() // it would put the finalizer back, or act on the deletion
	do(cluster.Edit(ctx, object, func() { object.SetFinalizers(nil) }))
	do(client.IgnoreNotFound(cluster.Client.Delete(ctx, object)))
	do(controller.Start(ctx))
}

var _ = Describe("A machine with too few objects, or too many", func() {
	BeforeEach(func() { start() })

	It("is dead after the toleration when its Node was removed by force", func() {
		h := web(sim.Pool{Repair: quick(func(r *v1alpha1.Repair) { r.Policies[0].Toleration = "15s" })}, 1)[0]
		h.Machine.Hang()
		removeByForce(h.Node)
		noticed := expectEvent(h.NodeClaim, v1alpha1.EventUnhealthy, "the Node object no longer exists")
		expectGone(h)
		Expect(instanceOf(h).ShuttingDownAt).To(BeTemporally(">", noticed.Add(10*time.Second)))
		expectMoved("web", 1, h)
		Expect(launched()).To(Equal(2))
	})

	It("is fenced before its pod is released when its NodeClaim was removed by force", func() {
		h := database(sim.Pool{Repair: quick()})
		h.Machine.Hang()
		removeByForce(h.NodeClaim)
		expectEvent(h.Node, v1alpha1.EventFenced)
		expectMoved("db", 1, h)
		expectGone(h)
	})

	It("is kept while either of its two Nodes has a live kubelet", func() {
		must(cluster.AddSystemNode(ctx))
		h := web(sim.Pool{Repair: quick()}, 1)[0]
		do(h.Machine.RegisterTwin("twin"))
		must(cluster.WaitForCondition(ctx, "twin", corev1.NodeReady, corev1.ConditionUnknown))
		expectKept(h)
		Expect(said(h.NodeClaim, v1alpha1.EventUnhealthy)).To(BeEmpty())
		kill(h)
		expectGone(h)
	})
})
