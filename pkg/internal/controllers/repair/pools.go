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
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

// readPools settles, where the schema can be read, why a pool has lost its block.
func (c *Controller) readPools(ctx context.Context) map[string]*plan.Pool {
	registry := c.karpenter.Pools
	missing := sync.OnceValues(func() (bool, error) { return c.schema.Missing(ctx) })
	return lo.MapValues(registry.All(ctx), func(pool *plan.Pool, _ string) *plan.Pool {
		return registry.Fingerprinted(ctx, registry.Explained(pool, missing))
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
