//go:build linux

package nodes_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/test/nodes/machine"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// next skips to a watch's next event of that type whose object matches, and returns the object.
func next(w watch.Interface, kind watch.EventType, matchers ...OmegaMatcher) client.Object {
	GinkgoHelper()
	var event watch.Event
	Eventually(w.ResultChan()).WithPolling(10 * time.Millisecond).Should(Receive(&event, And(HaveField("Type", kind), HaveField("Object", And(matchers...)))))
	return event.Object.(client.Object)
}

func conditionsOf(node *corev1.Node) []string {
	return lo.Map(node.Status.Conditions, func(c corev1.NodeCondition, _ int) string {
		return fmt.Sprintf("%s=%s %s: %s", c.Type, c.Status, c.Reason, c.Message)
	})
}

// inPhase matches a pod whose sandbox and containers are ready only if it is running.
func inPhase(phase corev1.PodPhase) OmegaMatcher {
	status := lo.Ternary(phase == corev1.PodRunning, corev1.ConditionTrue, corev1.ConditionFalse)
	is := func(t corev1.PodConditionType) OmegaMatcher {
		return And(HaveField("Type", t), HaveField("Status", status))
	}
	return And(HaveField("Status.Phase", phase),
		HaveField("Status.Conditions", ContainElements(is(corev1.PodReadyToStartContainers), is(corev1.ContainersReady), is(corev1.PodReady))))
}

// The same specs run on both kubelets, which holds the simulated one to what the real one does.
var _ = DescribeTableSubtree("A kubelet", func(simulated bool) {
	var instance ec2.Instance
	var nodes, pods watch.Interface
	node := func() *corev1.Node { return nodeNamed(instance.NodeName) }
	inflict := func(onReal func(*machine.Machine) error, onSimulated func(*kubelet.Machine)) {
		GinkgoHelper()
		if simulated {
			onSimulated(cluster.Fleet.Machine(instance.ID))
		} else {
			do(onReal(fleet.Machine(instance.ID)))
		}
	}
	expectReady := func(status corev1.ConditionStatus) corev1.NodeCondition {
		GinkgoHelper()
		return must(cluster.WaitForCondition(ctx, instance.NodeName, corev1.NodeReady, status))
	}
	healthy := []string{
		"MemoryPressure=False KubeletHasSufficientMemory: kubelet has sufficient memory available",
		"DiskPressure=False KubeletHasNoDiskPressure: kubelet has no disk pressure",
		"PIDPressure=False KubeletHasSufficientPID: kubelet has sufficient PID available",
		"Ready=True KubeletReady: kubelet is posting ready status",
	}

	BeforeEach(func() {
		if simulated {
			hardware.Hardware = cluster.Fleet.Hardware()
		}
		watching, stop := context.WithCancel(ctx)
		DeferCleanup(stop)
		nodes = must(cluster.Kube.CoreV1().Nodes().Watch(watching, metav1.ListOptions{ResourceVersion: "0"}))
		pods = must(cluster.Kube.CoreV1().Pods(sim.Namespace).Watch(watching, metav1.ListOptions{ResourceVersion: "0"}))
		instance = cluster.EC2.LaunchUnmanaged()
		createVolume("db-0")
		do(cluster.CreateStatefulSet(ctx, sim.Workload{Name: "db", Customize: func(t *corev1.PodTemplateSpec) {
			running("sleep 1000000")(t)
			t.Spec.Tolerations = []corev1.Toleration{{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists}}
		}}))
	})

	It("registers, runs a pod, reconnects, stops the pod, and says nothing as it shuts down", func() {
		By("registering as not ready")
		Expect(next(nodes, watch.Added)).To(And(
			WithTransform(conditionsOf, ContainElement(HavePrefix("Ready=False KubeletNotReady"))),
			HaveField("Spec.Taints", ConsistOf(HaveField("Key", "CriticalAddonsOnly"), HaveField("Key", corev1.TaintNodeNotReady))),
			HaveField("Annotations", HaveKeyWithValue("volumes.kubernetes.io/controller-managed-attach-detach", "true")),
		))
		expectReady(corev1.ConditionTrue)
		Expect(conditionsOf(node())).To(ConsistOf(healthy))
		Eventually(func() (*coordinationv1.Lease, error) {
			return cluster.Kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, instance.NodeName, metav1.GetOptions{})
		}).Should(HaveField("OwnerReferences", ConsistOf(HaveField("UID", node().UID))))

		By("claiming a volume before it runs the pod")
		next(pods, watch.Modified, inPhase(corev1.PodPending))
		pod := next(pods, watch.Modified, inPhase(corev1.PodRunning))
		Expect(node().Status.VolumesInUse).To(HaveLen(1))

		By("putting back the status of its node and pod after a partition")
		inflict((*machine.Machine).Disconnect, (*kubelet.Machine).Kill)
		expectReady(corev1.ConditionUnknown)
		Eventually(func() ([]corev1.Pod, error) { return cluster.ReadyPods(ctx, "db") }).Should(BeEmpty())
		inflict((*machine.Machine).Reconnect, (*kubelet.Machine).Recover)
		expectReady(corev1.ConditionTrue)
		Expect(conditionsOf(node())).To(ConsistOf(healthy))
		Eventually(func() ([]corev1.Pod, error) { return cluster.ReadyPods(ctx, "db") }).Should(ConsistOf(HaveField("UID", pod.GetUID())))

		By("giving a deleted pod a terminal phase, and its volume up")
		do(cluster.Client.Delete(ctx, &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: sim.Namespace, Name: "db"}}))
		Expect(next(pods, watch.Deleted)).To(inPhase(corev1.PodFailed))
		Eventually(node).Should(HaveField("Status.VolumesInUse", BeEmpty()))

		By("falling silent at a shutdown")
		cluster.EC2.SetTiming(ec2.Timing{Shutdown: time.Hour})
		do(cluster.EC2.Terminate(instance.ID))
		Eventually(func() corev1.NodeCondition { return sim.NodeCondition(node(), corev1.NodeReady) }).Should(HaveField("Status", corev1.ConditionUnknown))
	})

	It("cannot stop a pod without its runtime, and does not bring back a deleted Node", func() {
		pod := next(pods, watch.Modified, inPhase(corev1.PodRunning))
		inflict((*machine.Machine).StopRuntime, (*kubelet.Machine).StopRuntime)
		Expect(expectReady(corev1.ConditionFalse)).To(And(HaveField("Reason", "KubeletNotReady"), HaveField("Message", ContainSubstring("container runtime is down"))))
		do(cluster.Client.Delete(ctx, pod))
		Consistently(func(g Gomega) {
			g.Expect(cluster.Pods(ctx, "db")).To(ConsistOf(And(HaveField("UID", pod.GetUID()), HaveField("Status.Phase", corev1.PodRunning))))
			g.Expect(node().Status.VolumesInUse).To(HaveLen(1))
		}, 8*time.Second).Should(Succeed())

		do(cluster.Client.Delete(ctx, node()))
		Consistently(func() ([]corev1.Node, error) { return cluster.Nodes(ctx) }, 8*time.Second).Should(BeEmpty())
	})
},
	Entry("that is real", false),
	Entry("that is simulated", true),
)
