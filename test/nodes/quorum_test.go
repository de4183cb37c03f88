//go:build linux

package nodes_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/nodes/machine"
)

// longestElection allows for several rounds of 1 to 2 s, and for a write that was sent to a machine as it ended.
const longestElection = 10 * time.Second

// These are the longest specs, so they start first.
var _ = DescribeTable("Three etcd members keep their quorum while two of their nodes are replaced", SpecPriority(1),
	func(fault func(*machine.Machine) error, ready corev1.ConditionStatus) {
		start(tolerating(ready, "2s"))
		members := createQuorum()
		hosts := members.hosts()
		writer := startWriter(members)

		// The leader's is one of them, so there has to be an election.
		leader := members.leader()
		faulty := []*machine.Machine{hosts[leader], hosts[(leader+1)%len(hosts)]}
		for _, m := range faulty {
			do(fault(m))
		}
		for _, m := range faulty {
			expectEnded(m, v1alpha1.ReasonUnhealthy, "Ready is "+string(ready))
		}
		Expect(members.hosts()).To(ContainElement(BeIdenticalTo(hosts[(leader+2)%len(hosts)])), "the healthy node was replaced")

		seen := writer.stop()
		AddReportEntry("writes", seen.String())
		Expect(seen.fewestUp).To(BeNumerically(">=", 2), "the quorum was lost")
		Expect(seen.longestGap).To(BeNumerically("<", longestElection), "writes failed for longer than an election")
		Expect(seen.acknowledged).NotTo(BeEmpty())
		for _, m := range members {
			Eventually(m.lacks).WithArguments(seen.acknowledged).Should(BeEmpty(), "%s lost acknowledged writes", m.name)
		}
	},
	Entry("when their container runtimes stop", (*machine.Machine).StopRuntime, corev1.ConditionFalse),
	Entry("when they are cut off from the apiserver alone", (*machine.Machine).CutOffFromAPI, corev1.ConditionUnknown),
)
