package diagnosis_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestNoTimerRunsBeforeTheInitializedConditionIsSet(t *testing.T) {
	g := NewWithT(t)
	cfg := testutil.Config(v1alpha1.Repair{Policies: []v1alpha1.Policy{{ConditionType: "GPUReady", ConditionStatus: corev1.ConditionFalse}}})
	m := testutil.Machine("slow", testutil.Uninitialized(20*time.Minute))
	m.Node.Labels[v1.NodeInitializedLabelKey] = "true"
	g.Expect(diagnosis.Diagnose(cfg, m.Claim, m.Node, testutil.Now).Proven(testutil.Now)).To(BeFalse())
	testutil.Condition("GPUReady", corev1.ConditionFalse, "", 20*time.Minute)(&m)
	g.Expect(diagnosis.Diagnose(cfg, m.Claim, m.Node, testutil.Now)).To(And(HaveField("Unhealthy", true), HaveField("Due", false)))
}
