// Package registry watches the NodePools, and keeps them parsed.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/object"
	"github.com/awslabs/operatorpkg/status"
	"github.com/mitchellh/hashstructure/v2"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// Registry holds this provider's NodePools, parsed once for each change. What it returns is shared: do not modify it.
type Registry struct {
	cache    cache.Cache
	live     client.Reader
	cloud    cloudprovider.CloudProvider
	defaults nodepool.Defaults
	synced   chan struct{}
	leading  atomic.Bool
	// SchemaMissing says whether the NodePool CRD lacks the repair block. Set it before the start.
	SchemaMissing func(context.Context) (bool, error)

	mu sync.RWMutex
	// pools is replaced and never changed, so a reader may keep it.
	pools     map[string]*nodepool.Pool
	pauses    *v1alpha1.RepairPauseList
	listeners []func(ctx context.Context, name string)
}

// New returns a registry that fills once it is registered and its manager runs.
func New(c cache.Cache, live client.Reader, cloud cloudprovider.CloudProvider, defaults nodepool.Defaults) *Registry {
	return &Registry{cache: c, live: live, cloud: cloud, defaults: defaults, synced: make(chan struct{})}
}

// Register implements operatorpkg's Controller.
func (r *Registry) Register(_ context.Context, m manager.Manager) error {
	api, err := client.NewWithWatch(m.GetConfig(), client.Options{Scheme: m.GetScheme(), Mapper: m.GetRESTMapper(), HTTPClient: m.GetHTTPClient()})
	// Only the leader looks at nodes.
	return errors.Join(err, m.Add(r), m.Add(pauseFollower{r, api}), m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		r.leading.Store(true)
		r.Reload(ctx)
		return nil
	})))
}

// NeedLeaderElection is false so that a standby is ready to take over.
func (r *Registry) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (r *Registry) Start(ctx context.Context) error {
	// Waiting for the pauses would hold up all of Karpenter. Until they are read each pool's status stands in for them,
	// and the gate ends nothing.
	_, _ = r.readPauses(ctx)
	kind := &unstructured.Unstructured{}
	kind.SetGroupVersionKind(nodepool.Kind)
	informer, err := r.cache.GetInformer(ctx, kind)
	if err != nil {
		return fmt.Errorf("watching nodepools, %w", err)
	}
	handle, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(o any) { r.observe(ctx, o) },
		UpdateFunc: func(_, o any) { r.observe(ctx, o) },
		DeleteFunc: func(o any) {
			if name, err := toolscache.DeletionHandlingMetaNamespaceKeyFunc(o); err == nil {
				r.store(ctx, name, nil)
			}
		},
	})
	if err != nil {
		return fmt.Errorf("watching nodepools, %w", err)
	}
	if toolscache.WaitForCacheSync(ctx.Done(), handle.HasSynced) {
		close(r.synced)
	}
	return nil
}

func (r *Registry) observe(ctx context.Context, o any) {
	u, ok := o.(*unstructured.Unstructured)
	if !ok {
		return
	}
	if pruned(u) {
		if live, err := r.read(ctx, u.GetName()); err == nil {
			u = live
		}
	}
	pool, err := nodepool.Parse(u, r.defaults)
	switch {
	case err != nil:
		log.FromContext(ctx).Error(err, "failed reading nodepool", "NodePool", u.GetName())
	case !nodepoolutils.IsManaged(pool.NodePool, r.cloud):
		pool = nil
	default:
		disableIfLost(pool)
	}
	r.store(ctx, u.GetName(), pool)
}

// pruned reports whether someone has set a repair block that the object does not show. A watch that began under the
// stock CRD goes on dropping the field for a while after ours is installed, and never sends those objects again.
func pruned(u *unstructured.Unstructured) bool {
	_, shown, _ := unstructured.NestedFieldNoCopy(u.Object, "spec", "disruption", "repair")
	return !shown && blockIsManaged(u)
}

func (r *Registry) read(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(nodepool.Kind)
	return live, r.live.Get(ctx, client.ObjectKey{Name: name}, live)
}

// Refresh reads one pool and the pauses past the cache. The watch reports a pool that is gone.
func (r *Registry) Refresh(ctx context.Context, name string) error {
	if _, err := r.readPauses(ctx); err != nil {
		return err
	}
	live, err := r.read(ctx, name)
	if err == nil && r.All(ctx)[name] != nil {
		r.observe(ctx, live)
	}
	return lo.Ternary(r.All(ctx)[name] == nil, nil, err)
}

// Reload reads every pool afresh, and tells the listeners. A change of the CRD changes what the pools hold and what a
// missing block means, and no watch reports it.
func (r *Registry) Reload(ctx context.Context) {
	for name := range r.All(ctx) {
		_ = r.Refresh(ctx, name) // failing that, the last reading stands
		r.notify(ctx, name)
	}
}

func (r *Registry) store(ctx context.Context, name string, pool *nodepool.Pool) {
	r.mu.Lock()
	before := r.pools[name]
	if before != nil && pool != nil && !kube.AtLeast(pool.NodePool, before.NodePool) {
		r.mu.Unlock()
		return // a live read was ahead of the watch
	}
	if pool.OptedIn() && r.leading.Load() {
		pool.Config.WatchedSince = time.Now()
		if before.OptedIn() && before.UID == pool.UID && before.Generation == pool.Generation && (before.Invalid == nil) == (pool.Invalid == nil) {
			pool.Config.WatchedSince = cmp.Or(before.Config.WatchedSince, pool.Config.WatchedSince)
		}
	}
	if pool != nil {
		pool.Pause = r.pauseOf(pool)
	}
	r.pools = lo.Assign(r.pools, map[string]*nodepool.Pool{name: pool})
	if pool == nil {
		delete(r.pools, name)
	}
	r.mu.Unlock()
	if before == nil || pool == nil || !alike(before, pool) {
		r.notify(ctx, name)
	}
}

// alike reports whether two versions of a pool ask the same of repair.
func alike(a, b *nodepool.Pool) bool {
	return a.UID == b.UID && a.Generation == b.Generation && maps.Equal(a.Annotations, b.Annotations) &&
		a.OptedIn() == b.OptedIn() && a.Implied == b.Implied && (a.Invalid == nil) == (b.Invalid == nil) &&
		errors.Is(a.Invalid, ErrSchemaMissing) == errors.Is(b.Invalid, ErrSchemaMissing)
}

func (r *Registry) notify(ctx context.Context, name string) {
	r.mu.RLock()
	listeners := r.listeners
	r.mu.RUnlock()
	for _, listener := range listeners {
		listener(ctx, name)
	}
}

// OnChange calls the listener after a pool's spec, annotations or pause have changed.
func (r *Registry) OnChange(listener func(ctx context.Context, name string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners = append(r.listeners, listener)
}

// All returns every pool by name. It waits for the first sync, as a cached client does.
func (r *Registry) All(ctx context.Context) map[string]*nodepool.Pool {
	select {
	case <-r.synced:
	case <-ctx.Done():
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.pools
}

// Of returns the pool of a NodeClaim or Node, or nil.
func (r *Registry) Of(ctx context.Context, member client.Object) *nodepool.Pool {
	return r.All(ctx)[member.GetLabels()[v1.NodePoolLabelKey]]
}

// Planned returns every pool with its fingerprint, having settled where it can why one has lost its block.
func (r *Registry) Planned(ctx context.Context) map[string]*nodepool.Pool {
	missing := sync.OnceValues(func() (bool, error) { return r.SchemaMissing(ctx) })
	return lo.MapValues(r.All(ctx), func(pool *nodepool.Pool, _ string) *nodepool.Pool {
		return r.Fingerprinted(ctx, r.Explained(pool, missing))
	})
}

// Fingerprinted returns a copy of the pool with its Fingerprint filled in.
func (r *Registry) Fingerprinted(ctx context.Context, pool *nodepool.Pool) *nodepool.Pool {
	out := *pool
	ref := pool.Spec.Template.Spec.NodeClassRef
	kind, ok := lo.Find(r.cloud.GetSupportedNodeClasses(), func(o status.Object) bool { return object.GVK(o).GroupKind() == ref.GroupKind() })
	if !ok || !pool.OptedIn() {
		return &out
	}
	if class, ok := kind.DeepCopyObject().(client.Object); ok && r.cache.Get(ctx, client.ObjectKey{Name: ref.Name}, class) == nil {
		// Upstream's own hash leaves the requirements out, and a change of zone or type may well be the fix.
		requirements := lo.Must(hashstructure.Hash(pool.Spec.Template.Spec.Requirements, hashstructure.FormatV2, nil))
		out.Fingerprint = fmt.Sprintf("%s-%x-%.8s-%d", pool.Hash(), requirements, class.GetUID(), class.GetGeneration())
	}
	return &out
}
