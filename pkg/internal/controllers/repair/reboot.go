package repair

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

// reboot hands the machine to upstream's reboot controller, which drains it, reboots it, and deletes it if that fails.
// The Rebooting condition holds the budget slot meanwhile.
func (c *Controller) reboot(ctx context.Context, step plan.Step, cmd *disruption.Command) error {
	k := c.karpenter
	now, fault := k.Clock.Now(), step.Verdict.Fault
	claim, err := kube.Patch(ctx, k.Client, step.Claim, func(claim *v1.NodeClaim) {
		stored.Reboots.Set(claim, append(diagnosis.RecentReboots(claim, now), metav1.NewTime(now)))
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, v1.RebootTerminationGracePeriodAnnotationKey, fault.DrainBound.String())
	})
	if err != nil {
		return err
	}
	logRepair(ctx, step, nil)
	claim, err = kube.PatchStatus(ctx, k.Client, claim, func(claim *v1.NodeClaim) {
		reason := string(cmd.Reason())
		claim.StatusConditions().SetTrueWithReason(v1.ConditionTypeDisruptionReason, reason, reason)
		claim.StatusConditions().SetTrueWithReason(v1.ConditionTypeRebooting, v1.RebootReasonRequested, fault.Detail)
	})
	if err != nil {
		return err
	}
	k.Refresh(claim)
	c.notifier.Normal(step.Machine, v1alpha1.EventRebooting, fmt.Sprintf("%s, due at %s. Will %s", cause(step), text.Time(fault.DueAt), intent(step)))
	if err := c.enqueue(ctx, cmd); err != nil {
		return err
	}
	return kube.AwaitCached(ctx, k.Client, claim)
}
