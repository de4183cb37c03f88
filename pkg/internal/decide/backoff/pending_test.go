package backoff_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestADelayGivesWayToPodsThatAStuckNodeWouldServe(t *testing.T) {
	const gpu = "example.com/gpu"
	type scene struct {
		failed launches
		node   machine.Machine
		pod    *corev1.Pod
		others []*corev1.Pod
	}
	one, startup := resource.MustParse("1"), corev1.Taint{Key: "example.com/agent", Effect: corev1.TaintEffectNoSchedule}
	wantsGPU := corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{gpu: one}}}}}
	forGPU := func(s *scene) {
		s.failed = blaming(nodepool.ByResource.Key(gpu), s.failed)
		s.node.Claim.Spec.Resources.Requests = corev1.ResourceList{gpu: one}
	}
	for name, tc := range map[string]struct {
		change   func(*scene)
		givesWay bool
	}{
		"a pod that tolerates the taint": {func(*scene) {}, true},
		"one that does not":              {func(s *scene) { s.pod.Spec.Tolerations = nil }, false},
		"a repair's taint": {func(s *scene) {
			s.node.Node.Spec.Taints = append(s.node.Node.Spec.Taints, v1.DisruptedNoScheduleTaint)
		}, true},
		"a launch has failed it already": {func(s *scene) { s.pod.CreationTimestamp = testutil.Ago(11 * time.Minute) }, false},
		"the node is not Ready":          {func(s *scene) { testutil.NotReady(time.Hour)(&s.node) }, false},
		"the node is an older, good one": {func(s *scene) { testutil.Initialize(&s.node, testutil.Now) }, false},
		"new machines no longer join":    {func(s *scene) { s.failed[1].Reason = v1alpha1.ReasonRegistrationTimeout }, false},
		"the pod lacks a resource":       {func(s *scene) { s.pod.Spec.Containers = wantsGPU.Containers }, false},
		"only a DaemonSet lacks it":      {forGPU, true},
		"another pending pod lacks it": {func(s *scene) {
			forGPU(s)
			s.others = []*corev1.Pod{{Spec: wantsGPU}}
		}, false},
		"another zone would do": {func(s *scene) { s.failed = blaming(nodepool.ByZone.Key("a"), s.failed) }, false},
		"the pod is tied to the zone": {func(s *scene) {
			s.failed = blaming(nodepool.ByZone.Key("a"), s.failed)
			s.pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "a"}
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			s := scene{failed: failing(2, "a", "large"), node: testutil.Machine("stuck", testutil.Uninitialized(time.Hour)), pod: &corev1.Pod{}}
			s.failed[0].Reason, s.failed[1].Reason = v1alpha1.ReasonInitializationTimeout, v1alpha1.ReasonInitializationTimeout
			s.node.Claim.Spec.StartupTaints, s.node.Node.Spec.Taints = []corev1.Taint{startup}, []corev1.Taint{startup}
			s.node.Node.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: one}
			s.pod.CreationTimestamp = testutil.Ago(time.Minute)
			s.pod.Spec.Tolerations = []corev1.Toleration{{Key: startup.Key, Operator: corev1.TolerationOpExists}}
			tc.change(&s)
			held := decided(s.failed)
			g.Expect(held.Delays).To(HaveLen(1))
			g.Expect(held.ForPods(append(s.others, s.pod), []machine.Machine{s.node}).Delays).To(HaveLen(lo.Ternary(tc.givesWay, 0, 1)))
		})
	}
}
