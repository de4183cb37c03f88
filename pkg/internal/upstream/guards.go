package upstream

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
)

const doubtPoll = 2 * time.Second

func (c *decoratedClient) guardDelete(ctx context.Context, claim *v1.NodeClaim) error {
	switch injection.GetControllerName(ctx) {
	case nameQueue:
		return c.stock.guardQueueDelete(ctx, claim)
	case nameDeprovisioning:
		return c.guardScaleDown(ctx, claim)
	case nameCollector:
		return c.guardCollection(ctx, claim)
	}
	return nil
}

// guardScaleDown keeps a static pool from taking a repair's replacement for a surplus, which it would while the node
// under repair is not marked: just as the repair starts, and after a restart.
func (c *decoratedClient) guardScaleDown(ctx context.Context, claim *v1.NodeClaim) error {
	pool := c.stock.Pools.Of(ctx, claim)
	if !pool.OptedIn() || !pool.Static() {
		return nil
	}
	members, err := lookup.Members(ctx, c.Client, pool.Name)
	if err != nil {
		return err
	}
	staying := lo.CountBy(members, func(m v1.NodeClaim) bool { return machine.Staying(&m) })
	if int64(staying) <= *pool.Spec.Replicas {
		return fmt.Errorf("nodepool %s has no surplus once its repairs have ended", pool.Name)
	}
	return nil
}

// guardCollection checks that an instance is really gone. Stock deletes the NodeClaim of any unready node that one
// listing leaves out, which would get round the veto, the budget and a storm's proof.
func (c *decoratedClient) guardCollection(ctx context.Context, claim *v1.NodeClaim) error {
	k := c.stock
	if !k.Pools.Of(ctx, claim).OptedIn() {
		return nil
	}
	for began := k.Clock.Now(); ; k.Clock.Sleep(doubtPoll) {
		switch state, err := k.Fencer.State(ctx, claim); {
		case err != nil || state == fencing.Alive:
			return skip(client.ObjectKeyFromObject(claim)) // until the collector's next round
		case state == fencing.Terminated || k.Clock.Since(began) >= k.Fencer.Doubt():
			return nil
		}
	}
}
