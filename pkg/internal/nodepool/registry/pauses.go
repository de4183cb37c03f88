package registry

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// followPauses reads the pauses again whenever one changes or expires.
func (r *Registry) followPauses(api client.WithWatch) follower {
	return follower{api: api, kind: &v1alpha1.RepairPauseList{}, read: func(ctx context.Context) (reading, error) {
		began := time.Now() // before the list is applied, so that no expiry is missed
		list, err := r.readPauses(ctx)
		if err != nil {
			return reading{}, err
		}
		got := reading{version: list.ResourceVersion}
		for _, p := range nodepool.PausesOf(list.Items, began) {
			got.expires = times.Soonest(began, got.expires, p.Until)
		}
		return got, nil
	}}
}

// readPauses reads past the cache, and applies what it finds. An older install, which lacks the CRD or the permission,
// is no error: the list then has no version.
func (r *Registry) readPauses(ctx context.Context) (*v1alpha1.RepairPauseList, error) {
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	list := &v1alpha1.RepairPauseList{}
	err := r.live.List(bounded, list)
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		err = nil
	}
	r.mu.Lock()
	order, unordered := resourceversion.CompareResourceVersion(list.ResourceVersion, lo.FromPtr(r.pauses).ResourceVersion)
	if outdated := unordered == nil && order < 0; err == nil && !outdated {
		r.pauses = list
	}
	var changed []string
	r.pools = lo.MapValues(r.pools, func(pool *nodepool.Pool, name string) *nodepool.Pool {
		updated := *pool
		updated.Pause = r.pauseOf(pool)
		if lo.FromPtr(updated.Pause) == lo.FromPtr(pool.Pause) {
			return pool
		}
		changed = append(changed, name)
		return &updated
	})
	r.mu.Unlock()
	for _, name := range changed {
		r.notify(ctx, name)
	}
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("reading the pauses, %w", err)
	}
	return list, nil
}

// pauseOf needs the lock. While the pauses are off limits the last reading stands, if only an earlier controller's.
func (r *Registry) pauseOf(pool *nodepool.Pool) *nodepool.Pause {
	if r.pauses != nil {
		return nodepool.PausesOf(r.pauses.Items, time.Now()).Of(pool.Name)
	}
	if was := machine.Condition(pool.Status.Conditions, v1alpha1.ConditionRepairPaused); was.Status == metav1.ConditionTrue {
		return &nodepool.Pause{Reason: "it was paused, and the controller may no longer list repairpauses", Since: was.LastTransitionTime.UTC()}
	}
	return nil
}
