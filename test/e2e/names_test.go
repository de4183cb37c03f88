package e2e_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

var _ = Describe("A new machine with an old one's name", func() {
	It("keeps its Node when the old one's is deleted late", func() {
		nodes, old := cluster.Kube.CoreV1().Nodes(), cluster.EC2.LaunchOrphan(sim.Default, sim.Default)
		must(cluster.WaitForCondition(ctx, old.NodeName, corev1.NodeReady, corev1.ConditionTrue))
		// Stock's collector reads the Node, waits for this call, and then deletes the Node.
		cluster.EC2.Inject(ec2.Fault{Action: "TerminateInstances", Delay: 10 * time.Second})
		start("LOG_LEVEL=debug")
		Eventually(func() []ec2.Call { return cluster.EC2.Calls("TerminateInstances") }).Should(ContainElement(HaveField("InstanceIDs", ContainElement(old.ID))))

		do(cluster.EC2.Terminate(old.ID))
		Eventually(cluster.EC2.Instance).WithArguments(old.ID).Should(HaveField("State", ec2.Terminated))
		do(client.IgnoreNotFound(nodes.Delete(ctx, old.NodeName, metav1.DeleteOptions{})))
		Eventually(cluster.Fleet.HasNode).WithArguments(old.NodeName).Should(BeFalse())
		next := must(cluster.AddSystemNode(ctx)).Instance

		Eventually(logged).WithArguments("garbage collected cloudprovider instance").ShouldNot(BeEmpty())
		Consistently(nodes.Get).WithArguments(ctx, old.NodeName, metav1.GetOptions{}).WithTimeout(3 * time.Second).
			Should(HaveField("Spec.ProviderID", next.ProviderID()))
	})
})
