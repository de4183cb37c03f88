// Package keeper sees to the life of each RepairState. It makes one, keeps the pool's policy in it, says when a block
// has been removed, and removes it after the pool's last machine. The planner writes the state in it.
package keeper

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool/registry"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	// machinePoll is how often a deleted pool is looked at while it has machines.
	machinePoll = 5 * time.Second
	// recordPoll is how soon a RepairState that somebody has deleted is made anew.
	recordPoll = time.Minute
)

// Controller reconciles the pools of the registry, deleted ones included.
type Controller struct {
	controllers.Env
	Registry *registry.Registry
}

// Register implements operatorpkg's Controller.
func (c *Controller) Register(ctx context.Context, m manager.Manager) error {
	return c.ForPools(ctx, m, "repair.keeper", c.reconcile)
}

// reconcile removes a deleted pool's RepairState after its last machine.
func (c *Controller) reconcile(ctx context.Context, pool *nodepool.Pool) (reconcile.Result, error) {
	if !pool.Deleted {
		return reconcile.Result{RequeueAfter: recordPoll}, c.keep(ctx, pool)
	}
	inUse, err := c.hasMachines(ctx, pool.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if !inUse {
		return reconcile.Result{}, c.Registry.Forget(ctx, pool.Name)
	}
	return reconcile.Result{RequeueAfter: machinePoll}, c.keep(ctx, pool)
}

func (c *Controller) keep(ctx context.Context, pool *nodepool.Pool) error {
	dropped := pool.Block == nil && pool.Invalid != nil
	if dropped {
		return nil // by a CRD, or it may have been, so the last block stands
	}
	before, exists := c.Registry.Seen(pool.Name)
	annotated := lo.Some(lo.Keys(pool.Annotations), nodepool.MigratedKeys)
	if !exists && !annotated && !pool.OptedIn() {
		// This one only tells the command line our defaults, and is no error in a cluster that lacks our CRDs.
		_ = c.Registry.Remember(ctx, pool)
		return nil
	}
	c.reportRemoval(ctx, pool, before) // first, so that a crash can only repeat it
	if !exists || !before.Equal(pool.Seen()) {
		if err := c.Registry.Remember(ctx, pool); err != nil {
			return err
		}
	}
	if !annotated {
		return nil
	}
	// The RepairState has taken them over.
	_, err := kube.RemoveAnnotations(ctx, c.Client, pool.NodePool, nodepool.MigratedKeys...)
	return err
}

func (c *Controller) reportRemoval(ctx context.Context, pool *nodepool.Pool, before nodepool.Seen) {
	if before.Block == nil || pool.Block != nil {
		return
	}
	outcome := "its nodes are left to stock Karpenter"
	if pool.Implied {
		outcome = "the defaults apply"
	}
	author := "The write set no field, so only the API server's audit log says whose it was"
	if writers := pool.Seen().WritersSince(before); len(writers) > 0 {
		author = "Since it was last seen with the block, the NodePool has been written by " + text.List(writers)
	}
	message := "The repair block was removed, so " + outcome + ". " + author
	if c.Events.Event(pool.NodePool, corev1.EventTypeWarning, v1alpha1.EventBlockRemoved, message) {
		log.FromContext(ctx).Info("nodepool needs attention", "NodePool", pool.Name, "detail", text.Clean(message, text.Message))
	}
}

// hasMachines counts a Node whose NodeClaim was removed by force: it may still have to be fenced.
func (c *Controller) hasMachines(ctx context.Context, pool string) (bool, error) {
	claims, err := lookup.Members(ctx, c.Client, pool)
	if err != nil {
		return false, err
	}
	var nodes corev1.NodeList
	err = c.Client.List(ctx, &nodes, client.MatchingLabels{v1.NodePoolLabelKey: pool}, client.UnsafeDisableDeepCopy)
	return len(claims)+len(nodes.Items) > 0, err
}
