package record_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
}

// A failure means that records which are already in clusters would be misread, or written twice.
func TestReleasedFormat(t *testing.T) {
	m := testutil.Machine("old", testutil.Healthy(time.Hour), testutil.Silent(10*time.Minute), testutil.Repairing("new"))
	m.Claim.UID, m.Claim.Status.ImageID, m.Claim.Labels[v1.CapacityTypeLabelKey] = "abc", "image", "spot"
	m.Node.Status.Conditions[0].Message = "silent"
	machine.FenceOf.Set(m.Node, machine.Fence{TerminatingAt: testutil.Now, GoneAt: testutil.Now, ReleasedAt: testutil.Now})
	daemon := pod("agent")
	daemon.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet"}}
	r := record.New(m, machine.Cause{
		Reason: v1alpha1.ReasonUnhealthy, Detail: "why", Initiator: "repair", At: testutil.Ago(0),
		UnhealthySince: testutil.Ago(10 * time.Minute), DueAt: testutil.Ago(5 * time.Minute), Replacements: []string{"new"},
	}, []*corev1.Pod{pod("b"), daemon, pod("a")})
	NewWithT(t).Expect(json.Marshal(r)).To(MatchJSON(`{
		"metadata": {"name": "old-ba7816bf", "labels": {"karpenter.sh/nodepool": "pool"}},
		"spec": {
			"reason": "Unhealthy", "detail": "why", "initiator": "repair", "time": "2030-01-07T12:00:00Z",
			"nodeClaim": "old", "node": "old", "nodePool": "pool", "providerID": "model://old",
			"imageID": "image", "instanceType": "large", "zone": "a", "capacityType": "spot", "age": "1h1m0s",
			"evidence": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "message": "silent", "since": "2030-01-07T11:50:00Z"}],
			"pods": ["shop/a", "shop/b"], "podCount": 2, "replacements": ["new"],
			"steps": [
				{"name": "Created", "time": "2030-01-07T10:59:00Z"}, {"name": "Launched", "time": "2030-01-07T10:59:00Z"},
				{"name": "Registered", "time": "2030-01-07T11:00:00Z"}, {"name": "Initialized", "time": "2030-01-07T11:00:00Z"},
				{"name": "Unhealthy", "time": "2030-01-07T11:50:00Z"}, {"name": "Due", "time": "2030-01-07T11:55:00Z"},
				{"name": "RepairStarted", "time": "2030-01-07T12:00:00Z"}, {"name": "Deleted", "time": "2030-01-07T12:00:00Z"},
				{"name": "InstanceTerminating", "time": "2030-01-07T12:00:00Z"}, {"name": "InstanceGone", "time": "2030-01-07T12:00:00Z"},
				{"name": "PodsReleased", "time": "2030-01-07T12:00:00Z"}
			]
		}
	}`))
}

func TestARecordIsBounded(t *testing.T) {
	g, m, huge := NewWithT(t), testutil.Machine("old"), strings.Repeat("é\x1b\x00\xff\n", 20000)
	for n := range 100 {
		m.Node.Status.Conditions = append(m.Node.Status.Conditions, corev1.NodeCondition{
			Type: corev1.NodeConditionType(fmt.Sprint(n, huge)), Status: corev1.ConditionTrue, Reason: huge, Message: huge,
		})
	}
	r := record.New(m, machine.Cause{Detail: huge, Initiator: huge, Replacements: make([]string, 100)}, lo.Times(300, func(n int) *corev1.Pod { return pod(fmt.Sprint(n)) }))
	g.Expect([]int{len(r.Spec.Pods), int(r.Spec.PodCount), len(r.Spec.Evidence)}).To(Equal([]int{50, 300, 10}))
	encoded := string(lo.Must(json.Marshal(r)))
	g.Expect(len(encoded)).To(BeNumerically("<", 12000))
	g.Expect(encoded).NotTo(ContainSubstring(`\`))
}

func TestNamesAreValidAndDistinct(t *testing.T) {
	g := NewWithT(t)
	orphan := func(id string) *v1.NodeClaim { return &v1.NodeClaim{Status: v1.NodeClaimStatus{ProviderID: id}} }
	names := lo.Map([]*v1.NodeClaim{
		{ObjectMeta: metav1.ObjectMeta{Name: "same", UID: "1"}}, {ObjectMeta: metav1.ObjectMeta{Name: "same", UID: "2"}},
		{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("a", 253), UID: "3"}}, {ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("a.", 126) + "a", UID: "4"}},
		orphan("aws:///a/i-1"), orphan("aws:///b/i-1"), orphan("other://Not_A_Name"), orphan(""),
	}, func(claim *v1.NodeClaim, _ int) string { return record.Name(claim) })
	g.Expect(lo.FindDuplicates(names)).To(BeEmpty())
	g.Expect(names).To(HaveEach(WithTransform(validation.IsDNS1123Subdomain, BeEmpty())))
}

func TestAnOrphansTagIsNoLabel(t *testing.T) {
	r := record.New(machine.Machine{Claim: testutil.Claim("i-1", "not a label!", "a", testutil.Now)}, machine.Cause{At: testutil.Ago(0)}, nil)
	NewWithT(t).Expect(r).To(And(HaveField("Labels", BeEmpty()), HaveField("Spec.NodeClaim", BeEmpty())))
}

func TestMergeKeepsTheFirstMention(t *testing.T) {
	deleted, removed := record.At(v1alpha1.StepDeleted, testutil.Now), record.At(v1alpha1.StepRemoved, testutil.Now)
	NewWithT(t).Expect(record.Merge(removed, deleted, record.At(v1alpha1.StepDeleted, testutil.Now.Add(-time.Hour)), record.At(v1alpha1.StepDue, time.Time{}))).
		To(HaveExactElements(deleted[0], removed[0]))
}
