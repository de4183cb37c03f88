package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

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
	// A storm changes every pool's status in each pass, and no repair may wait for those writes one by one.
	pools := lo.Values(all)
	acting := sets.New(lo.FilterMap(p.Steps, func(s decide.Step, _ int) (string, bool) { return s.PoolName(), s.TakesSlot && !s.DryRun })...)
	storeErrs := kube.Each(pools, func(pool *nodepool.Pool) error {
		return c.storeState(ctx, pool, p.Pools[pool.Name], acting.Has(pool.Name))
	})
	statusErrs := kube.Each(lo.Range(len(pools)), func(i int) error {
		if pools[i].Deleted || kube.Raced(storeErrs[i]) {
			return nil
		}
		return c.updateStatus(ctx, pools[i], p.Pools[pools[i].Name])
	})
	unstored := map[*decide.PoolPlan]error{}
	var errs []error
	for i, pool := range pools {
		if storeErrs[i] != nil {
			unstored[p.Pools[pool.Name]] = fmt.Errorf("the NodePool's state cannot be stored: %w", storeErrs[i])
		}
		err := cmp.Or(storeErrs[i], statusErrs[i])
		if kube.Raced(err) {
			c.retryAt = c.Clock.Now().Add(retryDelay)
		} else if err != nil {
			errs = append(errs, fmt.Errorf("nodepool %s, %w", pool.Name, err))
		}
	}
	return unstored, errors.Join(errs...)
}

// storeState leaves the state as it is while the block is missing or invalid: the defaults would forget what the
// block remembers. Before a repair starts it writes even a state that is unchanged, as proof that the gate can.
func (c *Controller) storeState(ctx context.Context, pool *nodepool.Pool, planned *decide.PoolPlan, acts bool) error {
	frozen := planned == nil || pool.Invalid != nil
	if frozen {
		return nil
	}
	if acts || !pool.State.Equal(planned.State) {
		if err := c.Pools.Store(ctx, pool, planned.State); err != nil {
			return err
		}
	}
	return c.answerRetry(ctx, pool)
}

// answerRetry removes the annotation that the stored state has obeyed.
func (c *Controller) answerRetry(ctx context.Context, pool *nodepool.Pool) error {
	if !lo.HasKey(pool.Annotations, v1alpha1.RetryAnnotationKey) {
		return nil
	}
	// No lock: the pool's status changes with every node.
	changed, err := kube.RemoveAnnotations(ctx, c.Client, pool.NodePool, v1alpha1.RetryAnnotationKey)
	if err != nil {
		return err
	}
	return kube.Await(ctx, func() bool {
		cached := c.Pools.All(ctx)[pool.Name]
		return cached == nil || cached.Deleted || kube.AtLeast(cached.NodePool, changed)
	})
}
