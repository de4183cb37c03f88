package pools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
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

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
)

// Registry holds this provider's NodePools, parsed once for each change. What it returns is shared: do not modify it.
type Registry struct {
	cache    cache.Cache
	live     client.Reader
	cloud    cloudprovider.CloudProvider
	defaults Defaults
	synced   chan struct{}

	mu sync.RWMutex
	// pools is replaced and never changed, so a reader may keep it.
	pools     map[string]*plan.Pool
	listeners []func(ctx context.Context, name string)
}

// NewRegistry returns a registry that fills once it is registered and its manager runs.
func NewRegistry(c cache.Cache, live client.Reader, cloud cloudprovider.CloudProvider, defaults Defaults) *Registry {
	return &Registry{cache: c, live: live, cloud: cloud, defaults: defaults, synced: make(chan struct{})}
}

// Register implements operatorpkg's Controller.
func (r *Registry) Register(_ context.Context, m manager.Manager) error { return m.Add(r) }

// NeedLeaderElection is false so that a standby is ready to take over.
func (r *Registry) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (r *Registry) Start(ctx context.Context) error {
	kind := &unstructured.Unstructured{}
	kind.SetGroupVersionKind(Kind)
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
		u = r.reread(ctx, u)
	}
	pool, err := Parse(u, r.defaults)
	if err != nil {
		log.FromContext(ctx).Error(err, "failed reading nodepool", "NodePool", u.GetName())
	} else if !nodepoolutils.IsManaged(pool.NodePool, r.cloud) {
		pool = nil
	} else {
		holdIfLost(pool)
	}
	r.store(ctx, u.GetName(), pool)
}

// pruned reports whether someone has set a repair block that the object does not show. A watch that began under the
// stock CRD goes on dropping the field for a while after ours is installed, and never sends those objects again.
func pruned(u *unstructured.Unstructured) bool {
	_, shown, _ := unstructured.NestedFieldNoCopy(u.Object, "spec", "disruption", "repair")
	return !shown && blockIsManaged(u)
}

func (r *Registry) reread(ctx context.Context, u *unstructured.Unstructured) *unstructured.Unstructured {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(Kind)
	if err := r.live.Get(ctx, client.ObjectKeyFromObject(u), live); err != nil {
		return u
	}
	return live
}

// Reload reads every pool afresh, and tells the listeners. A change of the CRD changes what the pools hold and what a
// missing block means, and no watch reports it.
func (r *Registry) Reload(ctx context.Context) {
	for name := range r.All(ctx) {
		u := &unstructured.Unstructured{}
		u.SetName(name)
		if live := r.reread(ctx, u); live != u {
			r.observe(ctx, live)
		}
		r.notify(ctx, name)
	}
}

func (r *Registry) store(ctx context.Context, name string, pool *plan.Pool) {
	r.mu.Lock()
	before := r.pools[name]
	if before != nil && pool != nil && !kube.AtLeast(pool.NodePool, before.NodePool) {
		r.mu.Unlock()
		return // a live read was ahead of the watch
	}
	r.pools = lo.Assign(r.pools, map[string]*plan.Pool{name: pool})
	if pool == nil {
		delete(r.pools, name)
	}
	r.mu.Unlock()
	if before == nil || pool == nil || !alike(before, pool) {
		r.notify(ctx, name)
	}
}

// alike reports whether two versions of a pool ask the same of repair.
func alike(a, b *plan.Pool) bool {
	return a.UID == b.UID && a.Generation == b.Generation && maps.Equal(a.Annotations, b.Annotations) &&
		a.Ours() == b.Ours() && a.Implied == b.Implied && (a.Invalid == nil) == (b.Invalid == nil) &&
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

// OnChange calls the listener after a pool's spec or annotations have changed.
func (r *Registry) OnChange(listener func(ctx context.Context, name string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners = append(r.listeners, listener)
}

// All returns every pool by name. It waits for the first sync, as a cached client does.
func (r *Registry) All(ctx context.Context) map[string]*plan.Pool {
	select {
	case <-r.synced:
	case <-ctx.Done():
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.pools
}

// Of returns the pool of a NodeClaim or Node, or nil.
func (r *Registry) Of(ctx context.Context, member client.Object) *plan.Pool {
	return r.All(ctx)[member.GetLabels()[v1.NodePoolLabelKey]]
}

// Fingerprinted returns a copy of the pool with its Fingerprint filled in.
func (r *Registry) Fingerprinted(ctx context.Context, pool *plan.Pool) *plan.Pool {
	out := *pool
	ref := pool.Spec.Template.Spec.NodeClassRef
	kind, ok := lo.Find(r.cloud.GetSupportedNodeClasses(), func(o status.Object) bool { return object.GVK(o).GroupKind() == ref.GroupKind() })
	if !ok || !pool.Ours() {
		return &out
	}
	if class, ok := kind.DeepCopyObject().(client.Object); ok && r.cache.Get(ctx, client.ObjectKey{Name: ref.Name}, class) == nil {
		// Upstream's own hash leaves the requirements out, and a change of zone or type may well be the fix.
		requirements := lo.Must(hashstructure.Hash(pool.Spec.Template.Spec.Requirements, hashstructure.FormatV2, nil))
		out.Fingerprint = fmt.Sprintf("%s-%x-%.8s-%d", pool.Hash(), requirements, class.GetUID(), class.GetGeneration())
	}
	return &out
}
