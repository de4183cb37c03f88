package lookup

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// LoadFunc says what a machine carries. It returns nil if it cannot tell.
type LoadFunc func(machine.Machine) *machine.Load

// Complete adds what a plan needs beyond the pools and the machines, which is little unless something is wrong.
func Complete(ctx context.Context, reader client.Reader, world *decide.World, now time.Time, loadOf LoadFunc) (err error) {
	loads := addLoads(world, now, loadOf)
	if err := addPods(ctx, reader, world); err != nil {
		return &ListError{"pods", err}
	}
	world.PDBs, err = pdbsIn(ctx, reader, namespacesOf(world, loads))
	if err != nil || !slices.ContainsFunc(loads, func(l machine.Load) bool { return len(l.Local) > 0 }) {
		return err
	}
	pods, err := Pods(ctx, reader, "")
	if err != nil {
		return &ListError{"pods", err}
	}
	world.Unscheduled = machine.LoadOf(&corev1.Node{}, pods, false, nil).Pods
	return nil
}

// addLoads returns the loads of the machines that need theirs. It also adds those of their peers, where those count.
func addLoads(world *decide.World, now time.Time, loadOf LoadFunc) (loads []machine.Load) {
	machines, whole := lo.ToSlicePtr(world.Machines), sets.New[string]()
	for _, m := range machines {
		pool := world.Pools[m.PoolName()]
		if !decide.NeedsLoad(*m, pool, now) {
			continue
		}
		m.Load = loadOf(*m)
		loads = append(loads, m.Carries())
		if !whole.Has(m.PoolName()) && decide.NeedsPeers(*m, pool, now) {
			whole.Insert(m.PoolName())
		}
	}
	for _, m := range machines {
		if m.Load == nil && m.Node != nil && whole.Has(m.PoolName()) {
			m.Load = loadOf(*m)
		}
	}
	return loads
}

// namespacesOf returns those of the loads' pods, and of the pools' outages.
func namespacesOf(world *decide.World, loads []machine.Load) sets.Set[string] {
	namespaces := sets.New[string]()
	for _, pool := range world.Pools {
		for pdb := range pool.State.Outages {
			namespaces.Insert(path.Dir(pdb))
		}
	}
	for _, load := range loads {
		for _, pod := range load.Objects {
			namespaces.Insert(pod.Namespace)
		}
	}
	return namespaces
}

// Loader returns a LoadFunc for a cache that has upstream's indexes.
func Loader(ctx context.Context, cache client.Reader) LoadFunc {
	return func(m machine.Machine) *machine.Load {
		load, err := Carried(ctx, cache, m)
		return lo.Ternary(err == nil, &load, nil)
	}
}
