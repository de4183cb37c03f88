package decide_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestADrainWaitsForItsUnplacedPodToFit(t *testing.T) {
	for name, tc := range map[string]struct {
		fault testutil.Option
		age   time.Duration
		rack  string
		want  decide.Action
		why   string
	}{
		"the label has yet to come": {sick, minute, "", decide.Await, "default/web to have somewhere to go: the node new lacks the label rack=a"},
		"it has come":               {sick, minute, "a", decide.Commit, "is ready"},
		"it does not come":          {sick, 5 * minute, "", decide.CallOff, "default/web would have nowhere to go: the node new lacks the label rack=a"},
		"the node has died":         {dead, minute, "", decide.Commit, "it is dead"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			repair := machine.Repair{StartedAt: testutil.Ago(tc.age), Replacements: []string{"new"}, Unplaced: []string{"default/web"}}
			like := newMachine("new", testutil.Healthy(tc.age), testutil.Replacing("old"))
			like.Node.Labels["rack"], like.Node.Status.Allocatable = tc.rack, corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
			w := world(nil, append(well(10), like, newMachine("old", tc.fault, testutil.Stored(machine.RepairOf, repair))))
			w.Pods = map[string][]*corev1.Pod{"old": {{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}, Spec: corev1.PodSpec{NodeSelector: map[string]string{"rack": "a"}},
			}}}
			step := decide.Decide(w, testutil.Now).Steps[0]
			g.Expect(step.Action).To(Equal(tc.want))
			g.Expect(step.Why()).To(ContainSubstring(tc.why))
		})
	}
}

func TestAReplacementIsKeptOnlyWhileItsRepairMayStartAgain(t *testing.T) {
	for name, tc := range map[string]struct {
		old  machine.Machine
		kept bool
	}{
		"due":       {newMachine("old", sick), true},
		"vetoed":    {newMachine("old", sick, vetoed), false},
		"recovered": {newMachine("old"), false},
	} {
		w := world(nil, append(well(10), tc.old, newMachine("new", testutil.Healthy(hour), testutil.Replacing("old"))))
		NewWithT(t).Expect(decide.Decide(w, testutil.Now).Needed).To(HaveLen(lo.Ternary(tc.kept, 1, 0)), name)
	}
}
