package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

var (
	errUnread     = errors.New("the RepairStates have not been read yet")
	errNoStateCRD = errors.New("the RepairState CRD is not installed; upgrade the karpenter-repair chart or apply install.yaml")
	errStale      = apierrors.NewConflict(schema.GroupResource{Group: v1alpha1.Group, Resource: "repairstates"}, "", errors.New("the pool has changed since it was read"))
)

// stored is one RepairState, read.
type stored struct {
	meta metav1.ObjectMeta
	nodepool.Record
}

func storedOf(object *v1alpha1.RepairState) stored {
	return stored{meta: object.ObjectMeta, Record: nodepool.RecordOf(object)}
}

// Store writes a pool's state, even if that is unchanged, and All shows it on return. It is a conflict if the state is no
// longer the one in from, which the new one was worked out from.
func (r *Registry) Store(ctx context.Context, from *nodepool.Pool, state nodepool.State) error {
	return r.write(ctx, from.Name, func(record *nodepool.Record) error {
		if !record.State.Equal(from.State) {
			return errStale
		}
		record.State = state
		return nil
	})
}

// Seen returns what is stored of a NodePool, and whether it has a RepairState.
func (r *Registry) Seen(name string) (nodepool.Seen, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	known, ok := r.states[name]
	return known.Seen, ok
}

// Remember stores a pool as it is now.
func (r *Registry) Remember(ctx context.Context, pool *nodepool.Pool) error {
	return r.write(ctx, pool.Name, func(record *nodepool.Record) error {
		record.Seen = pool.Seen()
		return nil
	})
}

// Forget removes a pool that has been deleted, with its RepairState. It leaves one that has been made anew.
func (r *Registry) Forget(ctx context.Context, name string) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	if pool := r.All(ctx)[name]; pool == nil || !pool.Deleted {
		return nil
	}
	if known, ok := r.states[name]; ok {
		bounded, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if err := r.Writer.Delete(bounded, &v1alpha1.RepairState{ObjectMeta: known.meta}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting the RepairState, %w", err)
		}
	}
	r.update(ctx, func(pools map[string]*nodepool.Pool) {
		delete(r.states, name)
		if pool := pools[name]; pool != nil && pool.Deleted {
			delete(pools, name)
		}
	})
	return nil
}

// write changes a pool's record. A pool's first takes over the state that an earlier release kept in its annotation.
func (r *Registry) write(ctx context.Context, name string, change func(*nodepool.Record) error) error {
	pool := r.All(ctx)[name]
	if pool == nil {
		return errStale
	}
	r.writing.Lock()
	defer r.writing.Unlock()
	if r.unreadable != nil {
		return r.unreadable // or we would write over what we have not seen
	}
	known, exists := r.states[name]
	if !exists {
		known = stored{meta: metav1.ObjectMeta{Name: name}, Record: nodepool.Record{Seen: pool.Seen(), State: pool.State}}
	}
	if err := change(&known.Record); err != nil {
		return err
	}
	object := &v1alpha1.RepairState{ObjectMeta: *known.meta.DeepCopy(), Spec: known.Spec()}
	if err := r.send(ctx, object); err != nil {
		return fmt.Errorf("writing the RepairState, %w", err)
	}
	r.update(ctx, func(map[string]*nodepool.Pool) { r.states[name] = storedOf(object) })
	return nil
}

func (r *Registry) send(ctx context.Context, object *v1alpha1.RepairState) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if object.ResourceVersion == "" {
		return r.Writer.Create(ctx, object)
	}
	return r.Writer.Update(ctx, object)
}

// readStates reads past the cache, and applies what it finds. While they are off limits the last reading stands. An
// older install, which lacks the CRD or the permission, is an error only to a write.
func (r *Registry) readStates(ctx context.Context) (reading, error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var list v1alpha1.RepairStateList
	err := r.live.List(bounded, &list)
	switch {
	case meta.IsNoMatchError(err), apierrors.IsNotFound(err):
		r.unreadable = errNoStateCRD
		return reading{}, nil
	case apierrors.IsForbidden(err):
		r.unreadable = errors.New("the controller may not list repairstates; upgrade the karpenter-repair chart or apply install.yaml")
		return reading{}, nil
	case err != nil:
		r.unreadable = fmt.Errorf("reading the RepairStates, %w", err)
		return reading{}, r.unreadable
	}
	r.unreadable = nil
	r.update(ctx, func(map[string]*nodepool.Pool) {
		r.states = lo.SliceToMap(list.Items, func(o v1alpha1.RepairState) (string, stored) { return o.Name, storedOf(&o) })
	})
	return reading{version: list.ResourceVersion}, nil
}

// update makes a change under the lock, brings the pools in line with their records, and tells the listeners.
func (r *Registry) update(ctx context.Context, change func(pools map[string]*nodepool.Pool)) {
	r.mu.Lock()
	before, pools := r.pools, maps.Clone(r.pools)
	change(pools)
	r.recallDeleted(pools)
	for name, pool := range pools {
		pools[name] = r.withState(pool)
	}
	r.pools = pools
	r.mu.Unlock()
	for _, name := range lo.UniqKeys(before, pools) {
		if !alike(before[name], pools[name]) {
			r.notify(ctx, name)
		}
	}
}

// recallDeleted adds the pools that were deleted before this process could see them. It needs the lock.
func (r *Registry) recallDeleted(pools map[string]*nodepool.Pool) {
	if !r.listed {
		return
	}
	for name, known := range lo.OmitByKeys(r.states, lo.Keys(pools)) {
		// Another provider's controller may share the cluster.
		if pool := known.DeletedPool(name, r.defaults); pool != nil && nodepoolutils.IsManaged(pool.NodePool, r.cloud) {
			pool.Pause = r.pauseOf(pool)
			pools[name] = pool
		}
	}
}

// withState needs the lock. Once a pool has a RepairState its annotation counts for nothing: an old manifest may bring it back.
func (r *Registry) withState(pool *nodepool.Pool) *nodepool.Pool {
	if known, ok := r.states[pool.Name]; ok {
		return pool.WithState(known.State)
	}
	return pool
}
