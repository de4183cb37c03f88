package repair

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// updatePools stores what each pool has learned, enforces its backoff and reports on it. It returns, by pool, why the
// state could not be stored: such a pool's steps would delete the evidence for it.
func (c *Controller) updatePools(ctx context.Context, all map[string]*nodepool.Pool, p decide.Plan) (map[*decide.PoolPlan]error, error) {
	c.launches.Publish(lo.MapValues(p.Pools, func(pool *decide.PoolPlan, _ string) backoff.Backoff { return pool.Backoff }))
	unstored := map[*decide.PoolPlan]error{}
	var errs []error
	for name, pool := range all {
		err := c.storeState(ctx, pool, p.Pools[name])
		if err != nil {
			unstored[p.Pools[name]] = fmt.Errorf("the NodePool cannot be written to: %w", err)
		} else {
			err = c.updateStatus(ctx, pool.Name, p.Pools[name])
		}
		if kube.Raced(err) {
			c.retryAt = c.Clock.Now().Add(retryDelay)
		} else if err != nil {
			errs = append(errs, fmt.Errorf("nodepool %s, %w", name, err))
		}
	}
	return unstored, errors.Join(errs...)
}

// storeState takes a nil plan for a pool that has no repair block, and removes what that pool had stored.
func (c *Controller) storeState(ctx context.Context, pool *nodepool.Pool, planned *decide.PoolPlan) error {
	state := lo.FromPtr(planned).State
	retried := planned != nil && lo.HasKey(pool.Annotations, v1alpha1.RetryAnnotationKey)
	if !retried && nodepool.StateOf.Equals(pool, state) {
		return nil
	}
	changed := pool.DeepCopy()
	nodepool.StateOf.Set(changed, state)
	keys := []string{string(nodepool.StateOf)}
	if retried {
		delete(changed.Annotations, v1alpha1.RetryAnnotationKey)
		keys = append(keys, v1alpha1.RetryAnnotationKey)
	}
	// No lock: nobody else writes the state, and the pool's status changes with every node.
	if err := kube.PatchAnnotations(ctx, c.Client, changed, keys...); err != nil {
		return err
	}
	return kube.Await(ctx, func() bool {
		cached := c.Pools.All(ctx)[pool.Name]
		return cached == nil || kube.AtLeast(cached.NodePool, changed)
	})
}
