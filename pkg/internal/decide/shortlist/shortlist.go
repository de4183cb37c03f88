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
		i := slices.IndexFunc(demands, func(d *demand) bool { return d.mayFit(node, k) })
		if i < 0 {
			return first
		}
		if demands[i].choices++; demands[i].choices == choicesPerPod*demands[i].pods {
			demands = slices.Delete(demands, i, i+1)
		}
		return true
	})
	return List{Shown: shown, Unseen: unseen}
}

// TooShort reports whether the unseen nodes might have helped a pod that was left over: by taking it, or by taking a
// pod that was placed in its way. It errs toward yes.
func (l List) TooShort(placed, leftOver []*corev1.Pod) bool {
	return mayTake(l.Unseen, leftOver) || mayTake(l.Shown, leftOver) && mayTake(l.Unseen, placed)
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
