package upstream

import (
	"context"

	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// mayTerminateFirst honours stock's gate, but never in a storm, nor where the pool could not make up for the node.
func (u *unhealthy) mayTerminateFirst(ctx context.Context, c *disruption.Candidate) bool {
	return options.FromContext(ctx).FeatureGates.TerminateFirstRepair && u.step(c).Action == decide.Replace && !u.step(c).OnProof &&
		c.NodePool.StatusConditions().Root().IsTrue() && c.NodePool.DeletionTimestamp.IsZero() && len(u.plan.Pools[c.NodePool.Name].Backoff.Delays) == 0
}

// mayFreeReservation reports whether the candidate's pods need the reserved capacity that it gives back, and fit there.
// Upstream's own test of that would count other unhealthy nodes as room.
func (u *unhealthy) mayFreeReservation(ctx context.Context, c *disruption.Candidate) bool {
	if !u.mayTerminateFirst(ctx, c) || !reserved(c) {
		return false
	}
	alone := []*disruption.Candidate{c}
	if results, err := u.simulate(ctx, alone); err != nil || len(u.stranded(ctx, results, alone)) == 0 {
		return false
	}
	results, err := u.simulate(ctx, alone,
		scheduling.DisableReservedCapacityFallback, scheduling.CreditReservationCapacity(c.Labels()[cloudprovider.ReservationIDLabel], 1))
	return err == nil && results.AllNonPendingPodsScheduled()
}

func reserved(c *disruption.Candidate) bool {
	return c.Labels()[v1.CapacityTypeLabelKey] == v1.CapacityTypeReserved
}

func terminateFirst(c *disruption.Candidate, reason disruption.TerminateFirstReason) disruption.Command {
	cmd := bare(c)
	cmd.TerminateFirstReason = reason
	return cmd
}
