package shortlist

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// rules are what keeps a pod off a node that has room for it. Upstream launches a node rather than break a preference,
// so preferences count too.
type rules struct {
	// Keys are the labels, but for the hostname, by which the pod's volumes and neighbours divide the cluster into domains.
	Keys  []string
	Ports []scheduling.HostPort
	Caps  []limit
}

// limit is how many pods of a sort a node may have before it takes this one.
type limit struct {
	Namespaces []string
	Selector   *metav1.LabelSelector
	Most       int
}

// rulesOf returns none for a pod that has a rule that they cannot express.
func rulesOf(pod *corev1.Pod) rules {
	r := rules{Ports: scheduling.GetHostPorts(pod)}
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }) {
		r.Keys = []string{corev1.LabelTopologyZone}
	}
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		switch {
		case spread.TopologyKey != corev1.LabelHostname:
			r.Keys = append(r.Keys, spread.TopologyKey)
		case len(spread.MatchLabelKeys) > 0:
			return rules{}
		default:
			r.Caps = append(r.Caps, limit{[]string{pod.Namespace}, spread.LabelSelector, int(spread.MaxSkew) - 1})
		}
	}
	affinity := lo.FromPtr(pod.Spec.Affinity)
	together := termsOf(lo.FromPtr(affinity.PodAffinity))
	for i, term := range append(together, termsOf(corev1.PodAffinity(lo.FromPtr(affinity.PodAntiAffinity)))...) {
		switch {
		case term.TopologyKey != corev1.LabelHostname:
			r.Keys = append(r.Keys, term.TopologyKey)
		case i < len(together) || term.NamespaceSelector != nil:
			return rules{}
		default:
			r.Caps = append(r.Caps, limit{lo.CoalesceSliceOrEmpty(term.Namespaces, []string{pod.Namespace}), term.LabelSelector, 0})
		}
	}
	return lo.Ternary(len(pod.Spec.ResourceClaims) > 0, rules{}, r)
}

func termsOf(a corev1.PodAffinity) []corev1.PodAffinityTerm {
	return slices.Concat(a.RequiredDuringSchedulingIgnoredDuringExecution,
		lo.Map(a.PreferredDuringSchedulingIgnoredDuringExecution, func(w corev1.WeightedPodAffinityTerm, _ int) corev1.PodAffinityTerm { return w.PodAffinityTerm }))
}

// NeedsNeighbours reports whether the nodes' Pods must be filled in for these pods.
func NeedsNeighbours(pods []*corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		r := rulesOf(pod)
		return len(r.Ports)+len(r.Caps) > 0
	})
}

func (r rules) exist() bool { return len(r.Keys)+len(r.Ports)+len(r.Caps) > 0 }

// domain is the same for nodes that the pod's volumes and its rules on zones and the like cannot tell apart.
func (r rules) domain(node Node) (domain string) {
	for _, key := range r.Keys {
		domain += node.Labels[key] + "/"
	}
	return domain
}

// clash returns the test of whether a node's own pods keep this one off it.
func (r rules) clash() func(Node) bool {
	selectors := lo.Map(r.Caps, func(c limit, _ int) labels.Selector {
		selector, err := metav1.LabelSelectorAsSelector(c.Selector)
		return lo.Ternary(err == nil, selector, labels.Nothing())
	})
	return func(node Node) bool {
		for i, c := range r.Caps {
			if lo.CountBy(node.Pods, func(p *corev1.Pod) bool {
				return slices.Contains(c.Namespaces, p.Namespace) && selectors[i].Matches(labels.Set(p.Labels))
			}) > c.Most {
				return true
			}
		}
		return len(r.Ports) > 0 && slices.ContainsFunc(node.Pods, func(p *corev1.Pod) bool {
			return slices.ContainsFunc(scheduling.GetHostPorts(p), func(taken scheduling.HostPort) bool { return slices.ContainsFunc(r.Ports, taken.Matches) })
		})
	}
}
