//go:build linux

package nodes_test

import (
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/nodes/machine"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

// holds reports whether the API still gives the machine both the database's pod and its volume.
func holds(m *machine.Machine) bool {
	GinkgoHelper()
	var attachments storagev1.VolumeAttachmentList
	do(cluster.Client.List(ctx, &attachments))
	node := m.Instance.NodeName
	return slices.ContainsFunc(must(cluster.Pods(ctx, "db")), func(p corev1.Pod) bool { return p.Spec.NodeName == node }) &&
		slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName == node && a.DeletionTimestamp == nil })
}

// releasedWhileRunning waits until the pod or its volume is taken from the machine. It catches an early release even
// where the next pod is too slow to start for the file to show it.
func releasedWhileRunning(m *machine.Machine) bool {
	GinkgoHelper()
	Eventually(holds).WithArguments(m).Should(BeFalse())
	return m.Running()
}

var _ = Describe("A database on a silent node", func() {
	var db database
	var old *machine.Machine

	BeforeEach(func() {
		start(tolerating(corev1.ConditionUnknown, "2s"))
		db = createDatabase()
		do(cluster.CreatePDB(ctx, "db", 0))
		old = db.host()
	})

	DescribeTable("moves, and never has two writers", func(fault func(*machine.Machine) error) {
		// Time enough for a pod that was released too soon to start elsewhere.
		cluster.EC2.SetTiming(ec2.Timing{Shutdown: 25 * time.Second})
		do(fault(old))
		Eventually(func() ec2.State { return cluster.EC2.Instance(old.Instance.ID).State }).Should(Equal(ec2.ShuttingDown))
		db.expectWrite(old)

		early := releasedWhileRunning(old)
		next := db.host(old)
		expectEnded(old, v1alpha1.ReasonUnhealthy, "Ready is Unknown")
		Expect(db.turns()).To(Equal([]string{old.Instance.NodeName, next.Instance.NodeName}), "the file shows a second writer")
		Expect(early).To(BeFalse(), "the pod or its volume was released while the machine ran")
	},
		Entry("when its kubelet freezes", (*machine.Machine).FreezeKubelet),
		Entry("when its network is cut", (*machine.Machine).Disconnect),
	)

	It("has two writers if the cloud lies that the machine has ended, so those checks can fail", func() {
		old.OutliveInstance()
		do(old.Disconnect())
		Expect(releasedWhileRunning(old)).To(BeTrue())
		next := db.host(old)
		db.expectWrite(old)
		Expect(db.turns()[:3]).To(Equal([]string{old.Instance.NodeName, next.Instance.NodeName, old.Instance.NodeName}))
	})
})
