package upstream

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
	nodes := k.inService(candidates)
	if shortlist.NeedsNeighbours(pods) {
		var all corev1.PodList
		if err := k.Client.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
			return scheduling.Results{}, err
		}
		byNode := lo.GroupBy(lo.Reject(lo.ToSlicePtr(all.Items), func(p *corev1.Pod, _ int) bool { return scheduling.IgnoredForTopology(p) }),
			func(p *corev1.Pod) string { return p.Spec.NodeName })
		for i := range nodes {
			nodes[i].Pods = byNode[nodes[i].Name]
		}
	}
	if list := shortlist.For(pods, nodes); len(list.Unseen) > 0 {
		results, err := k.simulateWithout(ctx, list.Unseen, candidates, opts)
		if err == nil && !list.TooShort(outcomeOf(results)) {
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

func outcomeOf(results scheduling.Results) shortlist.Outcome {
	o := shortlist.Outcome{Placed: map[string][]*corev1.Pod{}, Stranded: lo.Keys(results.PodErrors)}
	for _, claim := range results.NewNodeClaims {
		o.Launched = append(o.Launched, claim.Pods...)
	}
	for _, node := range results.ExistingNodes {
		if node.Initialized() {
			o.Placed[node.Name()] = node.Pods
		} else {
			o.Launched = append(o.Launched, node.Pods...)
		}
	}
	return o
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
