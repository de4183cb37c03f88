package e2e_test

import (
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

const (
	releasedBinary = ".tools/released-controller"
	currentBinary  = "bin/controller"
)

func annotationOf(object client.Object, key string) string {
	GinkgoHelper()
	do(cluster.Client.Get(ctx, client.ObjectKeyFromObject(object), object))
	Expect(object.GetAnnotations()).To(HaveKey(key), object.GetName())
	return object.GetAnnotations()[key]
}

func recordOf(h sim.Host) v1alpha1.NodeTerminationSpec {
	GinkgoHelper()
	var records []v1alpha1.NodeTermination
	Eventually(terminationRecords).Should(ContainElement(HaveField("Spec.NodeClaim", h.NodeClaim.Name), &records))
	Expect(records).To(HaveLen(1))
	return records[0].Spec
}

var _ = DescribeTable("A change of version in the middle of repairs finishes each, and loses nothing stored", SpecPriority(2),
	func(from, to string) {
		Expect(filepath.Join(cluster.Root, releasedBinary)).To(BeARegularFile(), "run make "+releasedBinary)
		controller = must(cluster.StartController(ctx, sim.ControllerOptions{Binary: from}))
		calm := func(r *v1alpha1.Repair) { r.StormThreshold = count(10) }
		preserved := web(sim.Pool{Name: "kept", Repair: quick(calm, preserves(1, "1h"))}, 1)[0]
		hosts := web(sim.Pool{Name: "main", Repair: quick(calm), Budgets: budget("2")}, 2)
		waiting, fenced := hosts[0], hosts[1]

		By("preserving one machine")
		sicken(preserved)
		expectParked(preserved, "KernelReady is False")
		expectMoved("webkept", 1, preserved)

		By("putting a pool under backoff")
		cluster.Fleet.SetBoot(kubelet.Always(kubelet.Boot{NeverJoins: true}))
		failed := len(cluster.Fleet.Machines()) + 1
		do(cluster.CreatePool(ctx, sim.Pool{Name: "broken", Repair: quick(registersWithin("3s"), backsOff("1h"))}))
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "pending", Pool: "broken"}))
		stuck := launch(failed)
		expectBackoff("broken", "RegistrationTimeout")
		expectGone(stuck)

		By("leaving one repair waiting for its replacement, and one in its fence")
		replacement := awaitingReplacement(waiting)
		cluster.EC2.SetTiming(ec2.Timing{Shutdown: 45 * time.Second})
		kill(fenced)
		Eventually(func() map[string]string { return nodeOf(fenced).Annotations }).Should(HaveKey(v1alpha1.FenceAnnotationKey))
		Eventually(func() []string { return recordOf(fenced).Replacements }).ShouldNot(BeEmpty())
		// The last release may give the dead node the other's replacement, and leave this launch to the provisioner.
		Eventually(launched).Should(Equal(8))
		// As in stock, a launch that is cut off before it is stored is made again.
		Eventually(cluster.NodeClaims).WithArguments(ctx).Should(HaveEach(HaveField("Status.ProviderID", Not(BeEmpty()))))
		controller.Stop()
		Expect(instanceOf(fenced).State).To(Equal(ec2.ShuttingDown))
		cluster.EC2.SetTiming(ec2.Timing{Shutdown: time.Second})
		stored := func() []string {
			return []string{
				annotationOf(waiting.NodeClaim, v1alpha1.RepairAnnotationKey),
				annotationOf(replacement.NodeClaim, v1alpha1.ReplacesAnnotationKey),
				annotationOf(preserved.NodeClaim, v1alpha1.PreservedKey),
				annotationOf(poolNamed("broken"), v1alpha1.StateAnnotationKey),
			}
		}
		annotations, records, launches := stored(), terminationRecords(), launched()

		By("changing the version")
		controller = must(cluster.StartController(ctx, sim.ControllerOptions{Binary: to}))
		Eventually(logged).WithArguments("resuming repair").ShouldNot(BeEmpty())
		expectKept(waiting, preserved)
		Expect(stored()).To(Equal(annotations))
		replacement.Machine.FinishBoot()
		expectGone(waiting, fenced)
		expectMoved("webmain", 2, waiting, fenced)
		Expect(recordOf(waiting).Replacements).To(ConsistOf(replacement.NodeClaim.Name))
		Expect(launched()).To(Equal(launches), "no repair started again, and the backoff held")
		expectBackoff("broken", "RegistrationTimeout")

		Expect(alive(preserved)).To(Equal(1))
		do(cluster.Client.Delete(ctx, preserved.NodeClaim))
		expectGone(preserved)
		after := lo.KeyBy(terminationRecords(), func(r v1alpha1.NodeTermination) string { return r.Name })
		for _, r := range records {
			was, is := r.Spec, after[r.Name].Spec
			Expect(is.Steps).To(ContainElements(was.Steps), r.Name)
			was.Steps, is.Steps = nil, nil
			if was.ProbableCause == nil {
				is.ProbableCause = nil // like a step, it may be added later
			}
			Expect(is).To(Equal(was))
		}
	},
	Entry("an upgrade from the last release", releasedBinary, currentBinary),
	Entry("a rollback to it", currentBinary, releasedBinary),
)
