// Package checkup answers `kubectl repair check` with what only the leader can find out: its version and its permissions.
package checkup

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// cloudPatience leaves the answer time to arrive before the command gives up.
const cloudPatience = 8 * time.Second

// Controller reconciles the NodePools that carry the question.
type Controller struct {
	controllers.Env
	Version string
	// Permissions may be nil.
	Permissions fencing.Permissions
}

// Register implements operatorpkg's Controller.
func (c *Controller) Register(ctx context.Context, m manager.Manager) error {
	return c.ForPools(ctx, m, "repair.checkup", c.answer)
}

// answer takes the place of the question.
func (c *Controller) answer(ctx context.Context, pool *nodepool.Pool) (reconcile.Result, error) {
	if !lo.HasKey(pool.Annotations, v1alpha1.CheckAnnotationKey) {
		return reconcile.Result{}, nil
	}
	cloud, err := c.cloudFindings(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	answered := pool.DeepCopy()
	nodepool.CheckupOf.Set(answered, nodepool.Checkup{Version: c.Version, Findings: append(c.roleFindings(ctx), cloud...)})
	delete(answered.Annotations, v1alpha1.CheckAnnotationKey)
	return reconcile.Result{}, kube.PatchAnnotations(ctx, c.Client, answered, v1alpha1.CheckAnnotationKey, v1alpha1.CheckupAnnotationKey)
}

func (c *Controller) cloudFindings(ctx context.Context) ([]nodepool.Finding, error) {
	var claims v1.NodeClaimList
	if err := c.Client.List(ctx, &claims); err != nil || c.Permissions == nil {
		return nil, err
	}
	claim, _ := lo.Find(lo.ToSlicePtr(claims.Items), func(claim *v1.NodeClaim) bool {
		return claim.Status.NodeName != "" && claim.DeletionTimestamp.IsZero() && c.Pools.Of(ctx, claim) != nil
	})
	reboots := c.anyPool(ctx, func(cfg *nodepool.Config) bool {
		return slices.ContainsFunc(cfg.Policies, func(p nodepool.Policy) bool { return p.Action == v1alpha1.ActionReboot })
	})
	ctx, cancel := context.WithTimeout(ctx, cloudPatience)
	defer cancel()
	return lo.FilterMap(c.Permissions.Missing(ctx, claim), func(p fencing.MissingPermission, _ int) (nodepool.Finding, bool) {
		finding := nodepool.Finding{
			Check: nodepool.CheckCloud, Fault: p.Need != fencing.NeedEvidence,
			Problem: fmt.Sprintf("the controller is denied %s, so %s", p.Name, p.Effect), Remedy: "Allow " + p.Name + " in the controller's cloud role.",
		}
		if p.Untried != nil {
			// A cloud that does not answer, or does not know the credentials, is as bad as one that says no.
			finding.Fault = finding.Fault && claim != nil
			finding.Problem = fmt.Sprintf("%s could not be tried: %s", p.Name, text.Error(p.Untried))
			finding.Remedy = lo.Ternary(claim == nil, "Check again once a NodePool has a node.", "Look at the controller's credentials and its way to the cloud, and check again.")
		}
		return finding, p.Need != fencing.NeedReboots || reboots
	}), nil
}

func (c *Controller) anyPool(ctx context.Context, has func(*nodepool.Config) bool) bool {
	return lo.SomeBy(lo.Values(c.Pools.All(ctx)), func(pool *nodepool.Pool) bool { return pool.OptedIn() && has(pool.Config) })
}
