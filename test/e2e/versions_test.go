package e2e_test

import (
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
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

var _ = DescribeTable("A change of version in the middle of repairs finishes each, and loses nothing stored on a machine", SpecPriority(2),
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

		By("leaving one repair waiting for its replacement, and one in its fence")
		launches := launched() + 2
		replacement := awaitingReplacement(waiting)
		cluster.EC2.SetTiming(ec2.Timing{Shutdown: 45 * time.Second})
		kill(fenced)
		Eventually(func() map[string]string { return nodeOf(fenced).Annotations }).Should(HaveKey(v1alpha1.FenceAnnotationKey))
		Eventually(func() []string { return recordOf(fenced).Replacements }).ShouldNot(BeEmpty())
		Eventually(launched).Should(Equal(launches))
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
			}
		}
		annotations, records := stored(), terminationRecords()

		By("changing the version")
		controller = must(cluster.StartController(ctx, sim.ControllerOptions{Binary: to}))
		Eventually(logged).WithArguments("resuming repair").ShouldNot(BeEmpty())
		expectKept(waiting, preserved)
		Expect(stored()).To(Equal(annotations))
		replacement.Machine.FinishBoot()
		expectGone(waiting, fenced)
		expectMoved("webmain", 2, waiting, fenced)
		Expect(recordOf(waiting).Replacements).To(ConsistOf(replacement.NodeClaim.Name))
		Expect(launched()).To(Equal(launches), "no repair started again")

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

var _ = Describe("An upgrade from the last release", func() {
	It("keeps a stranded claim", func() {
		controller = must(cluster.StartController(ctx, sim.ControllerOptions{Binary: releasedBinary}))
		h := localDatabase(sim.Pool{Repair: quick()}, 1)[0]
		kill(h)
		expectGone(h)
		Expect(annotationOf(poolNamed(sim.Default), v1alpha1.StrandedAnnotationKey)).To(ContainSubstring("data-db-0"))

		controller.Stop()
		start()
		Eventually(cluster.Kubectl).WithArguments(ctx, "get", "nodepools", "-o=jsonpath={..annotations}").ShouldNot(ContainSubstring(v1alpha1.StrandedAnnotationKey))
		expectPrinted("status", "default/data-db-0 is stranded")
		do(cluster.SetRepair(ctx, sim.Default, quick(releases)))
		expectMoved("db", 1, h)
	})

	It("keeps a storm, a backoff, a reached rate limit and a pause in force", SpecPriority(2), func() {
		controller = must(cluster.StartController(ctx, sim.ControllerOptions{Binary: releasedBinary}))
		paused := web(sim.Pool{Name: "paused", Repair: quick(func(r *v1alpha1.Repair) { r.StormThreshold = count(10) })}, 1)[0]
		stormy := web(sim.Pool{Name: "stormy", Repair: quick(func(r *v1alpha1.Repair) {
			r.Probation, r.Policies[1].Toleration = "1h", "1h"
		})}, 3)
		limited := reachRateLimit("limited")
		backOff("broken")
		must(kubectlRepair("pause", "--reason", "network work", "--pool", "paused"))
		sicken(paused)
		expectEvent(paused.NodeClaim, v1alpha1.EventBlocked, "network work")

		By("leaving a storm that only the stored state knows of, as its nodes are well again")
		sicken(stormy...)
		expectStorm("stormy", "3 of 3")
		for _, h := range stormy {
			h.Machine.SetCondition(kernelReady, corev1.ConditionTrue, "Recovered", "")
		}
		Eventually(func() string { return annotationOf(poolNamed("stormy"), v1alpha1.StateAnnotationKey) }).Should(ContainSubstring("calmSince"))
		storm := poolCondition("stormy", v1alpha1.ConditionRepairStorm)
		since, launches := storm().LastTransitionTime, launched()

		By("upgrading")
		controller.Stop()
		start()
		Eventually(cluster.Kubectl).WithArguments(ctx, "get", "nodepools", "-o=jsonpath={..annotations}").ShouldNot(ContainSubstring(v1alpha1.StateAnnotationKey))
		do(controller.Restart(ctx)) // so that nothing is left in memory
		expectHeld("rate_limit", launches)
		expectKept(limited, paused)
		Expect(launched()).To(Equal(launches))
		expectBackoff("broken", "RegistrationTimeout")
		Expect(storm()).To(And(holds(metav1.ConditionTrue), HaveField("LastTransitionTime", since)))
		expectPrinted("status", `^PAUSED .*network work`, "rate limit", "next attempt at")
	})
})
