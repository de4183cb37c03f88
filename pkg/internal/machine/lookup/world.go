package lookup

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Complete adds what a plan needs beyond the pools and the machines, which is little unless something is wrong. loadOf
// returns nil if it cannot tell.
func Complete(ctx context.Context, reader client.Reader, world *decide.World, now time.Time, loadOf func(*corev1.Node) *machine.Load) error {
	var losses []nodepool.Loss
	for _, pool := range world.Pools {
		losses = append(losses, nodepool.StateOf.Value(pool).Losses.Batches...)
	}
	whole := sets.New[string]()
	for i := range world.Machines {
		if m, pool := &world.Machines[i], world.Pools[world.Machines[i].PoolName()]; decide.NeedsLoad(*m, pool, now) {
			if m.Load = loadOf(m.Node); !whole.Has(m.PoolName()) && decide.NeedsPeers(*m, pool, losses, now) {
				whole.Insert(m.PoolName())
			}
		}
	}
	for i := range world.Machines {
		if m := &world.Machines[i]; m.Load == nil && m.Node != nil && whole.Has(m.PoolName()) {
			m.Load = loadOf(m.Node)
		}
	}
	if !slices.ContainsFunc(losses, func(b nodepool.Loss) bool { return b.Proven < b.Nodes }) {
		return nil
	}
	pods, err := Pods(ctx, reader, "")
	world.Unscheduled = Workload(pods)
	return err
}

// Loader returns a loadOf for a cache that has upstream's indexes.
func Loader(ctx context.Context, cache client.Reader) func(*corev1.Node) *machine.Load {
	return func(node *corev1.Node) *machine.Load {
		load, err := LoadOf(ctx, cache, node.Name)
		return lo.Ternary(err == nil, &load, nil)
	}
}

// Workload describes the pods that are more than fixtures of their node.
func Workload(pods []*corev1.Pod) []machine.Pod {
	return lo.FilterMap(pods, func(pod *corev1.Pod, _ int) (machine.Pod, bool) {
		if !machine.IsWorkload(pod) {
			return machine.Pod{}, false
		}
		return machine.PodOf(pod), true
	})
}
