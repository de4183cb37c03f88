package shortlist_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/shortlist"
)

// nodes are named by their zone and a number.
func nodes(n int, zone, freeCPU string, taints ...corev1.Taint) []shortlist.Node {
	return lo.Times(n, func(i int) shortlist.Node {
		name := fmt.Sprint(zone, i)
		return shortlist.Node{
			Node: &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelTopologyZone: zone}},
				Spec:       corev1.NodeSpec{Taints: taints},
			},
			Free: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(freeCPU), corev1.ResourcePods: resource.MustParse("10")},
		}
	})
}

func pod(cpu string, changes ...func(*corev1.PodSpec)) *corev1.Pod {
	p := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
	}}}}
	for _, change := range changes {
		change(&p.Spec)
	}
	return p
}

func selects(key, value string) func(*corev1.PodSpec) {
	return func(s *corev1.PodSpec) { s.NodeSelector = map[string]string{key: value} }
}

func requires(term corev1.NodeSelectorTerm) func(*corev1.PodSpec) {
	return func(s *corev1.PodSpec) {
		s.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
		}}
	}
}

func in(key, value string) []corev1.NodeSelectorRequirement {
	return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}
}

func tolerant(s *corev1.PodSpec) {
	s.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

var (
	hard = corev1.Taint{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}
	soft = corev1.Taint{Key: "dedicated", Effect: corev1.TaintEffectPreferNoSchedule}
)

type (
	fleet = [][]shortlist.Node
	pods  = []*corev1.Pod
)

func TestWhatIsShown(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes fleet
		pods  pods
		shown string
	}{
		"full nodes, but for one of each kind": {fleet{nodes(5, "a", "0"), nodes(5, "b", "0")}, pods{pod("1")}, "[a0 b0]"},
		"three choices for a pod":              {fleet{nodes(9, "a", "1")}, pods{pod("1")}, "[a0 a1 a2]"},
		"and for each pod":                     {fleet{nodes(9, "a", "1")}, pods{pod("1"), pod("1")}, "[a0 a1 a2 a3 a4 a5]"},
		"small nodes do not serve a large pod": {fleet{nodes(5, "a", "1"), nodes(5, "b", "4")}, pods{pod("1"), pod("4")}, "[a0 a1 a2 b0 b1 b2]"},
		"a selector":                           {fleet{nodes(5, "a", "1"), nodes(5, "b", "1")}, pods{pod("1", selects(corev1.LabelTopologyZone, "b"))}, "[a0 b0 b1 b2]"},
		"a taint":                              {fleet{nodes(5, "a", "1", hard), nodes(5, "b", "1")}, pods{pod("1")}, "[a0 b0 b1 b2]"},
		"a pod that names its node":            {fleet{nodes(5, "a", "0")}, pods{pod("1", selects(corev1.LabelHostname, "a4"))}, "[a0 a1 a2 a3 a4]"},
	} {
		t.Run(name, func(t *testing.T) {
			g, all := NewWithT(t), lo.Flatten(tc.nodes)
			list := shortlist.For(tc.pods, all)
			g.Expect(fmt.Sprint(lo.Map(list.Shown, func(n shortlist.Node, _ int) string { return n.Name }))).To(Equal(tc.shown))
			g.Expect(append(list.Shown, list.Unseen...)).To(ConsistOf(all))
		})
	}
}

func TestWhetherAnUnseenNodeMayTakeAPod(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes []shortlist.Node
		pods  pods
		want  bool
	}{
		"no pods":                  {nodes(3, "a", "1"), nil, false},
		"just enough room":         {nodes(3, "a", "1"), pods{pod("1")}, true},
		"too little":               {nodes(3, "a", "999m"), pods{pod("1")}, false},
		"room for one of them":     {nodes(3, "a", "1"), pods{pod("2"), pod("1")}, true},
		"another zone":             {nodes(3, "a", "1"), pods{pod("1", selects(corev1.LabelTopologyZone, "b"))}, false},
		"another zone by affinity": {nodes(3, "a", "1"), pods{pod("1", requires(corev1.NodeSelectorTerm{MatchExpressions: in(corev1.LabelTopologyZone, "b")}))}, false},
		"a taint":                  {nodes(3, "a", "1", hard), pods{pod("1")}, false},
		"that is tolerated":        {nodes(3, "a", "1", hard), pods{pod("1"), pod("1", tolerant)}, true},
		"or only a preference":     {nodes(3, "a", "1", soft), pods{pod("1")}, true},
		"a node by its label":      {nodes(3, "a", "1"), pods{pod("1", requires(corev1.NodeSelectorTerm{MatchExpressions: in(corev1.LabelHostname, "a2")}))}, true},
		"a node by its name":       {nodes(3, "a", "1"), pods{pod("1", requires(corev1.NodeSelectorTerm{MatchFields: in("metadata.name", "a2")}))}, true},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(shortlist.List{Unseen: tc.nodes}.TooShort(shortlist.Outcome{Stranded: tc.pods})).To(Equal(tc.want))
			NewWithT(t).Expect(shortlist.List{Unseen: tc.nodes}.TooShort(shortlist.Outcome{Launched: tc.pods})).To(Equal(tc.want))
		})
	}
}

func TestWhetherAnUnseenNodeMayMakeRoom(t *testing.T) {
	g, list := NewWithT(t), shortlist.List{Shown: nodes(1, "a", "3"), Unseen: nodes(1, "b", "1")}
	tooShort := func(placed, launched string) bool {
		return list.TooShort(shortlist.Outcome{Placed: map[string]pods{"a0": {pod(placed)}}, Launched: pods{pod(launched)}})
	}
	g.Expect(tooShort("1", "3")).To(BeTrue())
	g.Expect(tooShort("2", "3")).To(BeFalse(), "the pod in its way has nowhere else")
	g.Expect(tooShort("1", "4")).To(BeFalse(), "it fits on no node")
}
