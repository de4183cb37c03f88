package upstream

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// believeMissing reports whether the cloud has failed to find the instance for long enough. It stores when that began, so
// that no restart starts the wait over.
func (c *decoratedClient) believeMissing(ctx context.Context, claim *v1.NodeClaim) bool {
	k := c.stock
	m, err := lookup.MachineOf(ctx, c.Client, claim)
	if err != nil {
		return false
	}
	since := machine.MissingSince.Value(claim)
	if since.IsZero() {
		since = k.Clock.Now().UTC()
		c.storeMissing(ctx, claim, since)
	}
	return k.Clock.Since(since) >= decide.Doubt(m, k.Fencer.Doubt())
}

// forgetFound begins each round of the collector: it ends the doubt about each instance that has shown itself again.
func (c *decoratedClient) forgetFound(ctx context.Context, claims *v1.NodeClaimList) {
	doubted := lo.Filter(lo.ToSlicePtr(claims.Items), func(claim *v1.NodeClaim, _ int) bool { return machine.MissingSince.Get(claim) != nil })
	kube.Each(doubted, func(claim *v1.NodeClaim) error {
		if c.found(ctx, claim) {
			machine.MissingSince.Remove(claim)
			c.storeMissing(ctx, claim, time.Time{})
		}
		return nil
	})
}

func (c *decoratedClient) found(ctx context.Context, claim *v1.NodeClaim) bool {
	m, err := lookup.MachineOf(ctx, c.Client, claim)
	if err == nil && machine.Ready(m.Node) == corev1.ConditionTrue {
		return true
	}
	state, err := c.stock.Fencer.State(ctx, claim)
	return err == nil && state == fencing.Alive
}

// storeMissing leaves a failure to the next round.
func (c *decoratedClient) storeMissing(ctx context.Context, claim *v1.NodeClaim, since time.Time) {
	_, err := kube.Annotate(ctx, c.Client, claim, machine.MissingSince, since)
	if client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "failed storing since when an instance is missing")
	}
}
