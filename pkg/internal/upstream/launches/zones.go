package launches

import (
	"context"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Avoid keeps a NodeClaim out of the zones of its pool's storm, unless it could launch nowhere else. It covers what
// repair does not launch itself, such as a node for the pods that Kubernetes has evicted from a dead one.
func (l *Limiter) Avoid(ctx context.Context, claim *v1.NodeClaim, cloud cloudprovider.CloudProvider) {
	pool := l.pools.Of(ctx, claim)
	if !pool.Enabled() {
		return
	}
	zones := lo.FromPtr(nodepool.StateOf.Value(pool).Storm).Zones
	if len(zones) == 0 {
		return
	}
	types, err := cloud.GetInstanceTypes(ctx, pool.NodePool)
	if err != nil {
		return // the launch will report it
	}
	types = lo.Filter(l.Mask(pool.Name, types), func(t *cloudprovider.InstanceType, _ int) bool {
		return resources.Fits(claim.Spec.Resources.Requests, t.Allocatable())
	})
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	if narrowed, _, ok := Narrow(requirements, types, corev1.NodeSelectorOpNotIn, zones...); ok {
		claim.Spec.Requirements = narrowed.NodeSelectorRequirements()
	}
}

// Narrow returns the requirements restricted to some zones, and the types that can launch there, if that leaves enough.
func Narrow(requirements scheduling.Requirements, types cloudprovider.InstanceTypes, operator corev1.NodeSelectorOperator,
	zones ...string) (scheduling.Requirements, cloudprovider.InstanceTypes, bool) {
	narrowed := scheduling.NewRequirements(requirements.Values()...)
	narrowed.Add(scheduling.NewRequirement(corev1.LabelTopologyZone, operator, zones...))
	left, types := narrowed.Get(corev1.LabelTopologyZone), Launchable(types, narrowed)
	_, _, err := types.SatisfiesMinValues(narrowed)
	return narrowed, types, err == nil && len(types) > 0 && left.Len() >= lo.FromPtrOr(left.MinValues(), 1)
}

// Launchable returns the types that the cloud has on offer within the requirements.
func Launchable(types []*cloudprovider.InstanceType, requirements scheduling.Requirements) cloudprovider.InstanceTypes {
	return lo.Filter(types, func(t *cloudprovider.InstanceType, _ int) bool {
		return t.Requirements.Intersects(requirements) == nil && t.Offerings.Launchable().HasCompatible(requirements)
	})
}
