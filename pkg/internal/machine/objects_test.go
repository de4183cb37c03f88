package machine_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

func TestConditions(t *testing.T) {
	g := NewWithT(t)
	m := testutil.Machine("m", testutil.Uninitialized(time.Minute))
	before := m.Claim.DeepCopy()
	g.Expect(machine.Is(m.Claim, v1.ConditionTypeRegistered)).To(BeTrue())
	g.Expect(machine.Since(m.Claim, v1.ConditionTypeRegistered)).To(Equal(testutil.Ago(time.Minute).Time))
	for _, kind := range []string{v1.ConditionTypeInitialized, "Missing"} {
		g.Expect(machine.Is(m.Claim, kind)).To(BeFalse())
		g.Expect(machine.Since(m.Claim, kind)).To(BeZero())
	}
	g.Expect(m.Claim).To(Equal(before))
	g.Expect(machine.Ready(m.Node)).To(Equal(corev1.ConditionTrue))
	g.Expect(machine.Ready(nil)).To(BeEmpty())
}

func TestVetoed(t *testing.T) {
	const key = v1.DoNotRepairAnnotationKey
	for name, tc := range map[string]struct {
		options []testutil.Option
		want    bool
	}{
		"none":                     {nil, false},
		"false":                    {[]testutil.Option{testutil.Annotated(key, "false")}, false},
		"on the Node":              {[]testutil.Option{testutil.NodeAnnotated(key, "true")}, true},
		"with no Node":             {[]testutil.Option{testutil.Unregistered(0), testutil.Annotated(key, "true")}, true},
		"the Node cannot overrule": {[]testutil.Option{testutil.Annotated(key, "true"), testutil.NodeAnnotated(key, "false")}, true},
	} {
		m := testutil.Machine("m", tc.options...)
		NewWithT(t).Expect(machine.Vetoed(m.Claim, m.Node)).To(Equal(tc.want), name)
	}
}

func TestAnnotationPrefersTheNode(t *testing.T) {
	m := testutil.Machine("m", testutil.Annotated("key", "claim"), testutil.NodeAnnotated("key", "node"))
	for want, node := range map[string]*corev1.Node{"node": m.Node, "claim": nil} {
		got, _ := machine.Annotation(m.Claim, node, "key")
		NewWithT(t).Expect(got).To(Equal(want))
	}
}

func TestIsWorkload(t *testing.T) {
	for _, tc := range []struct {
		version, owner string
		phase          corev1.PodPhase
		want           bool
	}{
		{"apps/v1", "StatefulSet", corev1.PodRunning, true},
		{"apps/v1", "ReplicaSet", corev1.PodPending, true},
		{"batch/v1", "Job", corev1.PodSucceeded, false},
		{"apps/v1", "DaemonSet", corev1.PodRunning, false},
		{"v1", "Node", corev1.PodRunning, false},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{Phase: tc.phase}}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: tc.version, Kind: tc.owner}}
		NewWithT(t).Expect(machine.IsWorkload(pod)).To(Equal(tc.want), tc.owner)
	}
}

func TestTimes(t *testing.T) {
	g := NewWithT(t)
	now, soon, late := testutil.Now, testutil.Now.Add(1), testutil.Now.Add(2)
	g.Expect(lo.Latest(soon, late, time.Time{})).To(Equal(late))
	g.Expect(times.Soonest(now, time.Time{}, late, now, soon)).To(Equal(soon))
	g.Expect(times.Soonest(now, now)).To(BeZero())
}
