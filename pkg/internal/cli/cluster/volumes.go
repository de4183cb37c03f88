package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Nodes lists every Node, Karpenter's or not.
func Nodes(world decide.World) []*corev1.Node {
	return slices.Concat(world.OtherNodes, lo.FilterMap(world.Machines, func(m machine.Machine, _ int) (*corev1.Node, bool) { return m.Node, m.Node != nil }))
}

// storage is a machine.Storage that lists each kind once, when it is first asked.
type storage struct {
	nodes   []*corev1.Node
	volumes func() map[string][]*corev1.PersistentVolume
	claims  func() map[client.ObjectKey]*corev1.PersistentVolumeClaim
}

func (c *Cluster) storage(ctx context.Context, world decide.World) storage {
	const consequence = "a node that is held for its local volumes is not shown as held"
	return storage{
		nodes: Nodes(world),
		volumes: sync.OnceValue(func() map[string][]*corev1.PersistentVolume {
			var all corev1.PersistentVolumeList
			c.Without(c.list(ctx, "persistentvolumes", &all), consequence)
			pinned := map[string][]*corev1.PersistentVolume{}
			for _, volume := range lo.ToSlicePtr(all.Items) {
				for _, pin := range machine.Pins(volume) {
					pinned[pin] = append(pinned[pin], volume)
				}
			}
			return pinned
		}),
		claims: sync.OnceValue(func() map[client.ObjectKey]*corev1.PersistentVolumeClaim {
			var all corev1.PersistentVolumeClaimList
			c.Without(c.list(ctx, "persistentvolumeclaims", &all), consequence)
			return lo.KeyBy(lo.ToSlicePtr(all.Items), func(claim *corev1.PersistentVolumeClaim) client.ObjectKey { return client.ObjectKeyFromObject(claim) })
		}),
	}
}

func (s storage) Pinned(value string) []*corev1.PersistentVolume { return s.volumes()[value] }

func (s storage) Claim(key client.ObjectKey) *corev1.PersistentVolumeClaim { return s.claims()[key] }

func (s storage) Labelled(key, value string) []*corev1.Node {
	return lo.Filter(s.nodes, func(node *corev1.Node, _ int) bool { return node.Labels[key] == value })
}

// Stranded returns the pools' stranded claims that still exist: the command for one that has been made anew would
// delete good data.
func (c *Cluster) Stranded(ctx context.Context, pools map[string]*nodepool.Pool) []machine.Stranded {
	stored := lo.FlatMap(slices.Sorted(maps.Keys(pools)), func(name string, _ int) []machine.Stranded { return pools[name].State.Stranded })
	if len(stored) == 0 {
		return nil
	}
	var claims corev1.PersistentVolumeClaimList
	if err := c.list(ctx, "persistentvolumeclaims", &claims); err != nil {
		c.Without(err, "a claim that is shown as stranded may have been made anew since")
		return stored
	}
	return lo.Filter(stored, func(s machine.Stranded, _ int) bool {
		return slices.ContainsFunc(claims.Items, func(claim corev1.PersistentVolumeClaim) bool { return claim.UID == s.UID })
	})
}
