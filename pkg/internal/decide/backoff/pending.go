package backoff

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/fit"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// ForPods returns the backoff as it binds a launch for these pending pods. A replacement must initialize, but a pod only
// needs a node that takes it. So a delay gives way to a pod that one of the pool's uninitialized nodes would take, until
// a launch that was made while the pod waited has failed.
func (b Backoff) ForPods(pods []*corev1.Pod, members []machine.Machine) Backoff {
	b.Delays = lo.Reject(b.Delays, func(d Delay, _ int) bool {
		if !d.MayGiveWay() {
			return false
		}
		stuck := lo.Filter(members, func(m machine.Machine, _ int) bool { return d.shownBy(m) })
		served := func(pod *corev1.Pod) bool {
			return slices.ContainsFunc(stuck, func(m machine.Machine) bool { return takes(m, pod) })
		}
		// Giving way would also launch for the very pods whose resource never comes.
		if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return d.asksForResource(pod) && !served(pod) }) {
			return false
		}
		return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			return pod.CreationTimestamp.After(d.LaunchedAt) && d.starves(pod) && served(pod)
		})
	})
	return b
}

// MayGiveWay reports whether the delay's latest failure was a machine of the pool's own that at least joined.
func (d Delay) MayGiveWay() bool {
	return d.Reason == v1alpha1.ReasonInitializationTimeout && nodepool.ByHost.Name(d.Key) == ""
}

// shownBy reports whether the machine shows what the delay's launches come to: Ready, and not initialized.
func (d Delay) shownBy(m machine.Machine) bool {
	if m.Deleting() || machine.Ready(m.Node) != corev1.ConditionTrue {
		return false
	}
	if !machine.Is(m.Claim, v1.ConditionTypeRegistered) || machine.Is(m.Claim, v1.ConditionTypeInitialized) {
		return false
	}
	return slices.Contains([]nodepool.Key{
		nodepool.WholePool, nodepool.ByResource.Key(ResourceOf(m.Claim)),
		nodepool.ByZone.Key(m.Zone()), nodepool.ByInstanceType.Key(m.InstanceType()),
	}, d.Key)
}

func (d Delay) asksForResource(pod *corev1.Pod) bool {
	return lo.HasKey(resources.RequestsForPods(pod), corev1.ResourceName(nodepool.ByResource.Name(d.Key)))
}

// starves is false if the pod is free to go to a zone or a type that works.
func (d Delay) starves(pod *corev1.Pod) bool {
	label, _ := d.Key.Label()
	return label == "" || fit.Labels(pod).Has(label)
}

// takes reports whether the pod can do with what the machine came up with. Taints that came later, such as a repair's,
// say nothing of the next machine.
func takes(m machine.Machine, pod *corev1.Pod) bool {
	own := slices.Concat(m.Claim.Spec.Taints, m.Claim.Spec.StartupTaints)
	taints := lo.Filter(m.Node.Spec.Taints, func(taint corev1.Taint, _ int) bool {
		return scheduling.IsKnownEphemeralTaint(&taint) || slices.ContainsFunc(own, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
	})
	for name, wanted := range resources.RequestsForPods(pod) {
		if !wanted.IsZero() && resources.IsZero(m.Node.Status.Allocatable[name]) {
			return false
		}
	}
	_, keptOff := fit.Untolerated(pod, taints)
	return !keptOff
}
