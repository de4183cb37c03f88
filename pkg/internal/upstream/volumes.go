package upstream

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
)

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
