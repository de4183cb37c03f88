package cluster

import (
	"context"
	"time"

	"github.com/samber/lo"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// LeaseName is the only Lease that the stock chart's role lets the controller hold.
const LeaseName = "karpenter-leader-election"

// Leader is what the controller's Lease says. Stock's controller holds the same one.
type Leader struct {
	Namespace string
	// Holder is empty once the last leader has stepped down.
	Holder    string
	RenewedAt time.Time
	// Live is set while the Lease is held and has not run out.
	Live bool
}

// Leader reads the Lease, in whichever namespace it was last renewed. It returns nil if there is none: no controller
// has ever led, or leader election is off.
func (c *Cluster) Leader(ctx context.Context) (*Leader, error) {
	var list coordinationv1.LeaseList
	if err := c.Client.List(ctx, &list, client.MatchingFields{"metadata.name": LeaseName}); err != nil || len(list.Items) == 0 {
		return nil, listError("leases.coordination.k8s.io", err)
	}
	renewedAt := func(l coordinationv1.Lease) time.Time {
		return lo.CoalesceOrEmpty(lo.FromPtr(l.Spec.RenewTime).Time, l.CreationTimestamp.Time)
	}
	lease := lo.LatestBy(list.Items, renewedAt)
	leader := &Leader{Namespace: lease.Namespace, Holder: text.Clean(lo.FromPtr(lease.Spec.HolderIdentity), text.Quote), RenewedAt: renewedAt(lease)}
	lasts := time.Duration(lo.FromPtr(lease.Spec.LeaseDurationSeconds)) * time.Second
	leader.Live = leader.Holder != "" && leader.RenewedAt.Add(lasts).After(c.Now)
	return leader, nil
}
