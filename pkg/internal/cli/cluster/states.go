package cluster

import (
	"context"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// recall gives the pools their stored state, and adds those that have been deleted and still have machines.
func (c *Cluster) recall(ctx context.Context, pools map[string]*nodepool.Pool) error {
	var list v1alpha1.RepairStateList
	err := c.Client.List(ctx, &list)
	if apierrors.IsNotFound(err) {
		c.Warn("the RepairState CRD is not installed, so repair ends no machine; apply karpenter-repair's install.yaml")
		return nil
	}
	err = listError("repairstates."+v1alpha1.Group, err)
	if fatal(err) {
		return err
	}
	if err != nil {
		c.Warn(err.Error() + "; a storm, a backoff or a rate limit may not be shown")
	}
	for _, object := range lo.ToSlicePtr(list.Items) {
		record := nodepool.RecordOf(object)
		if pool := pools[object.Name]; pool != nil {
			pools[object.Name] = pool.WithState(record.State)
			continue
		}
		group := lo.FromPtr(record.Seen.Spec.Template.Spec.NodeClassRef).Group
		if pool := record.DeletedPool(object.Name, defaultsOf(group, record.Seen.Implied)); pool != nil {
			pool.Pause = c.Pauses.Of(pool.Name)
			pools[object.Name] = pool
		}
	}
	return nil
}
