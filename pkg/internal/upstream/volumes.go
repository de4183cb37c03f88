package upstream

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
)

// evictInstead turns the eviction queue's deletion of a pod at a drain's deadline, whoever set that, into an eviction
// if the pod's PodDisruptionBudget still binds. It reports whether it has dealt with the pod.
func (c *decoratedClient) evictInstead(ctx context.Context, pod *corev1.Pod, opts []client.DeleteOption) (bool, error) {
	if len(machine.ClaimsOf(pod)) == 0 {
		return false, nil
	}
	var node corev1.Node
	if err := c.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node); err != nil {
		return client.IgnoreNotFound(err) != nil, err
	}
	local, err := lookup.LocalClaims(ctx, c.Client, &node)
	if err != nil || len(local) == 0 {
		return err != nil, err
	}
	m := machine.Claimless(&node)
	if claim, err := nodeutils.NodeClaimForNode(ctx, c.Client, &node); err == nil {
		m.Claim = claim
	} else if nodeutils.IgnoreDuplicateNodeClaimError(nodeutils.IgnoreNodeClaimNotFoundError(err)) != nil {
		return true, err
	}
	m.Load = &machine.Load{Local: local}
	if !decide.BudgetBinds(pod, m, c.stock.Pools.Of(ctx, &node)) {
		return false, nil
	}
	eviction := &policyv1.Eviction{DeleteOptions: (&client.DeleteOptions{}).ApplyOptions(opts).AsDeleteOptions()}
	return true, c.SubResource("eviction").Create(ctx, pod, eviction)
}

type lostVolumesKey struct{}

// withLostVolumes has a simulation treat the pods of those machines as they will be with new claims. Upstream does so
// only for a local or hostPath volume that is tied to a hostname, and finds no room for the pod of any other.
func withLostVolumes(ctx context.Context, steps []decide.Step) context.Context {
	var lost []string
	for _, step := range steps {
		for _, claim := range step.Carries().Local {
			lost = append(lost, claim.Volume)
		}
	}
	return context.WithValue(ctx, lostVolumesKey{}, lost)
}

func unpinIfLost(ctx context.Context, volume *corev1.PersistentVolume) {
	if lost, _ := ctx.Value(lostVolumesKey{}).([]string); slices.Contains(lost, volume.Name) {
		volume.Spec.NodeAffinity = nil
	}
}
