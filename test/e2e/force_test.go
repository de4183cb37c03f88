package e2e_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// protectedJob starts a pool with one do-not-disrupt pod on each of n nodes.
func protectedJob(pool sim.Pool, n int) []sim.Host {
	GinkgoHelper()
	do(cluster.CreatePool(ctx, pool))
	do(cluster.CreateJob(ctx, sim.Workload{Name: "job", Replicas: int32(n), OnePerNode: true, Annotations: protected, Customize: stopsAtOnce}, nil))
	return hostsOf("job", n)
}

// finishJobOn has the machine's pod succeed.
func finishJobOn(h sim.Host) {
	GinkgoHelper()
	must(cluster.Kubectl(ctx, "patch", "pod", h.Machine.RunningPods()[0], "--subresource=status", `-p={"status":{"phase":"Succeeded"}}`))
}

// expectRunsOn watches until that time, and for a few seconds at least, that the machine keeps its one pod.
func expectRunsOn(h sim.Host, until time.Time) {
	GinkgoHelper()
	Consistently(h.Machine.RunningPods).WithTimeout(max(time.Until(until), 3*time.Second)).Should(HaveLen(1), "the protected pod")
}

// deletedAt waits until the machine's NodeClaim is deleted.
func deletedAt(h sim.Host) time.Time {
	GinkgoHelper()
	Eventually(func() *metav1.Time { return claimOf(h).DeletionTimestamp }).ShouldNot(BeNil())
	return claimOf(h).DeletionTimestamp.Time
}

var _ = Describe("No force without a fault:", func() {
	BeforeEach(func() { start() })

	It("three blips get a node replaced, and its protected pod runs to its end", func() {
		h := protectedJob(sim.Pool{Repair: quick(drainsWithin("2s"), func(r *v1alpha1.Repair) {
			r.Policies[1].Toleration, r.Flapping = "1h", &v1alpha1.Flapping{Transitions: new(int32(6))}
		})}, 1)[0]
		for range 3 {
			for _, status := range []corev1.ConditionStatus{corev1.ConditionFalse, corev1.ConditionTrue} {
				h.Machine.SetCondition(kernelReady, status, "Blip", "")
				Eventually(func() string { return claimOf(h).Annotations[v1alpha1.HistoryAnnotationKey] }).Should(ContainSubstring(string(status)))
				time.Sleep(time.Second) // transition times are whole seconds
			}
		}
		expectRunsOn(h, deletedAt(h).Add(10*time.Second))
		expectEvent(h.NodeClaim, v1alpha1.EventStarted, "KernelReady is flapping")
		expectEvent(h.NodeClaim, v1alpha1.EventDraining, "a drain with no deadline")
		expectNamed(h, v1alpha1.EventTerminationWaiting, "("+doNotDisrupt+"), with no deadline")
		finishJobOn(h)
		expectGone(h)
	})

	It("a pod outlives the drain's bound while its node is well again, vetoed or paused", SpecPriority(1), func() {
		h := protectedJob(sim.Pool{Repair: quick(drainsWithin("15s"))}, 1)[0]
		sicken(h)
		began := deletedAt(h)
		h.Machine.ClearCondition(kernelReady)
		expectRunsOn(h, began.Add(20*time.Second))
		expectNamed(h, v1alpha1.EventTerminationWaiting, "("+doNotDisrupt+"), with no deadline")

		By("the fault's return, under a veto and then a pause")
		do(cluster.Annotate(ctx, h.Node, doNotRepair, "true"))
		must(kubectlRepair("pause", "--reason", "a long job"))
		do(cluster.SetRepair(ctx, sim.Default, quick(drainsWithin("1s"))))
		sicken(h)
		expectSpared(h, doNotRepair, "until it is removed")
		expectRunsOn(h, time.Now())
		do(cluster.Annotate(ctx, h.Node, doNotRepair, ""))
		expectSpared(h, "a long job", "kubectl repair resume")
		expectRunsOn(h, time.Now())

		must(kubectlRepair("resume"))
		expectGone(h)
	})

	It("a pod with a long grace period is protected for the whole bound, gets as long again, and is on record", func() {
		const bound = 10 * time.Second
		do(cluster.CreatePool(ctx, sim.Pool{Repair: quick(drainsWithin("10s"))}))
		do(cluster.CreateStatefulSet(ctx, sim.Workload{
			Name: "db", Annotations: map[string]string{kubelet.IgnoresSIGTERMAnnotation: "true"},
			Customize: func(t *corev1.PodTemplateSpec) { t.Spec.TerminationGracePeriodSeconds = new(int64(600)) },
		}))
		do(cluster.CreatePDB(ctx, "db", 0))
		h := hostsOf("db", 1)[0]
		sicken(h)
		began := deletedAt(h)
		var pod corev1.Pod
		Eventually(func() *metav1.Time {
			pod = must(cluster.Pods(ctx, "db"))[0]
			return pod.DeletionTimestamp
		}).ShouldNot(BeNil())
		grace := time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second
		Expect(pod.DeletionTimestamp.Add(-grace)).To(BeTemporally(">=", began.Add(bound)), "when the pod was deleted")
		Expect(grace).To(Equal(bound))

		expectEvent(h.NodeClaim, v1alpha1.EventOverride, "default/db-0 (PodDisruptionBudget db)")
		expectGone(h)
		expectMoved("db", 1, h)
		Eventually(terminationRecords).Should(ConsistOf(HaveField("Spec.Overrides",
			ConsistOf(And(HaveField("Pod", "default/db-0"), HaveField("Protection", "PodDisruptionBudget db"))))))
		expectPrinted("why "+h.NodeClaim.Name, `Overridden: +default/db-0 \(PodDisruptionBudget db\) at 20`)
	})
})

var _ = Describe("An expired node that drains behind a protected pod", func() {
	BeforeEach(func() { start() })

	// expiring starts n nodes that expire soon, in a pool whose later nodes do not.
	expiring := func(n int) []sim.Host {
		GinkgoHelper()
		hosts := protectedJob(sim.Pool{Budgets: budget("1"), Repair: quick(patient), Customize: func(p *karpv1.NodePool) {
			p.Spec.Template.Spec.ExpireAfter = karpv1.NillableDuration{Duration: new(45 * time.Second)}
		}}, n)
		do(cluster.EditPool(ctx, sim.Default, func(p *karpv1.NodePool) { p.Spec.Template.Spec.ExpireAfter = karpv1.NillableDuration{} }))
		return hosts
	}

	It("does not keep the pool's one slot from a dead node", SpecPriority(1), func() {
		expired := expiring(1)[0]
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "big", CPU: "3"}))
		dead := hostsOf("big", 1)[0]
		deletedAt(expired)
		kill(dead)
		expectGone(dead)
		expectMoved("big", 1, dead)
		Expect(expired.Machine.RunningPods()).To(HaveLen(1))
	})

	It("is not fenced in a partition of the whole cluster, unless a person requests it", SpecPriority(1), func() {
		hosts := expiring(2)
		kept, requested := hosts[0], hosts[1]
		cluster.Fleet.Partition()
		for _, h := range hosts {
			deletedAt(h)
		}
		for _, h := range hosts {
			expectSpared(h, "a storm is on, until the pool has made a healthy node since", requestCommand(h))
		}
		must(kubectlRepair("request", requested.Node.Name, "--reason", "it is really gone"))
		expectGone(requested)
		expectRunsOn(kept, time.Now())

		// Its own kubelet first: a new node that joined before it would be the proof that the storm waits for.
		kept.Machine.Recover()
		expectReady(corev1.ConditionTrue, kept)
		cluster.Fleet.Heal()
		expectRunsOn(kept, time.Now().Add(8*time.Second))
	})
})
