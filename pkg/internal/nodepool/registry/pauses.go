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
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// pausePoll paces the reads while the pauses cannot be watched.
const pausePoll = time.Second

// pauseFollower reads the pauses again whenever one changes or expires. It is no informer: one whose CRD or permission
// is missing would keep the manager's cache from syncing, and with it all of Karpenter from starting.
type pauseFollower struct {
	registry *Registry
	api      client.WithWatch
}

// NeedLeaderElection is false, or a standby's first pass would go by the pauses that there were when it started.
func (pauseFollower) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (f pauseFollower) Start(ctx context.Context) error {
	for failing := false; ctx.Err() == nil; {
		began := time.Now()
		list, err := f.registry.readPauses(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "failed reading the RepairPauses, so repair ends no machine")
		}
		if failing = err != nil; !failing && list.ResourceVersion != "" && awaitChange(ctx, f.api, list, began) {
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(lo.Ternary(err == nil && list.ResourceVersion == "", 5*pausePoll, pausePoll)):
		}
	}
	return nil
}

// awaitChange reports whether it could wait. now is from before the list was applied, so that no expiry is missed.
func awaitChange(ctx context.Context, api client.WithWatch, list *v1alpha1.RepairPauseList, now time.Time) bool {
	until := now.Add(5 * time.Minute) // a connection can die in silence
	for _, p := range nodepool.PausesOf(list.Items, now) {
		until = times.Soonest(now, until, p.Until)
	}
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	w, err := api.Watch(ctx, &v1alpha1.RepairPauseList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
	if err != nil {
		return false
	}
	defer w.Stop()
	_, changed := (<-w.ResultChan()).Object.(*v1alpha1.RepairPause)
	return changed || ctx.Err() != nil
}

// readPauses reads past the cache, and applies what it finds. An older install, which lacks the CRD or the permission,
// is no error: the list then has no version.
func (r *Registry) readPauses(ctx context.Context) (*v1alpha1.RepairPauseList, error) {
	bounded, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	list := &v1alpha1.RepairPauseList{}
	err := r.live.List(bounded, list)
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		err = nil
	}
	r.mu.Lock()
	if order, unordered := resourceversion.CompareResourceVersion(list.ResourceVersion, lo.FromPtr(r.pauses).ResourceVersion); err == nil && (unordered != nil || order >= 0) {
		r.pauses = list
	}
	var changed []string
	r.pools = lo.MapValues(r.pools, func(pool *nodepool.Pool, name string) *nodepool.Pool {
		updated := *pool
		if updated.Pause = r.pauseOf(pool); lo.FromPtr(updated.Pause) == lo.FromPtr(pool.Pause) {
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
