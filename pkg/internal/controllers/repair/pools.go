package repair

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/pools"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

var errSchemaMissing = errors.New("the NodePool CRD was replaced by one without spec.disruption.repair, which dropped the block; " +
	"install the karpenter-repair CRDs, then apply the NodePool again")

// readPools stops repair for a pool that lost its block with the CRD: the defaults may be just what its block ruled out.
func (c *Controller) readPools(ctx context.Context) map[string]*plan.Pool {
	missing := sync.OnceValue(func() bool { return c.schema.Missing(ctx) })
	return lo.MapValues(c.karpenter.Pools.All(ctx), func(pool *plan.Pool, _ string) *plan.Pool {
		pool = c.karpenter.Pools.Fingerprinted(ctx, pool)
		ready := objects.Condition(pool.Status.Conditions, v1alpha1.ConditionRepairReady)
		lostBlock := ready.Type != "" && ready.Reason != v1alpha1.RepairDefaulted && (!pool.Ours() || pool.Implied)
		// The CRD's return does not bring the block back.
		if lostBlock && (pool.Implied && ready.Reason == v1alpha1.RepairSchemaMissing || missing()) {
			pools.Disable(pool, errSchemaMissing)
		}
		return pool
	})
}

// updatePools stores what each pool has learned, enforces its backoff and reports on it. It returns, by pool, why the
// state could not be stored: such a pool's steps would delete the evidence for it.
func (c *Controller) updatePools(ctx context.Context, all map[string]*plan.Pool, p plan.Plan) (map[string]error, error) {
	c.publishGates(p)
	unstored := map[string]error{}
	var errs []error
	for name, pool := range all {
		err := c.storeState(ctx, pool, p.Pools[name])
		if err != nil {
			unstored[name] = err
		} else {
			err = c.updateStatus(ctx, pool.Name, p.Pools[name])
		}
		if kube.Raced(err) {
			c.lookAgain()
		} else if err != nil {
			errs = append(errs, fmt.Errorf("nodepool %s, %w", name, err))
		}
	}
	return unstored, errors.Join(errs...)
}

func (c *Controller) publishGates(p plan.Plan) {
	k := c.karpenter
	gates := lo.MapValues(p.Pools, func(pool *plan.PoolPlan, _ string) backoff.Gate { return pool.Gate })
	k.Gates.Publish(gates)
	closed := lo.MapValues(gates, func(gate backoff.Gate, _ string) int {
		return lo.CountBy(gate.Holds, func(h backoff.Hold) bool { return h.Closed(k.Clock.Now()) })
	})
	for name, before := range c.closedGates {
		if closed[name] < before {
			k.ReviewLaunches(name)
		}
	}
	c.closedGates = closed
}

// storeState takes a nil plan for a pool that has no repair block, and removes what that pool had stored.
func (c *Controller) storeState(ctx context.Context, pool *plan.Pool, planned *plan.PoolPlan) error {
	k := c.karpenter
	state := lo.FromPtr(planned).State
	retried := planned != nil && lo.HasKey(pool.Annotations, v1alpha1.RetryAnnotationKey)
	if !retried && stored.StateOf.Holds(pool, state) {
		return nil
	}
	changed := pool.DeepCopy()
	stored.StateOf.Set(changed, state)
	keys := []string{string(stored.StateOf)}
	if retried {
		delete(changed.Annotations, v1alpha1.RetryAnnotationKey)
		keys = append(keys, v1alpha1.RetryAnnotationKey)
	}
	// No lock: nobody else writes the state, and the pool's status changes with every node.
	if err := kube.PatchAnnotations(ctx, k.Client, changed, keys...); err != nil {
		return err
	}
	return kube.Await(ctx, func() bool {
		cached := k.Pools.All(ctx)[pool.Name]
		return cached == nil || kube.AtLeast(cached.NodePool, changed)
	})
}
