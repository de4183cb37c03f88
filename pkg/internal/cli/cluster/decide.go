package cluster

import (
	"context"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Decide runs the controller's own decision. It changes nothing in the cluster.
func (c *Cluster) Decide(ctx context.Context, world decide.World) decide.Plan {
	world.Shifted, world.Machines = map[string]bool{}, slices.Clone(world.Machines)
	for _, pool := range world.Pools {
		for _, zone := range nodepool.StateOf.Value(pool).ShiftedZones {
			world.Shifted[zone] = true
		}
	}
	loadOf := c.loader(ctx)
	for i := range world.Machines {
		m := &world.Machines[i]
		if m.Setback = machine.SetbackOf.Get(m.Claim); m.Setback != nil && !m.Setback.Brief {
			m.Setback.RetryAt = c.Now.Add(machine.SetbackDelay)
		}
		if decide.NeedsLoad(*m, world.Pools[m.PoolName()], c.Now) {
			m.Load = loadOf(m.Node)
		}
	}
	return decide.Decide(world, c.Now)
}

// loader stands in for the controller's, which needs an index that the API server lacks.
func (c *Cluster) loader(ctx context.Context) func(*corev1.Node) *machine.Load {
	var attachments storagev1.VolumeAttachmentList
	listed := sync.OnceValue(func() error { return listError("volumeattachments.storage.k8s.io", c.Client.List(ctx, &attachments)) })
	return func(node *corev1.Node) *machine.Load {
		pods, podsErr := c.Workload(ctx, node.Name)
		for _, err := range lo.Compact([]error{podsErr, listed()}) {
			c.Warn(err.Error() + "; nodes are assumed to have some")
		}
		return &machine.Load{
			Workload: podsErr != nil || len(pods) > 0,
			Volumes: listed() != nil || len(node.Status.VolumesAttached)+len(node.Status.VolumesInUse) > 0 ||
				slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName == node.Name }),
		}
	}
}
