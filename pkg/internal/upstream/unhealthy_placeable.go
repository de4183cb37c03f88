package upstream

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/shortlist"
)

// placeable reports whether capacity alone stands between the pod and a place: some pool could make a node that it
// accepts, or some other node would do if it had room. Any other pod would hold its sick node for ever.
func (u *unhealthy) placeable(ctx context.Context, pod *corev1.Pod, err error) bool {
	if provisioning.IsDRAError(err) {
		return false // upstream does not try these
	}
	for _, pool := range u.stock.Pools.All(ctx) {
		if accepts(pod, provisioning.NewNodeClaimTemplate(pool.DeepCopy())) {
			return true
		}
	}
	for node := range u.stock.Cluster.Nodes() {
		if node.Node != nil && node.Node.Name != pod.Spec.NodeName && shortlist.Admits(node.Node, pod) {
			return true
		}
	}
	return false
}

// accepts leaves the pool's taints out: whoever tainted a pool since the pod started there has not asked to lose the pod.
func accepts(pod *corev1.Pod, template *provisioning.NodeClaimTemplate) bool {
	required := lo.FromPtr(lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution)
	return slices.ContainsFunc(lo.CoalesceSliceOrEmpty(required.NodeSelectorTerms, []corev1.NodeSelectorTerm{{}}), func(term corev1.NodeSelectorTerm) bool {
		needs := scheduling.NewLabelRequirements(pod.Spec.NodeSelector)
		needs.Add(scheduling.NewNodeSelectorRequirements(term.MatchExpressions...).Values()...)
		return len(term.MatchFields) == 0 && template.Requirements.IsCompatible(needs, scheduling.AllowUndefinedWellKnownLabels)
	})
}
