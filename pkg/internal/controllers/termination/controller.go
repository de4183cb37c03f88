// Package termination stands in front of stock's node termination. It has dead nodes fenced and sick ones
// drained, and hands everything else on. It adds no finalizer: stock's keeps the Node, as stock sees it only through here.
package termination

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	controllerutils "sigs.k8s.io/karpenter/pkg/utils/controller"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// name and the pace below are those of the controller that this one stands in for.
const (
	name      = "node.termination"
	drainPoll = time.Second
)

// Controller reconciles Nodes.
type Controller struct{ *gate.Gate }

// Register adds the controller, and its twin for NodeClaims.
func (c Controller) Register(ctx context.Context, m manager.Manager) error {
	const fewest, most = 100, 5000
	workers := controllerutils.LinearScaleReconciles(controllerutils.CPUCount(ctx), fewest, most)
	perSecond, burst := controllerutils.GetTypedBucketConfigs(10, fewest, workers)
	limiter := workqueue.NewTypedMaxOfRateLimiter(
		workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 10*time.Second),
		&workqueue.TypedBucketRateLimiter[reconcile.Request]{Limiter: rate.NewLimiter(rate.Limit(perSecond), burst)})
	return errors.Join(
		controllerruntime.NewControllerManagedBy(m).Named(name).For(&corev1.Node{}, builder.WithPredicates(nodeutils.IsManagedPredicateFuncs(c.Cloud))).
			WithOptions(controller.Options{MaxConcurrentReconciles: workers, RateLimiter: limiter}).Complete(reconcile.AsReconciler(m.GetClient(), c)),
		controllerruntime.NewControllerManagedBy(m).Named("repair.nodeclaim.termination").For(&v1.NodeClaim{}, builder.WithPredicates(kube.Deleting)).
			WithOptions(controller.Options{MaxConcurrentReconciles: fewest}).Complete(reconcile.AsReconciler(m.GetClient(), Claims{c})),
	)
}

// Reconcile implements reconcile.ObjectReconciler.
func (c Controller) Reconcile(ctx context.Context, node *corev1.Node) (reconcile.Result, error) {
	if node.DeletionTimestamp.IsZero() || !controllerutil.ContainsFinalizer(node, v1.TerminationFinalizer) {
		return reconcile.Result{}, nil
	}
	ctx = injection.WithControllerName(ctx, name)
	claim, err := nodeutils.NodeClaimForNode(ctx, c.Client, node)
	m := machine.Machine{Claim: claim, Node: node}
	if nodeutils.IsNodeClaimNotFoundError(err) && node.Spec.ProviderID != "" {
		m = machine.Claimless(node)
	} else if err != nil {
		return c.Termination.Finalize(ctx, node, upstream.Finalizing{})
	}
	switch phase, pool := m.Phase(), c.Pools.Of(ctx, m.Claim); {
	case phase.BeingFenced():
		return c.fence(ctx, m, false)
	case phase == machine.Released || !pool.OptedIn():
		return c.Termination.Finalize(ctx, node, upstream.Finalizing{Overdue: phase == machine.Released})
	default:
		return c.supervise(ctx, m, pool)
	}
}

func (c Controller) supervise(ctx context.Context, m machine.Machine, pool *nodepool.Pool) (reconcile.Result, error) {
	// The instance may have another Node, with a live kubelet.
	current, err := lookup.MachineOf(ctx, c.Client, m.Claim)
	load, loadErr := lookup.LoadOf(ctx, c.Client, m.Node.Name)
	if err := errors.Join(err, loadErr); err != nil {
		return reconcile.Result{}, err
	}
	m.Load, current.Load = &load, &load
	now, mayRemove := c.Clock.Now(), decide.MayRemove(m, pool)
	if mayRemove && decide.MustFence(current, pool, now) {
		return c.fence(ctx, m, false)
	}
	ownsDrain := decide.OwnsDrain(current, pool, now)
	gone := (mayRemove || ownsDrain) && c.looksGone(ctx, current, mayRemove)
	switch {
	case ownsDrain && !gone:
		result, err := kube.RetryRaces(reconcile.Result{RequeueAfter: drainPoll}, c.Drain(ctx, m))
		return c.explainDrain(ctx, m, result, err)
	case !mayRemove:
		result, err := c.Termination.Finalize(ctx, m.Node, upstream.Finalizing{})
		return c.explainDrain(ctx, m, result, err)
	case gone:
		return c.fence(ctx, m, true)
	}
	return c.finalize(ctx, m, current)
}

// finalize hands the machine to stock, within repair's bound, and takes it back if the cloud's NotFound must be doubted.
func (c Controller) finalize(ctx context.Context, m, current machine.Machine) (reconcile.Result, error) {
	loaded := !m.Carries().Bare()
	if loaded && current.Silent() && !m.HasClaim() {
		return reconcile.Result{RequeueAfter: claimPoll}, nil // stock would let go of the Node, and leave its instance running
	}
	if err := c.BoundDrain(ctx, current); err != nil {
		return kube.RetryRaces(reconcile.Result{}, err)
	}
	overdue := !m.Deadline().IsZero() && !m.Deadline().After(c.Clock.Now())
	result, err := c.Termination.Finalize(ctx, m.Node.DeepCopy(), upstream.Finalizing{Confirm: loaded, Overdue: overdue})
	if errors.Is(err, upstream.ErrUnconfirmed) {
		return c.fence(ctx, m, true)
	}
	return c.explainDrain(ctx, m, result, err)
}

// looksGone asks twice, the provider's cache first: fencing begins by terminating whatever is still there. NotFound
// counts only if a fence will doubt it, since stock would believe it at once.
func (c Controller) looksGone(ctx context.Context, m machine.Machine, mayFence bool) bool {
	if !m.Silent() || m.Carries().Bare() {
		return false
	}
	if _, err := c.Cloud.Get(ctx, m.Claim.Status.ProviderID); !cloudprovider.IsNodeClaimNotFoundError(err) {
		return false
	}
	state, err := c.Fencer.State(ctx, m.Claim)
	if err != nil || state == fencing.Alive {
		return false
	}
	return mayFence || state == fencing.Terminated
}

// fence takes the fence one step further, and says what it then waits for.
func (c Controller) fence(ctx context.Context, m machine.Machine, gone bool) (reconcile.Result, error) {
	ctx = controllers.WithMachine(ctx, m)
	pause, wait, err := c.Fence(ctx, m, gone)
	if err != nil {
		wait = machine.Wait{For: machine.AwaitAPIServer, Error: text.Error(err)}
	}
	if !kube.Raced(err) {
		err = errors.Join(err, c.await(ctx, m, wait))
	}
	return kube.RetryRaces(reconcile.Result{RequeueAfter: pause}, err)
}
