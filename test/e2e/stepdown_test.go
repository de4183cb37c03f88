package e2e_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

// stockRepairs turns on stock's legacy controller. Its newer method believes no fault older than its node, so it would
// need half an hour.
var stockRepairs = []string{"FEATURE_GATES=NodeRepair=true", "LEGACY_NODE_REPAIR=true"}

// dropBlock edits a pool as a program does that knows only Karpenter's Go type.
func dropBlock(name, manager string) {
	GinkgoHelper()
	Eventually(func() error {
		pool := poolNamed(name)
		do(cluster.Client.Get(ctx, client.ObjectKeyFromObject(pool), pool))
		pool.Spec.Weight = new(int32(7))
		return cluster.Client.Update(ctx, pool, client.FieldOwner(manager))
	}).Should(Succeed())
}

var _ = Describe("No step down:", func() {
	It("stock repairs a DryRun pool", func() {
		start(stockRepairs...)
		h := web(sim.Pool{Repair: quick(mode(v1alpha1.ModeDryRun))}, 1)[0]
		longSick(h)
		expectGone(h)
	})

	It("a pause holds stock's repair in a pool whose block an Update has dropped, until it is lifted", func() {
		start(stockRepairs...)
		sick := web(sim.Pool{Repair: quick(mode(v1alpha1.ModeDisabled))}, 1)[0]
		impaired := web(sim.Pool{Name: "plain"}, 1)[0]
		must(kubectlRepair("pause", "--reason", "network work"))
		dropBlock(sim.Default, "weigher")
		Eventually(repairReason).Should(BeEmpty())
		longSick(sick)
		failChecks(impaired)
		do(controller.Restart(ctx)) // stock looks at the checks at the start, and then once a minute
		expectKept(sick, impaired)

		must(kubectlRepair("resume"))
		expectGone(sick)
		expectEvent(poolNamed(sim.Default), v1alpha1.EventBlockRemoved, "written by weigher")
	})

	It("a block that was removed while the controller was down is reported, and nobody is blamed without evidence", func() {
		start()
		for _, name := range []string{"updated", "patched", "kept"} {
			do(cluster.CreatePool(ctx, sim.Pool{Name: name, Repair: quick()}))
			Eventually(storedStates).Should(ContainSubstring(name))
		}
		controller.Kill()
		dropBlock("updated", "weigher")
		do(cluster.SetRepair(ctx, "patched", nil))
		do(controller.Start(ctx))
		expectEvent(poolNamed("updated"), v1alpha1.EventBlockRemoved, "left to stock", "written by weigher")
		expectEvent(poolNamed("patched"), v1alpha1.EventBlockRemoved, "audit log")
		Expect(said(poolNamed("kept"), v1alpha1.EventBlockRemoved)).To(BeEmpty())
	})

	It("a deleted pool's draining node is fenced when it dies, even after a restart", func() {
		start()
		must(cluster.AddSystemNode(ctx))
		h := database(sim.Pool{Repair: quick()})
		do(cluster.Client.Delete(ctx, poolNamed(sim.Default)))
		Eventually(func() *metav1.Time { return nodeOf(h).DeletionTimestamp }).ShouldNot(BeNil())
		do(controller.Restart(ctx))
		h.Machine.Hang()
		expectEvent(h.Node, v1alpha1.EventFenced)
		expectGone(h)
		Eventually(storedStates).Should(BeEmpty())
		Expect(launched()).To(Equal(1))
	})
})
