package e2e_test

import (
	"os"
	"path/filepath"
	"regexp"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/release/manual"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// metalBoot is how long, by the EC2 user guide, a bare metal instance can take from running to being on the network.
const metalBoot = 20 * time.Minute

func recipesPage() string { return filepath.Join(cluster.Root, "docs", "recipes.md") }

func tolerating(tolerations ...corev1.Toleration) func(*corev1.PodTemplateSpec) {
	return func(t *corev1.PodTemplateSpec) {
		stopsAtOnce(t)
		t.Spec.Tolerations = tolerations
	}
}

var _ = Describe("The recipes", func() {
	BeforeEach(func() {
		start()
		do(cluster.CreateNodeClass(ctx, sim.Default, ec2.ImageA))
	})

	It("apply as they are printed, turn repair on, and outwait a bare metal boot", func() {
		recipes := regexp.MustCompile("(?ms)^```yaml\n(apiVersion:.*?)^```").FindAllSubmatch(must(os.ReadFile(recipesPage())), -1)
		Expect(recipes).NotTo(BeEmpty())
		for _, recipe := range recipes {
			do(cluster.Apply(ctx, recipe[1]))
		}

		pools := &karpv1.NodePoolList{}
		do(cluster.Client.List(ctx, pools))
		Expect(pools.Items).To(HaveLen(len(recipes)))
		for _, pool := range pools.Items {
			Eventually(poolCondition(pool.Name, v1alpha1.ConditionRepairReady)).Should(holds(metav1.ConditionTrue), pool.Name)
			Eventually(poolCondition(pool.Name, "Ready")).Should(holds(metav1.ConditionTrue), pool.Name)
			timeout := must(cluster.Kubectl(ctx, "get", "nodepool", pool.Name, "-o=jsonpath={.spec.disruption.repair.registrationTimeout}"))
			Expect(time.ParseDuration(timeout)).To(BeNumerically(">", metalBoot), pool.Name)
		}
	})

	It("keep a GPU node whose agent cannot reach DCGM, and replace one with a broken GPU", SpecPriority(1), func() {
		const accelerator = "AcceleratedHardwareReady"
		do(cluster.Apply(ctx, []byte(must(manual.Example(recipesPage(), "GPU", 0)))))
		// The agent tolerates every taint; before 1.7.3 its DCGM server tolerates none.
		do(cluster.CreateDaemonSet(ctx, sim.Workload{Name: "agent", Customize: tolerating(corev1.Toleration{Operator: corev1.TolerationOpExists})}))
		do(cluster.CreateDaemonSet(ctx, sim.Workload{Name: "old-dcgm-server", Customize: tolerating()}))
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "train", Pool: "gpu", GPU: true,
			Customize: tolerating(corev1.Toleration{Key: string(kubelet.GPUResource), Operator: corev1.TolerationOpExists})}))
		h := hostsOf("train", 1)[0]
		hostsOf("agent", 1)
		Expect(cluster.ReadyPods(ctx, "old-dcgm-server")).To(BeEmpty())
		Eventually(func() bool { return claimOf(h).StatusConditions().IsTrue(karpv1.ConditionTypeInitialized) }).Should(BeTrue())

		h.Machine.SetCondition(accelerator, corev1.ConditionFalse, "DCGMError", "failed to initialize DCGM")
		Eventually(func() []corev1.NodeCondition { return nodeOf(h).Status.Conditions }).Should(ContainElement(HaveField("Reason", "DCGMError")))
		Consistently(repairMetric("unhealthy_nodes")).Should(BeZero())

		By("giving the DCGM server the page's values")
		var values struct {
			DCGMAgent struct{ Tolerations []corev1.Toleration } `json:"dcgmAgent"`
		}
		do(yaml.UnmarshalStrict([]byte(must(manual.Example(recipesPage(), "GPU", 1))), &values))
		do(cluster.CreateDaemonSet(ctx, sim.Workload{Name: "dcgm-server", Customize: tolerating(values.DCGMAgent.Tolerations...)}))
		Expect(lo.Map(hostsOf("dcgm-server", 1), func(h sim.Host, _ int) string { return h.Node.Name })).To(ConsistOf(h.Node.Name))

		By("overwriting the reason, as the agent does while the condition stays False")
		h.Machine.SetCondition(accelerator, corev1.ConditionFalse, "NvidiaXID79Error", "the GPU fell off the bus")
		Eventually(repairMetric("unhealthy_nodes")).Should(Equal(1.0))
		expectEvent(h.NodeClaim, v1alpha1.EventStarted, "NvidiaXID79Error")
		expectGone(h)
		expectMoved("train", 1, h)
	})
})
