// Package shortlist picks the nodes that a scheduling simulation can do without. Upstream tries every pod on every
// node, which for a share of a large cluster is quadratic.
package shortlist

import (
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
)

// choicesPerPod leaves a pod somewhere else to go when its ports, volumes or neighbours rule a node out.
const choicesPerPod = 3

// Node is a node in service, with what its pods leave free.
type Node struct {
	*corev1.Node
	Free corev1.ResourceList
	// Pods are needed only where NeedsNeighbours says so.
	Pods []*corev1.Pod
}

// List is the nodes in service, split into those that a simulation is shown and the rest.
type List struct {
	Shown, Unseen []Node
}

// For shows each pod a few nodes that may take it. One of every kind is shown too, so that topology spread knows of
// every domain.
func For(pods []*corev1.Pod, nodes []Node) List {
	demands := demandsOf(pods)
	if lo.SomeBy(demands, func(d *demand) bool { return d.namesNodes }) {
		return List{Shown: nodes} // to such a pod no two nodes are alike
	}
	// In upstream's order, so that pods mostly go where it would have put them.
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	seen := map[kind]bool{}
	shown, unseen := lo.FilterReject(nodes, func(node Node, _ int) bool {
		k := kindOf(node)
		first := !seen[k]
		seen[k] = true
		return slices.ContainsFunc(demands, func(d *demand) bool { return d.wants(node, k) }) || first
	})
	return List{Shown: shown, Unseen: unseen}
}

// Outcome is what a simulation did with the pods.
type Outcome struct {
	// Placed holds, by node name, those that got a place on a running node.
	Placed map[string][]*corev1.Pod
	// Launched wait for a new node, and Stranded have nowhere to go.
	Launched, Stranded []*corev1.Pod
}

// TooShort reports whether the unseen nodes might have helped a pod that was left over: by taking it, or by taking a
// pod that was placed in its way. For a stranded pod it errs toward yes.
func (l List) TooShort(o Outcome) bool {
	launched := demandsOf(o.Launched)
	untouched := lo.Reject(l.Shown, func(node Node, _ int) bool { return len(o.Placed[node.Name]) > 0 })
	mayHelp := func(nodes []Node) bool {
		return mayTake(nodes, o.Stranded) || mayWelcome(nodes, untouched, launched)
	}
	return mayHelp(l.Unseen) || mayHelp(l.Shown) && mayTake(l.Unseen, lo.Flatten(lo.Values(o.Placed)))
}

// mayWelcome is mayTake with the pods' rules. If a node that was shown had room, no clash and no newcomer, and still did
// not get the pod, then its whole domain is closed to it.
func mayWelcome(nodes, untouched []Node, demands []*demand) bool {
	type place struct {
		*demand
		domain string
	}
	places := func(nodes []Node) map[place]bool {
		found := map[place]bool{}
		for _, node := range lo.Ternary(len(demands) > 0, nodes, nil) {
			k := kindOf(node)
			for _, d := range demands {
				if d.mayFit(node, k) && !d.clash(node) {
					found[place{d, d.rules.domain(node)}] = true
				}
			}
		}
		return found
	}
	closed := places(untouched)
	return lo.SomeBy(lo.Keys(places(nodes)), func(p place) bool { return !p.rules.exist() || !closed[p] })
}

func mayTake(nodes []Node, pods []*corev1.Pod) bool {
	demands := demandsOf(pods)
	return len(demands) > 0 && slices.ContainsFunc(nodes, func(node Node) bool {
		k := kindOf(node)
		return slices.ContainsFunc(demands, func(d *demand) bool { return d.mayFit(node, k) })
	})
}

// kind is the same for nodes that have the same taints and, but for the hostname, the same labels.
type kind uint64

var seed = maphash.MakeSeed()

func kindOf(node Node) kind {
	var sum uint64
	for key, value := range node.Labels {
		if key != corev1.LabelHostname {
			sum += maphash.Comparable(seed, [2]string{key, value})
		}
	}
	for _, taint := range node.Spec.Taints {
		sum += maphash.Comparable(seed, [3]string{taint.Key, taint.Value, string(taint.Effect)})
	}
	return kind(sum)
}
