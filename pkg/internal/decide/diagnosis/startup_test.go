package diagnosis_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func initializedSays(value metav1.ConditionStatus, reason, message string) testutil.Option {
	return func(m *machine.Machine) {
		testutil.SetClaimCondition(m.Claim, v1.ConditionTypeInitialized, value, testutil.Now)
		last := &m.Claim.Status.Conditions[len(m.Claim.Status.Conditions)-1]
		last.Reason, last.Message = reason, message
	}
}

func TestAStuckNodeSaysWhatItWaitsFor(t *testing.T) {
	taint := func(key string) testutil.Option {
		return func(m *machine.Machine) {
			m.Node.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
		}
	}
	startup := func(m *machine.Machine) { m.Claim.Spec.StartupTaints = m.Node.Spec.Taints }
	wantsGPU := func(m *machine.Machine) {
		m.Claim.Spec.Resources.Requests = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
	}
	unlabelled := func(m *machine.Machine) { delete(m.Node.Labels, corev1.LabelInstanceTypeStable) }
	for _, tc := range []struct {
		name string
		with options
		want string
	}{
		{"startup taint", options{taint("cni"), startup}, "the startup taint cni:NoSchedule to be removed"},
		{"ephemeral taint", options{taint(corev1.TaintNodeNotReady)}, "the taint node.kubernetes.io/not-ready:NoSchedule to be removed"},
		{"extended resource", options{wantsGPU, taint("dedicated")}, "the resource nvidia.com/gpu to be registered"},
		{"DRA driver", options{initializedSays("Unknown", "DRA", "gpu.example.com")}, "the condition Initialized, which is Unknown (DRA: gpu.example.com)"},
		{"never Ready", options{testutil.NotReady(hour), taint(corev1.TaintNodeNotReady)}, "the node to be Ready, as Ready is False (KubeletNotReady)"},
		{"never posted", options{wantsGPU, func(m *machine.Machine) { m.Node.Status.Conditions = nil }}, "the kubelet to post its status"},
		{"given up for silent", options{testutil.Condition("Ready", "Unknown", "NodeStatusNeverUpdated", hour)}, "the kubelet to post its status"},
		{"no instance type", options{unlabelled}, "the label node.kubernetes.io/instance-type"},
		{"stale condition", options{testutil.Healthy(hour), initializedSays("False", "Old", "gone")}, "the condition Initialized, which is False (Old: gone)"},
		{"Node deleted", options{func(m *machine.Machine) { m.Node = nil }}, "its Node, which no longer exists"},
		{"several", options{unlabelled, wantsGPU}, "the label node.kubernetes.io/instance-type; the resource nvidia.com/gpu to be registered"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			g := NewWithT(t)
			v := diagnose(append(options{testutil.Uninitialized(hour)}, tc.with...)...)
			g.Expect(v.Due).To(BeTrue())
			g.Expect(v.Unhealthy).To(BeFalse(), "a booting node must not count toward a storm")
			g.Expect(v.Fault.Reason).To(Equal(v1alpha1.ReasonInitializationTimeout))
			g.Expect(v.Fault.Detail).To(Equal("waiting for " + tc.want))
		})
	}
}

func TestConfiguredTimeouts(t *testing.T) {
	for _, tc := range []struct {
		block v1alpha1.Repair
		with  testutil.Option
		want  string
	}{
		{v1alpha1.Repair{InitializationTimeout: v1alpha1.Never}, testutil.Uninitialized(999 * hour), "no verdict"},
		{v1alpha1.Repair{InitializationTimeout: "10s"}, testutil.Uninitialized(10 * second), "Stuck due, launch failed"},
		{v1alpha1.Repair{RegistrationTimeout: "30m"}, testutil.Unregistered(20 * minute), "Stuck in 10m"},
		{v1alpha1.Repair{RegistrationTimeout: "1m"}, testutil.Unregistered(minute), "Stuck due, launch failed"},
	} {
		m := testutil.Machine("m", tc.with)
		NewWithT(t).Expect(summary(diagnosis.Diagnose(testutil.Config(tc.block), m.Claim, m.Node, testutil.Now))).To(Equal(tc.want))
	}
}
