package e2e_test

import (
	"encoding/json"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

const (
	getConsole  = "GetConsoleOutput"
	outOfMemory = "[   20.120344] Out of memory: Killed process 4021 (java) total-vm:9120344kB, anon-rss:3711208kB\r\n"
)

// incidentOf returns the machine's incident, or nothing if it has none yet.
func incidentOf(i ec2.Instance) v1alpha1.NodeIncidentSpec {
	var list v1alpha1.NodeIncidentList
	listRecords(&list)
	found, _ := lo.Find(list.Items, func(n v1alpha1.NodeIncident) bool { return n.Spec.ProviderID == i.ProviderID() })
	return found.Spec
}

// recordedCause returns the probable cause in the machine's NodeTermination, or nothing if it has none yet.
func recordedCause(i ec2.Instance) v1alpha1.ProbableCause {
	found, _ := lo.Find(terminationRecords(), func(r v1alpha1.NodeTermination) bool { return r.Spec.ProviderID == i.ProviderID() })
	return lo.FromPtr(found.Spec.ProbableCause)
}

var _ = Describe("The probable cause", func() {
	pool := sim.Pool{Name: sim.Default, Budgets: budget("100%"), Repair: quick(rateLimitOf(100), func(r *v1alpha1.Repair) {
		r.StormThreshold = count(100)
		r.Policies[0].Toleration = "8s" // the status checks are read within 2 s of a node's silence, and end with its instance
		r.Policies = append(r.Policies, v1alpha1.Policy{ConditionType: corev1.NodeReady, ConditionStatus: corev1.ConditionFalse, Toleration: "2s"})
	})}
	dies := func(h sim.Host) { kill(h) }
	losesRuntime := func(h sim.Host) { h.Machine.StopRuntime() }

	It("is right for each kind of evidence, outlives the events and the controller, and keeps no secret", SpecPriority(1), func() {
		const boot, token = "[    0.000000] Linux version 6.1.141\r\n[\x1b[0;32m  OK  \x1b[0m] Started kubelet.service - Kubernetes Kubelet.\r\nip-10-0-1-17 login: ", "k7x2mq.9fj3k2l1m0n8b7v6"
		failures := map[v1alpha1.CauseClass]struct {
			console string
			fail    func(sim.Host)
		}{
			v1alpha1.CauseOutOfMemory:      {outOfMemory, losesRuntime},
			v1alpha1.CauseKernelPanic:      {"[   20.1] Kernel panic - not syncing: Fatal exception in interrupt\r\n", dies},
			v1alpha1.CauseUnknown:          {"[   20.1] Memory cgroup out of memory: Killed process 4021 (java) total-vm:912034kB\r\n", dies},
			v1alpha1.CauseContainerRuntime: {fail: losesRuntime},
			v1alpha1.CausePoweredOff:       {fail: func(h sim.Host) { do(cluster.EC2.StopInstance(h.Machine.Instance.ID)) }},
			v1alpha1.CauseHostFailure: {fail: func(h sim.Host) {
				do(cluster.EC2.FailCheck(h.Machine.Instance.ID, ec2.SystemCheck, time.Now()))
				kill(h)
			}},
			v1alpha1.CauseStorage: {fail: func(h sim.Host) {
				do(cluster.EC2.FailCheck(h.Machine.Instance.ID, ec2.EBSCheck, time.Now()))
				kill(h)
			}},
			v1alpha1.CauseNetworkPlugin: {fail: func(h sim.Host) {
				h.Machine.SetCondition(corev1.NodeReady, corev1.ConditionFalse, "KubeletNotReady",
					"container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized")
			}},
		}
		start()
		hosts := web(pool, len(failures))

		cluster.Fleet.SetBoot(func(i ec2.Instance) kubelet.Boot {
			return kubelet.Boot{NeverJoins: i.Ordinal > len(hosts) && i.Ordinal <= len(hosts)+2}
		})
		for _, name := range []string{"stuck", "unheard"} {
			do(cluster.CreatePool(ctx, sim.Pool{Name: name, Repair: &v1alpha1.Repair{RegistrationTimeout: "15s"}}))
			do(cluster.CreateDeployment(ctx, sim.Workload{Name: name, Pool: name}))
		}
		Eventually(launched).Should(Equal(len(hosts) + 2))
		stuck, unheard := cluster.EC2.Instances()[len(hosts)], cluster.EC2.Instances()[len(hosts)+1]
		do(cluster.EC2.Print(unheard.ID, boot))
		do(cluster.EC2.Print(stuck.ID, "[    8.2] cloud-init[1811]: + kubeadm join --token "+token+"\r\n"+
			"[    9.2] cloud-init[1811]: error execution phase preflight: could not find a JWS signature for "+token+"\r\n"))

		failed := map[v1alpha1.CauseClass]ec2.Instance{v1alpha1.CauseBootstrap: stuck, v1alpha1.CauseNeverJoined: unheard}
		for n, class := range lo.Keys(failures) {
			failed[class] = hosts[n].Machine.Instance
			do(cluster.EC2.Print(failed[class].ID, boot+failures[class].console))
			failures[class].fail(hosts[n])
		}
		Expect(failed).To(HaveLen(10))
		expectGone(hosts...)
		for class, i := range failed {
			Eventually(recordedCause).WithArguments(i).Should(HaveField("Class", class))
			Eventually(incidentOf).WithArguments(i).Should(HaveField("Last", HaveValue(HaveField("Complete", true))))
		}
		Expect(recordedCause(stuck).Excerpts).To(ConsistOf(HaveSuffix("signature for [masked]")))
		Expect(cluster.Kubectl(ctx, "get", "-A", "-o=yaml", "nodeincidents,nodeterminations,nodeclaims,nodepools,nodes,events")).
			To(And(ContainSubstring("[masked]"), Not(ContainSubstring(token))))
		Expect(controller.Logs()).NotTo(ContainElement(HaveField("Raw", ContainSubstring(token))))

		do(cluster.Client.DeleteAllOf(ctx, &corev1.Event{}, client.InNamespace(corev1.NamespaceDefault)))
		do(controller.Restart(ctx))
		// A new incident shows that the new process has taken up the old ones.
		next := hostsOf("web"+pool.Name, len(hosts))[0]
		losesRuntime(next)
		Eventually(incidentOf).WithArguments(next.Machine.Instance).ShouldNot(BeZero())
		for class, i := range failed {
			var why struct{ ProbableCause v1alpha1.ProbableCause }
			do(json.Unmarshal([]byte(must(kubectlRepair("why", i.ID, "-o", "json"))), &why))
			Expect(why.ProbableCause).To(And(HaveField("Class", class), Equal(recordedCause(i))))
		}
	})

	It("rests on the other evidence without the permission to read the console, and the record says so", func() {
		start()
		cluster.EC2.Inject(ec2.Fault{Action: getConsole, Code: ec2.Unauthorized})
		h := web(pool, 1)[0]
		do(cluster.EC2.Print(h.Machine.Instance.ID, outOfMemory))
		losesRuntime(h)
		expectGone(h)
		Eventually(cluster.Kubectl).WithArguments(ctx, "get", "nodeincidents", "--field-selector", "spec.node="+h.Node.Name, "-o", "jsonpath={..last.missing}").
			WithPolling(time.Second).Should(ContainSubstring("lacks the permission ec2:GetConsoleOutput"))
		Eventually(recordedCause).WithArguments(h.Machine.Instance).Should(HaveField("Class", v1alpha1.CauseContainerRuntime))
	})

	It("holds up no repair while the console hangs", func() {
		start()
		cluster.EC2.Inject(ec2.Fault{Action: getConsole, Delay: time.Hour})
		h := database(pool)
		kill(h)
		expectMoved("db", 1, h)
		Eventually(incidentOf).WithArguments(h.Machine.Instance).Should(HaveField("First", HaveValue(HaveField("Missing", ContainElement(ContainSubstring("did not answer"))))))
	})
})
