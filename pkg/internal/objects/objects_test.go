package objects_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
)

func TestConditions(t *testing.T) {
	g := NewWithT(t)
	m := model.Machine("m", model.Uninitialized(time.Minute))
	before := m.Claim.DeepCopy()
	g.Expect(objects.Is(m.Claim, v1.ConditionTypeRegistered)).To(BeTrue())
	g.Expect(objects.Since(m.Claim, v1.ConditionTypeRegistered)).To(Equal(model.Ago(time.Minute).Time))
	for _, kind := range []string{v1.ConditionTypeInitialized, "Missing"} {
		g.Expect(objects.Is(m.Claim, kind)).To(BeFalse())
		g.Expect(objects.Since(m.Claim, kind)).To(BeZero())
	}
	g.Expect(m.Claim).To(Equal(before))
	g.Expect(objects.Ready(m.Node)).To(Equal(corev1.ConditionTrue))
	g.Expect(objects.Ready(nil)).To(BeEmpty())
}

func TestVetoed(t *testing.T) {
	const key = v1.DoNotRepairAnnotationKey
	for name, tc := range map[string]struct {
		options []model.Option
		want    bool
	}{
		"none":                     {nil, false},
		"false":                    {[]model.Option{model.Annotated(key, "false")}, false},
		"on the Node":              {[]model.Option{model.NodeAnnotated(key, "true")}, true},
		"with no Node":             {[]model.Option{model.Unregistered(0), model.Annotated(key, "true")}, true},
		"the Node cannot overrule": {[]model.Option{model.Annotated(key, "true"), model.NodeAnnotated(key, "false")}, true},
	} {
		m := model.Machine("m", tc.options...)
		NewWithT(t).Expect(objects.Vetoed(m.Claim, m.Node)).To(Equal(tc.want), name)
	}
}

func TestAnnotationPrefersTheNode(t *testing.T) {
	m := model.Machine("m", model.Annotated("key", "claim"), model.NodeAnnotated("key", "node"))
	for want, node := range map[string]*corev1.Node{"node": m.Node, "claim": nil} {
		got, _ := objects.Annotation(m.Claim, node, "key")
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
		NewWithT(t).Expect(objects.IsWorkload(pod)).To(Equal(tc.want), tc.owner)
	}
}

func TestTimes(t *testing.T) {
	g := NewWithT(t)
	now, soon, late := model.Now, model.Now.Add(1), model.Now.Add(2)
	g.Expect(objects.Latest(soon, late, time.Time{})).To(Equal(late))
	g.Expect(objects.Soonest(now, time.Time{}, late, now, soon)).To(Equal(soon))
	g.Expect(objects.Soonest(now, now)).To(BeZero())
}
