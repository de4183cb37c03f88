package repair

import (
	"context"
	"strings"

	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

// prewarm launches a command's replacements and stays out of the queue, which would taint the node. The mark is only
// in cluster state, where it holds the slot against stock's methods and keeps a static pool from seeing a surplus.
func (c *Controller) prewarm(ctx context.Context, step plan.Step, cmd *disruption.Command) error {
	k := c.karpenter
	names, err := k.Provisioner.CreateNodeClaims(ctx, cmd.Results.NewNodeClaims, provisioning.WithReason(strings.ToLower(string(cmd.Reason()))))
	for i, name := range names {
		cmd.Replacements[i].Name = name
	}
	if err == nil {
		c.mark(step.Claim)
	}
	return err
}

func (c *Controller) mark(claim *v1.NodeClaim) {
	c.prewarmed.Store(claim.UID, struct{}{})
	c.karpenter.Cluster.MarkForDeletion(claim.Status.ProviderID)
}

func prewarmed(step plan.Step) bool { return stored.RepairOf.Value(step.Claim).Prewarm }

// promote makes an ordinary repair of a prewarmed one, once its node is due.
func (c *Controller) promote(ctx context.Context, step plan.Step) error {
	claim, err := kube.Patch(ctx, c.karpenter.Client, step.Claim, func(claim *v1.NodeClaim) {
		record := stored.RepairOf.Value(claim)
		record.Prewarm, record.DrainBound.Duration = false, step.Verdict.Fault.DrainBound
		stored.RepairOf.Set(claim, record)
	})
	if err != nil {
		return err
	}
	logRepair(ctx, step, stored.RepairOf.Value(claim).Replacements)
	return kube.AwaitCached(ctx, c.karpenter.Client, claim)
}
