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
	// Running is set while the Lease is held and has not run out.
	Running bool `json:"running"`
	// Holder is empty once the last leader has stepped down.
	Holder    string    `json:"leader,omitempty"`
	RenewedAt time.Time `json:"renewedAt"`
}

// Down is false of nil, as then nothing is known.
func (l *Leader) Down() bool { return l != nil && !l.Running }

// Leader reads the Lease, in whichever namespace it was last renewed. It returns nil if it cannot, or if there is none: no
// controller has ever led, or leader election is off.
func (c *Cluster) Leader(ctx context.Context) *Leader {
	var list coordinationv1.LeaseList
	c.Without(c.list(ctx, "leases.coordination.k8s.io", &list, client.MatchingFields{"metadata.name": LeaseName}), "whether the controller is running is not known")
	if len(list.Items) == 0 {
		return nil
	}
	renewedAt := func(l coordinationv1.Lease) time.Time {
		return lo.CoalesceOrEmpty(lo.FromPtr(l.Spec.RenewTime).Time, l.CreationTimestamp.Time)
	}
	lease := lo.LatestBy(list.Items, renewedAt)
	holder := text.Clean(lo.FromPtr(lease.Spec.HolderIdentity), text.Quote)
	expires := renewedAt(lease).Add(time.Duration(lo.FromPtr(lease.Spec.LeaseDurationSeconds)) * time.Second)
	return &Leader{Running: holder != "" && expires.After(c.Now), Holder: holder, RenewedAt: renewedAt(lease).UTC().Truncate(time.Second)}
}
