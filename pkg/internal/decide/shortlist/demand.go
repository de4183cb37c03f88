package shortlist

import (
	"encoding/json"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// needs is the part of a pod that a node can be held against by itself.
type needs struct {
	Requests    corev1.ResourceList
	Selector    map[string]string
	Terms       []corev1.NodeSelectorTerm
	Tolerations []corev1.Toleration
	Rules       rules
}

func needsOf(pod *corev1.Pod) needs {
	affinity := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).NodeAffinity)
	return needs{
		Requests: resources.RequestsForPods(pod), Selector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations, Rules: rulesOf(pod),
		Terms: lo.FromPtr(affinity.RequiredDuringSchedulingIgnoredDuringExecution).NodeSelectorTerms,
	}
}

func (n needs) namesNodes() bool {
	return lo.HasKey(n.Selector, corev1.LabelHostname) || slices.ContainsFunc(n.Terms, func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchFields) > 0 ||
			slices.ContainsFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return r.Key == corev1.LabelHostname })
	})
}

// demand stands for the pods that have the same needs.
type demand struct {
	sample     *corev1.Pod
	requests   corev1.ResourceList
	namesNodes bool
	suits      map[kind]bool
	rules      rules
	clash      func(Node) bool
	// choices counts the nodes that have been kept for those pods.
	pods, choices int
	// inDomain counts those among them that break none of the rules.
	inDomain map[string]int
}

// demandsOf puts the largest first, as they have the fewest nodes to choose from.
func demandsOf(pods []*corev1.Pod) []*demand {
	var demands []*demand
	byNeeds := map[string]*demand{}
	for _, pod := range pods {
		n := needsOf(pod)
		key := string(lo.Must(json.Marshal(n)))
		if byNeeds[key] == nil {
			byNeeds[key] = &demand{
				sample: pod, requests: n.Requests, namesNodes: n.namesNodes(), suits: map[kind]bool{},
				rules: n.Rules, clash: n.Rules.clash(), inDomain: map[string]int{},
			}
			demands = append(demands, byNeeds[key])
		}
		byNeeds[key].pods++
	}
	slices.SortStableFunc(demands, func(a, b *demand) int { return b.requests.Cpu().Cmp(*a.requests.Cpu()) })
	return demands
}

// mayFit is false only if such a pod cannot run on the node.
func (d *demand) mayFit(node Node, k kind) bool {
	suits, known := d.suits[k]
	if !known {
		suits = d.namesNodes || admits(node.Node, d.sample)
		d.suits[k] = suits
	}
	return suits && resources.Fits(d.requests, node.Free)
}

// wants reports whether the node is worth showing for these pods, and if so counts it. Their rules may leave them only
// one domain, so each gets a node for every pod, and one more to show whether it would have taken another.
func (d *demand) wants(node Node, k kind) bool {
	domain := d.rules.domain(node)
	few, fewHere := d.choices < choicesPerPod*d.pods, d.rules.exist() && d.inDomain[domain] <= d.pods
	if wanted := few || fewHere; !wanted || !d.mayFit(node, k) {
		return false
	}
	open := fewHere && !d.clash(node)
	d.choices++
	d.inDomain[domain] += lo.Ternary(open, 1, 0)
	return few || open
}

// admits reports whether the pod tolerates the node's taints and accepts its labels.
func admits(node *corev1.Node, pod *corev1.Pod) bool {
	binding := lo.Reject(node.Spec.Taints, func(t corev1.Taint, _ int) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
	matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return (matches || err != nil) && scheduling.Taints(binding).ToleratesPod(pod) == nil
}
