package e2e_test

import (
	"os"
	"path/filepath"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

func withoutPermission(resource string) {
	GinkgoHelper()
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "karpenter-repair"}}
	do(cluster.Edit(ctx, role, func() {
		role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, resource) })
	}))
}

var _ = Describe("A pause", func() {
	calm := func() *v1alpha1.Repair { return quick(func(r *v1alpha1.Repair) { r.StormThreshold = count(10) }) }
	gauge := func(name string) func() float64 {
		return func() float64 { return must(controller.Metrics(ctx)).Sum("karpenter_repair_"+name, nil) }
	}

	It("outlasts a replace of every pool, a restart and a new pool, and resume repairs what fell due", func() {
		start("FEATURE_GATES=NodeRepair=true")
		hosts := web(sim.Pool{Repair: calm(), Budgets: budget("100%")}, 2)
		inGit := poolAsInGit()

		Expect(kubectlRepair("pause", "--reason", "network work")).To(MatchRegexp(`paused in the whole cluster by \S+ \(network work\).*\n.*confirmed it for default`))
		kill(hosts[0])
		sicken(hosts[1])
		must(cluster.Kubectl(ctx, "replace", "-f", inGit))
		do(controller.Restart(ctx))
		hosts = append(hosts, web(sim.Pool{Name: "later", Repair: calm()}, 1)...)
		do(cluster.EC2.StopInstance(hosts[2].Machine.Instance.ID))
		for _, h := range hosts {
			expectEvent(h.NodeClaim, v1alpha1.EventBlocked, "paused", "network work", "kubectl repair resume")
		}
		expectKept(hosts...)
		expectPrinted("status", `^PAUSED .*network work`)
		Expect(gauge("paused")()).To(Equal(2.0))

		Expect(kubectlRepair("resume")).To(And(ContainSubstring("3 nodes fell due meanwhile"), MatchRegexp(hosts[0].Node.Name+` +default +Dead +Replace`)))
		expectGone(hosts...)
		expectEvent(poolNamed(sim.Default), v1alpha1.EventResumed)
		Eventually(gauge("paused")).Should(BeZero())
	})

	It("of one pool calls its repair off, leaves the other pools alone, and expires", func() {
		start()
		held, other := web(sim.Pool{Name: sim.Default, Repair: calm()}, 1)[0], web(sim.Pool{Name: "other", Repair: calm()}, 1)[0]
		cluster.Fleet.SetBoot(kubelet.Always(kubelet.Boot{NeverJoins: true}))
		sicken(held)
		expectEvent(held.NodeClaim, v1alpha1.EventStarted)
		must(kubectlRepair("pause", "--reason", "bad detector", "--pool", sim.Default))
		expectEvent(held.NodeClaim, v1alpha1.EventCalledOff, "paused in NodePool default")
		expectUntouched(held)
		kill(held, other)
		expectGone(other)
		Expect(kubectlRepair("resume")).To(And(ContainSubstring("no pause to lift"), ContainSubstring("resume --pool default")))
		expectKept(held)
		Expect(kubectlRepair("pause", "--reason", "a little longer", "--pool", sim.Default, "--for", "3s")).To(ContainSubstring("a little longer"))
		expectGone(held)
	})

	It("holds when the controller loses its permission, and fails loudly if the controller cannot see it", func() {
		ownCluster(sim.Options{})
		start()
		h := web(sim.Pool{Repair: calm()}, 1)[0]
		do(cluster.CreatePool(ctx, sim.Pool{Name: "other", Repair: calm()}))
		must(kubectlRepair("pause", "--reason", "x", "--pool", sim.Default))
		_, err := cluster.Kubectl(ctx, "patch", "repairpause", "nodepool-default", "--type=merge", `-p={"spec":{"until":"2030-01-07t12:00:00z"}}`)
		Expect(err).To(MatchError(ContainSubstring("spec.until")), "a time that the controller could not read")
		withoutPermission("repairpauses")
		do(controller.Restart(ctx))
		kill(h)
		_, err = kubectlRepair("pause", "--reason", "x", "--pool", "other")
		Expect(err).To(MatchError(ContainSubstring("no controller has confirmed it for other")))
		expectEvent(h.NodeClaim, v1alpha1.EventBlocked, "may no longer list repairpauses")
		expectKept(h)
	})
})

// poolAsInGit returns a file that has the default pool as its author wrote it, with no annotation.
func poolAsInGit() string {
	GinkgoHelper()
	file := filepath.Join(GinkgoT().TempDir(), "pools.yaml")
	do(os.WriteFile(file, []byte(must(cluster.Kubectl(ctx, "get", "nodepool", sim.Default, "-o",
		`jsonpath={"{"}"apiVersion":"{.apiVersion}","kind":"{.kind}","metadata":{"{"}"name":"{.metadata.name}"{"}"},"spec":{.spec}{"}"}`))), 0o600))
	return file
}
