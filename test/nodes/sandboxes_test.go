//go:build linux

package nodes_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

var _ = Describe("A real node", func() {
	It("gets PodsCanStart=False for a broken CNI plugin, and not for a missing Secret", func() {
		start(v1alpha1.Repair{})
		sleeps := running("sleep 1000000")
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "web", Customize: sleeps, Replicas: 2, CPU: "1100m"}))
		Eventually(func() ([]corev1.Pod, error) { return cluster.ReadyPods(ctx, "web") }).Should(HaveLen(2))
		Eventually(func() ([]corev1.Pod, error) { return cluster.ReadyPods(ctx, "agent") }).Should(HaveLen(2))
		broken, sound := fleet.Machines()[0], fleet.Machines()[1]
		condition := func(node string) corev1.NodeCondition {
			return sim.NodeCondition(nodeNamed(node), v1alpha1.NodePodsCanStart)
		}
		events := func(reason, node string) []corev1.Event {
			var list corev1.EventList
			do(cluster.Client.List(ctx, &list, client.MatchingFields{"reason": reason}))
			return lo.Filter(list.Items, func(e corev1.Event, _ int) bool { return e.Source.Host == node })
		}

		must(broken.Run(`rm /run/cni/ptp && printf '#!/bin/sh\n[ $CNI_COMMAND != ADD ] && exec /run/tools/ptp\necho the plugin is broken >&2\nexit 1\n' >/run/cni/ptp && chmod +x /run/cni/ptp`))
		do(cluster.CreateDaemonSet(ctx, sim.Workload{Name: "logs", CPU: "1m", Customize: sleeps}))
		Eventually(events).WithArguments("FailedCreatePodSandBox", broken.Instance.NodeName).ShouldNot(BeEmpty())
		first := lo.EarliestBy(events("FailedCreatePodSandBox", broken.Instance.NodeName), func(e corev1.Event) time.Time { return e.FirstTimestamp.Time })
		// A start on the sound node that is certain to come after the failure.
		do(cluster.CreateDaemonSet(ctx, sim.Workload{Name: "metrics", CPU: "1m", Customize: sleeps}))
		Eventually(func() ([]corev1.Pod, error) { return cluster.ReadyPods(ctx, "metrics") }).Should(HaveLen(1))
		for _, name := range []string{"secret-a", "secret-b"} {
			do(cluster.CreateDaemonSet(ctx, sim.Workload{Name: name, CPU: "1m", Customize: func(t *corev1.PodTemplateSpec) {
				sleeps(t)
				t.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "key", MountPath: "/key"}}
				t.Spec.Volumes = []corev1.Volume{{Name: "key", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "missing"}}}}
			}}))
		}
		Eventually(events).WithArguments("FailedMount", sound.Instance.NodeName).Should(ContainElement(HaveField("Message", ContainSubstring(`"missing" not found`))))
		missingSince := time.Now()

		marked := must(cluster.WaitForCondition(ctx, broken.Instance.NodeName, v1alpha1.NodePodsCanStart, corev1.ConditionFalse))
		AddReportEntry("from the first failure to the condition", marked.LastTransitionTime.Sub(first.FirstTimestamp.Time).String()+": "+marked.Message)
		Expect(marked.Message).To(ContainSubstring("the plugin is broken"))
		Expect(sim.NodeCondition(nodeNamed(broken.Instance.NodeName), corev1.NodeReady).Status).To(Equal(corev1.ConditionTrue))

		must(broken.Run("ln -sf /run/tools/ptp /run/cni/ptp"))
		Expect(cluster.WaitForCondition(ctx, broken.Instance.NodeName, v1alpha1.NodePodsCanStart, corev1.ConditionTrue)).To(HaveField("Reason", "PodStarted"))
		Consistently(condition, max(time.Until(missingSince.Add(90*time.Second)), time.Second)).WithArguments(sound.Instance.NodeName).Should(BeZero())
		Expect(records()).To(BeEmpty())
	})
})
