package upstream

import (
	"bytes"
	"context"
	"fmt"

	"github.com/awslabs/operatorpkg/status"
	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// ownsReboot reports whether the caller is stock's reboot controller, about a machine whose fate is repair's to decide.
func (c *decoratedClient) ownsReboot(ctx context.Context, claim *v1.NodeClaim) bool {
	if injection.GetControllerName(ctx) != nameReboot {
		return false
	}
	return machine.RebootIsOurs(claim) || !c.stock.Pools.Of(ctx, claim).LeftToStock()
}

// patchRebooting locks upstream's write to the NodeClaim that it read. Otherwise it could mark a reboot as being issued
// after that was called off, and the machine's next reboot would skip its drain.
func (c *decoratedClient) patchRebooting(ctx context.Context, claim *v1.NodeClaim, patch client.Patch, opts ...client.PatchOption) error {
	data, err := patch.Data(claim)
	if err != nil {
		return err
	}
	if bytes.Contains(data, []byte(v1.NodeClaimTerminationTimestampAnnotationKey)) {
		return nil // the deletion that it is for will be refused
	}
	locked, err := jsonpatch.MergeMergePatches(data, fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q}}`, claim.ResourceVersion))
	if err != nil {
		return err
	}
	err = c.Client.Patch(ctx, claim, client.RawPatch(patch.Type(), locked), opts...)
	if apierrors.IsConflict(err) {
		c.stock.forgetReboot(ctx, claim)
	}
	return err
}

// forgetReboot stops the timer that upstream starts just before that write, by which a later reboot would be late at once.
// Upstream stops it for a NodeClaim that is deleted, and then does nothing else.
func (k *stock) forgetReboot(ctx context.Context, claim *v1.NodeClaim) {
	deleted := claim.DeepCopy()
	deleted.DeletionTimestamp = new(metav1.NewTime(k.Clock.Now()))
	_, _ = k.reboots.Reconcile(ctx, deleted)
}

// failReboot takes the place of upstream's deletion. It ends the reboot and keeps the machine, which the next plan then
// finds with the fault RebootFailed.
func (c *decoratedClient) failReboot(ctx context.Context, asked *v1.NodeClaim) error {
	outcome := rebootOutcome(asked)
	claim, err := kube.Patch(ctx, c.Client, asked, func(claim *v1.NodeClaim) { delete(claim.Annotations, v1.RebootPreBootIDAnnotationKey) })
	if err != nil {
		return err
	}
	_, err = kube.PatchStatus(ctx, c.Client, claim, func(claim *v1.NodeClaim) {
		conditions := claim.StatusConditions(status.WithClock(c.stock.Clock))
		conditions.SetFalse(v1.ConditionTypeRebooting, v1.RebootReasonFailed, outcome)
		_ = conditions.Clear(v1.ConditionTypeDisruptionReason) // which fails only for a condition that Ready depends on
	})
	return err
}

func rebootOutcome(claim *v1.NodeClaim) string {
	rebooting := machine.LastReboot(claim)
	if rebooting.Reason == v1.RebootReasonIssued {
		return "it did not come back from its reboot, which was for: " + rebooting.Message
	}
	return "its reboot could not be issued, which was for: " + rebooting.Message
}
