package e2e_test

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

var _ = Describe("A silent node whose instance EC2 cannot find", func() {
	// missingFor has the controller come back to a fence whose doubt began that long ago.
	missingFor := func(h sim.Host, d time.Duration) (since time.Time) {
		GinkgoHelper()
		controller.Kill()
		since = time.Now().UTC().Add(-d)
		do(cluster.Annotate(ctx, h.Node, v1alpha1.FenceAnnotationKey, fmt.Sprintf(`{"missingSince":%q}`, since.Format(time.RFC3339))))
		do(controller.Start(ctx))
		return since
	}

	DescribeTable("keeps its pod while EC2 would still list it as terminated",
		func(end func(sim.Host)) {
			start()
			h := database(sim.Pool{Repair: quick()})
			do(cluster.EC2.FalseNotFound(h.Machine.Instance.ID, ec2.UntilCleared))
			kill(h)
			expectEvent(h.NodeClaim, v1alpha1.EventWaiting, "cannot find the instance")
			until := missingFor(h, 50*time.Minute).Add(time.Hour)
			Eventually(func() string { return claimOf(h).Annotations[v1alpha1.WaitingAnnotationKey] }).
				Should(ContainSubstring(until.Format(time.RFC3339)))
			Consistently(nodeOf).WithArguments(h).WithTimeout(3 * time.Second).
				ShouldNot(HaveField("Spec.Taints", ContainElement(HaveField("Key", corev1.TaintNodeOutOfService))))

			do(cluster.EC2.Terminate(h.Machine.Instance.ID))
			Eventually(instanceOf).WithArguments(h).Should(HaveField("State", ec2.Terminated))
			end(h)
			expectMoved("db", 1, h)
			expectGone(h)
		},
		Entry("and lets it go after an hour, across restarts", func(h sim.Host) { missingFor(h, time.Hour) }),
		Entry("or until a person says that it is out of service", func(h sim.Host) {
			must(cluster.Kubectl(ctx, "taint", "node", h.Node.Name, corev1.TaintNodeOutOfService+"=nodeshutdown:NoExecute"))
		}),
	)
})
