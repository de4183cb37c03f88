package launches

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

const staticProvisioner = "static.provisioning"

// provisioners are the controllers of upstream's that add capacity. Every other launch is a replacement.
var provisioners = []string{"provisioner", staticProvisioner}

// binding returns the part of a pool's backoff that binds the caller. Whatever cannot be read lifts nothing.
func (l *Limiter) binding(ctx context.Context, pool *v1.NodePool, held backoff.Backoff) backoff.Backoff {
	if len(held.Delays) == 0 || !slices.Contains(provisioners, injection.GetControllerName(ctx)) {
		return held
	}
	pods, err := lookup.Pods(ctx, l.cache, "")
	if err != nil {
		return held
	}
	members, err := l.members(ctx, pool.Name)
	if err != nil {
		return held
	}
	offered := scheduling.NewNodeSelectorRequirementsWithMinValues(pool.Spec.Template.Spec.Requirements...)
	offered.Add(scheduling.NewLabelRequirements(lo.Assign(pool.Spec.Template.Labels, map[string]string{v1.NodePoolLabelKey: pool.Name})).Values()...)
	return held.ForPods(lo.Filter(pods, func(pod *corev1.Pod, _ int) bool {
		return podutils.IsProvisionable(pod) && offered.IsCompatible(scheduling.NewStrictPodRequirements(pod), scheduling.AllowUndefinedWellKnownLabels)
	}), members)
}

// Closed reports whether a static pool may launch nothing toward its replicas. Its provisioner watches no pods, so where
// one could open the pool, the next Publish has it look again.
func (l *Limiter) Closed(ctx context.Context, name string) bool {
	held, pool := l.Of(name), l.pools.All(ctx)[name]
	if pool != nil {
		held = l.binding(injection.WithControllerName(ctx, staticProvisioner), pool.NodePool, held)
	}
	if slices.ContainsFunc(held.Delays, backoff.Delay.MayGiveWay) {
		l.turnedAway.Store(name, struct{}{})
	}
	return held.Closed(l.clock.Now())
}

// Withhold keeps a pod from the pools in which its workload is backing off. The pod may share its parts with the cache.
func (l *Limiter) Withhold(pod *corev1.Pod) {
	var pools []string
	for name, b := range lo.FromPtr(l.published.Load()) {
		if len(b.Delays) > 0 && slices.Contains(b.Names(nodepool.ByWorkload, l.clock.Now()), machine.WorkloadOf(pod)) {
			pools = append(pools, name)
		}
	}
	if len(pools) == 0 {
		return
	}
	affinity := cmp.Or(pod.Spec.Affinity.DeepCopy(), &corev1.Affinity{})
	affinity.NodeAffinity = cmp.Or(affinity.NodeAffinity, &corev1.NodeAffinity{})
	required := cmp.Or(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{})
	required.NodeSelectorTerms = lo.CoalesceSliceOrEmpty(required.NodeSelectorTerms, make([]corev1.NodeSelectorTerm, 1))
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: v1.NodePoolLabelKey, Operator: corev1.NodeSelectorOpNotIn, Values: pools})
	}
	affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = required
	pod.Spec.Affinity = affinity
}
