// Package controllers holds what the controllers beneath it share. Each of them reads, asks decide, and writes.
package controllers

import (
	"context"

	"github.com/awslabs/operatorpkg/reasonable"
	"github.com/samber/lo"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// Env is how a controller sees the cluster.
type Env struct {
	Clock clock.Clock
	// Client reads from the cache, and Live past it.
	Client client.Client
	Live   client.Reader
	Cloud  cloudprovider.CloudProvider
	Pools  Pools
	Events *notify.Notifier
}

// Pools is the registry of NodePools.
type Pools interface {
	All(ctx context.Context) map[string]*nodepool.Pool
	Of(ctx context.Context, member client.Object) *nodepool.Pool
	// Planned returns every pool with all that a plan needs to know of it.
	Planned(ctx context.Context) map[string]*nodepool.Pool
	// Refresh reads one pool and its pause past the cache.
	Refresh(ctx context.Context, name string) error
	// Store writes a pool's state, even if that is unchanged. It is a conflict if the state is no longer the one in from.
	Store(ctx context.Context, from *nodepool.Pool, state nodepool.State) error
	OnChange(listener func(ctx context.Context, name string))
}

// ForPools adds a controller that reconciles each pool, deleted ones included, at the start and when it changes.
func (e Env) ForPools(ctx context.Context, m manager.Manager, name string, work func(context.Context, *nodepool.Pool) (reconcile.Result, error)) error {
	changed := &kube.Signal{}
	e.Pools.OnChange(func(_ context.Context, pool string) { changed.Raise(pool) })
	return controllerruntime.NewControllerManagedBy(m).Named(name).WithOptions(controller.Options{RateLimiter: reasonable.RateLimiter()}).
		WatchesRawSource(changed).WatchesRawSource(kube.OnStart(func() []string { return lo.Keys(e.Pools.All(ctx)) })).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			pool := e.Pools.All(ctx)[request.Name]
			if pool == nil {
				return reconcile.Result{}, nil
			}
			return kube.RetryRaces(work(injection.WithControllerName(ctx, name), pool))
		}))
}

// WithMachine has the log name the machine.
func WithMachine(ctx context.Context, m machine.Machine) context.Context {
	return log.IntoContext(ctx, log.FromContext(ctx).WithValues("NodeClaim", klog.KObj(m.Claim), "NodePool", klog.KRef("", m.PoolName()),
		"Node", klog.KRef("", lo.FromPtr(m.Node).Name), "provider-id", m.Claim.Status.ProviderID))
}

// LogRepair writes the line that every repair begins with.
func LogRepair(ctx context.Context, step decide.Step, replacements []string) {
	log.FromContext(ctx).Info("repairing node", "action", step.Action, "reason", step.Verdict.Fault.Reason, "detail", step.Verdict.Fault.Detail, "replacements", replacements)
}
