package upstream

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/shortlist"
)

// repairSimulation finds room for pods that cannot be evicted yet, too: the drain's bound will move them.
var repairSimulation = disruption.SimulationOptions{IncludeBlockedCandidatePods: true}

// Simulate is upstream's scheduling simulation, on a shortlist of the nodes. It runs again on all of them if a pod
// found no place there and the others might have helped.
func (k *stock) Simulate(ctx context.Context, pods []*corev1.Pod, candidates []*disruption.Candidate, opts ...scheduling.Options) (scheduling.Results, error) {
	if list := shortlist.For(pods, k.inService(candidates)); len(list.Unseen) > 0 {
		results, err := k.simulateWithout(ctx, list.Unseen, candidates, opts)
		if err == nil && !list.TooShort(podsOf(results)) {
			return results, nil
		}
	}
	return k.simulateWithout(ctx, nil, candidates, opts)
}

// absent returns a candidate that has no pods, which takes its node out of a simulation.
func absent(node *state.StateNode) *disruption.Candidate {
	return &disruption.Candidate{StateNode: node}
}

func (k *stock) simulateWithout(ctx context.Context, unseen []shortlist.Node, candidates []*disruption.Candidate, opts []scheduling.Options) (scheduling.Results, error) {
	candidates = slices.Grow(slices.Clone(candidates), len(unseen))
	for _, node := range unseen {
		candidates = append(candidates, absent(&state.StateNode{Node: node.Node}))
	}
	ctx = context.WithValue(ctx, unseenKey{}, unseen)
	return disruption.SimulateScheduling(ctx, k.Client, k.Cluster, k.Provisioner, k.Clock, k.Recorder, opts, repairSimulation, candidates...)
}

// inService returns the initialized nodes that stay.
func (k *stock) inService(candidates []*disruption.Candidate) []shortlist.Node {
	leaving := sets.New(lo.Map(candidates, func(c *disruption.Candidate, _ int) string { return c.Name() })...)
	var nodes []shortlist.Node
	for n := range k.Cluster.Nodes() {
		if n.Node != nil && n.Registered() && n.Initialized() && !n.MarkedForDeletion() && !leaving.Has(n.Name()) {
			nodes = append(nodes, shortlist.Node{Node: n.Node, Free: n.Available()})
		}
	}
	return nodes
}

// podsOf tells the pods that got a place on a running node from the rest.
func podsOf(results scheduling.Results) (placed, leftOver []*corev1.Pod) {
	leftOver = lo.Keys(results.PodErrors)
	for _, claim := range results.NewNodeClaims {
		leftOver = append(leftOver, claim.Pods...)
	}
	for _, node := range results.ExistingNodes {
		if node.Initialized() {
			placed = append(placed, node.Pods...)
		} else {
			leftOver = append(leftOver, node.Pods...)
		}
	}
	return placed, leftOver
}

type unseenKey struct{}

// chargeUnseen takes the nodes that a simulation does not see off the pool's limits, as upstream does for the rest.
func chargeUnseen(ctx context.Context, pool *v1.NodePool) {
	unseen, _ := ctx.Value(unseenKey{}).([]shortlist.Node)
	if len(unseen) == 0 || len(pool.Spec.Limits) == 0 {
		return
	}
	var used corev1.ResourceList
	for _, node := range unseen {
		if node.Labels[v1.NodePoolLabelKey] == pool.Name {
			used = resources.MergeInto(used, (&state.StateNode{Node: node.Node}).Capacity())
		}
	}
	pool.Spec.Limits = v1.Limits(resources.Subtract(corev1.ResourceList(pool.Spec.Limits), used))
}
