package e2e_test

import (
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// replacePool replaces a pool with its own spec and nothing else, as Argo CD's Replace=true does.
func replacePool(name string) {
	GinkgoHelper()
	inGit := filepath.Join(GinkgoT().TempDir(), "pool.yaml")
	do(os.WriteFile(inGit, []byte(must(cluster.Kubectl(ctx, "get", "nodepool", name, "-o",
		`jsonpath={"{"}"apiVersion":"{.apiVersion}","kind":"{.kind}","metadata":{"{"}"name":"{.metadata.name}"{"}"},"spec":{.spec}{"}"}`))), 0o600))
	Eventually(cluster.Kubectl).WithArguments(ctx, "replace", "-f", inGit).Should(ContainSubstring("replaced"))
}

// storedStates returns the name and version of each RepairState.
func storedStates() (string, error) {
	return cluster.Kubectl(ctx, "get", "repairstates", `-o=jsonpath={range .items[*]}{.metadata.name}={.metadata.resourceVersion} {end}`)
}

// oneADay lets repair end one machine in a day, and declares no storm.
func oneADay(r *v1alpha1.Repair) {
	r.RateLimit, r.StormThreshold = &v1alpha1.RateLimit{Nodes: count(1), Window: "24h"}, count(10)
}

// reachRateLimit has repair end one of a new pool's two machines, and returns the other, which is sick and held.
func reachRateLimit(pool string) sim.Host {
	GinkgoHelper()
	hosts := web(sim.Pool{Name: pool, Repair: quick(oneADay), Budgets: budget("100%")}, 2)
	sicken(hosts[0])
	expectGone(hosts[0])
	sicken(hosts[1])
	expectEvent(hosts[1].NodeClaim, v1alpha1.EventBlocked, "rate limit")
	return hosts[1]
}

// backOff puts a new pool under backoff for an hour.
func backOff(pool string) {
	GinkgoHelper()
	cluster.Fleet.SetBoot(kubelet.Always(kubelet.Boot{NeverJoins: true}))
	failed := len(cluster.Fleet.Machines()) + 1
	do(cluster.CreatePool(ctx, sim.Pool{Name: pool, Repair: quick(registersWithin("3s"), backsOff("1h"))}))
	do(cluster.CreateDeployment(ctx, sim.Workload{Name: "pending", Pool: pool}))
	stuck := launch(failed)
	expectBackoff(pool, "RegistrationTimeout")
	expectGone(stuck)
}

var _ = Describe("A pool's stored state", func() {
	It("outlives a replace of the pool, an invalid block and a missing one, and costs no write at rest", SpecPriority(1), func() {
		start()
		held := reachRateLimit(sim.Default)
		backOff("broken")
		launches := launched()

		replacePool(sim.Default)
		replacePool("broken")
		do(cluster.SetRepair(ctx, sim.Default, quick(oneADay, func(r *v1alpha1.Repair) { r.Policies[1].ReasonRegex = "(" })))
		Eventually(repairReason).Should(Equal(v1alpha1.RepairInvalid))
		do(cluster.SetRepair(ctx, sim.Default, nil))
		Eventually(repairReason).Should(BeEmpty())
		do(controller.Restart(ctx))
		do(cluster.SetRepair(ctx, sim.Default, quick(oneADay)))
		Eventually(repairReason).Should(Equal("Enabled"))
		expectHeld("rate_limit", launches)
		expectKept(held)
		expectBackoff("broken", "RegistrationTimeout")
		Expect(launched()).To(Equal(launches))
		expectPrinted("status", "rate limit", "next attempt at")
		Consistently(storedStates).WithTimeout(6 * time.Second).Should(Equal(must(storedStates())))
	})

	It("that cannot be written keeps repair from ending a machine, and says why", SpecPriority(1), func() {
		ownCluster(sim.Options{})
		must(cluster.Kubectl(ctx, "delete", "crd", "repairstates."+v1alpha1.Group))
		start()
		h := web(sim.Pool{Repair: quick()}, 1)[0]
		sicken(h)
		expectEvent(h.NodeClaim, v1alpha1.EventBlocked, "RepairState CRD is not installed")
		expectFaults(`crds: .*repairstates.* is not installed`)

		By("having the CRD, and leave only to read")
		controller.Kill()
		do(cluster.InstallRepair(ctx))
		role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "karpenter-repair"}}
		do(cluster.Edit(ctx, role, func() {
			for i, rule := range role.Rules {
				if lo.Contains(rule.Resources, "repairstates") {
					role.Rules[i].Verbs = []string{"list", "watch"}
				}
			}
		}))
		do(controller.Start(ctx))
		expectFaults(`rbac: .*may not create, update.* delete repairstates`)
		expectKept(h)
		Expect(launched()).To(Equal(1))

		do(cluster.InstallRepair(ctx))
		expectGone(h)
	})
})
