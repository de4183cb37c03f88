package repair

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

var cordoned = corev1.Taint{Key: v1alpha1.CordonedTaintKey, Effect: corev1.TaintEffectNoSchedule}

// syncTaints cordons the nodes that the plan says to and no others, and clears up after a reboot that was called off.
func (c *Controller) syncTaints(ctx context.Context, world decide.World, plan decide.Plan) error {
	wrong := lo.Filter(world.Machines, func(m machine.Machine, _ int) bool {
		if m.Node == nil || m.Deleting() {
			return false
		}
		return machine.HasTaint(m.Node, cordoned.Key) != plan.Cordoned.Has(m.Claim.Name) || leftFromReboot(m)
	})
	errs := kube.Each(wrong, func(m machine.Machine) error {
		_, err := kube.Patch(ctx, c.Client, m.Node, func(node *corev1.Node) {
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
				return t.Key == cordoned.Key || t.MatchTaint(&v1.RebootingNoScheduleTaint) && leftFromReboot(m)
			})
			if plan.Cordoned.Has(m.Claim.Name) {
				node.Spec.Taints = append(node.Spec.Taints, cordoned)
			}
		})
		return err
	})
	if slices.ContainsFunc(errs, kube.Raced) {
		c.retryAt = c.Clock.Now().Add(retryDelay)
	}
	return errors.Join(slices.DeleteFunc(errs, kube.Raced)...)
}

func leftFromReboot(m machine.Machine) bool {
	return machine.HasTaint(m.Node, v1.RebootingNoScheduleTaint.Key) && !machine.Is(m.Claim, v1.ConditionTypeRebooting)
}
