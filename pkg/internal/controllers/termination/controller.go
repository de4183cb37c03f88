// Package termination stands in front of stock's node termination. It fences dead nodes, bounds the drain of sick
// ones, and hands everything else on. It adds no finalizer: stock's holds the Node, as stock sees it only through here.
package termination

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	controllerutils "sigs.k8s.io/karpenter/pkg/utils/controller"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

// Controller reconciles Nodes.
type Controller struct {
	karpenter *upstream.Karpenter
	notifier  *notify.Notifier
	// wary is stock's controller, kept from acting on the cloud's first word that an instance is gone.
	wary *termination.Controller
}

// NewController returns the controller.
func NewController(k *upstream.Karpenter, notifier *notify.Notifier) *Controller {
	return &Controller{
		karpenter: k, notifier: notifier,
		wary: termination.NewController(k.Clock, k.Client, waryCloud{k.Cloud}, k.Terminator, k.Recorder),
	}
}

// Register takes the name and the pace of the controller that it stands in for.
func (c *Controller) Register(ctx context.Context, m manager.Manager) error {
	const fewest, most = 100, 5000
	workers := controllerutils.LinearScaleReconciles(controllerutils.CPUCount(ctx), fewest, most)
	perSecond, burst := controllerutils.GetTypedBucketConfigs(10, fewest, workers)
	limiter := workqueue.NewTypedMaxOfRateLimiter(
		workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 10*time.Second),
		&workqueue.TypedBucketRateLimiter[reconcile.Request]{Limiter: rate.NewLimiter(rate.Limit(perSecond), burst)})
	err := controllerruntime.NewControllerManagedBy(m).Named("repair.nodeclaim.termination").
		For(&v1.NodeClaim{}, builder.WithPredicates(predicate.NewPredicateFuncs(func(o client.Object) bool { return !o.GetDeletionTimestamp().IsZero() }))).
		WithOptions(controller.Options{MaxConcurrentReconciles: fewest}).
		Complete(reconcile.AsReconciler(m.GetClient(), claimReconciler{c}))
	if err != nil {
		return err
	}
	return controllerruntime.NewControllerManagedBy(m).Named(c.karpenter.Termination.Name()).
		For(&corev1.Node{}, builder.WithPredicates(nodeutils.IsManagedPredicateFuncs(c.karpenter.Cloud))).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers, RateLimiter: limiter}).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

// Reconcile implements reconcile.ObjectReconciler.
func (c *Controller) Reconcile(ctx context.Context, node *corev1.Node) (reconcile.Result, error) {
	k := c.karpenter
	if node.DeletionTimestamp.IsZero() || !controllerutil.ContainsFinalizer(node, v1.TerminationFinalizer) {
		return reconcile.Result{}, nil
	}
	ctx = injection.WithControllerName(ctx, k.Termination.Name())
	claim, err := nodeutils.NodeClaimForNode(ctx, k.Client, node)
	if nodeutils.IsNodeClaimNotFoundError(err) && node.Spec.ProviderID != "" {
		claim = standIn(node)
	} else if err != nil {
		return k.Termination.Reconcile(ctx, node)
	}
	m, pool := plan.Machine{Claim: claim, Node: node}, k.Pools.Of(ctx, claim)
	if fence := stored.FenceOf.Get(node); fence != nil {
		if !fence.ReleasedAt.IsZero() {
			return k.Termination.Reconcile(upstream.Overdue(ctx), node)
		}
		return c.fence(ctx, m, pool) // the instance is beyond saving, whatever has been set since
	}
	if !pool.Ours() {
		return k.Termination.Reconcile(ctx, node)
	}
	if !pool.Enabled() || objects.Vetoed(claim, node) {
		result, err := k.Termination.Reconcile(ctx, node)
		return c.explainDrain(ctx, m, result, err)
	}
	return c.supervise(ctx, m, pool)
}

func (c *Controller) supervise(ctx context.Context, m plan.Machine, pool *plan.Pool) (reconcile.Result, error) {
	k := c.karpenter
	load, err := snapshot.LoadOf(ctx, k.Client, m.Node.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	// The instance may have another Node, with a live kubelet.
	current, err := snapshot.MachineOf(ctx, k.Client, m.Claim)
	if err != nil {
		return reconcile.Result{}, err
	}
	now := k.Clock.Now()
	verdict := diagnosis.Diagnose(pool.Config, m.Claim, current.Node, now)
	if mustFence(m, verdict, load) {
		return c.fence(ctx, m, pool)
	}
	if err := c.tighten(ctx, m, drainDeadline(m, pool.Config, verdict, now)); err != nil {
		return kube.RetryRaces(reconcile.Result{}, err)
	}
	stock := k.Termination
	if load != (plan.Load{}) {
		stock = c.wary
		silent := objects.Ready(current.Node) == corev1.ConditionUnknown
		if silent && c.looksGone(ctx, m.Claim) {
			return c.fence(ctx, m, pool)
		}
		if silent && claimless(m) {
			// With no NodeClaim, stock would let go of the Node and leave its instance running.
			return reconcile.Result{RequeueAfter: slowPoll}, nil
		}
	}
	drainCtx := ctx
	if deadline := deadlineOf(m.Claim); !deadline.IsZero() && !deadline.After(now) {
		drainCtx = upstream.Overdue(ctx)
	}
	result, err := stock.Reconcile(drainCtx, m.Node.DeepCopy())
	if errors.Is(err, errUnconfirmed) {
		return c.fence(ctx, m, pool)
	}
	return c.explainDrain(ctx, m, result, err)
}

// looksGone asks twice, the provider's cache first: fencing begins by terminating whatever is still there.
func (c *Controller) looksGone(ctx context.Context, claim *v1.NodeClaim) bool {
	if _, err := c.karpenter.Cloud.Get(ctx, claim.Status.ProviderID); !cloudprovider.IsNodeClaimNotFoundError(err) {
		return false
	}
	state, err := c.karpenter.Fencer.State(ctx, claim)
	return err == nil && state != fencing.Alive
}

func withClaim(ctx context.Context, claim *v1.NodeClaim) context.Context {
	return log.IntoContext(ctx, log.FromContext(ctx).WithValues("NodeClaim", klog.KObj(claim), "provider-id", claim.Status.ProviderID))
}

var errUnconfirmed = errors.New("the cloud cannot find the instance")

// waryCloud keeps NotFound from stock, which would let go of the Node at once, and Kubernetes would then release
// its pods and volumes, though the answer may be a mistake.
type waryCloud struct {
	cloudprovider.CloudProvider
}

// Get is asked before each round of the drain, which goes on: a kubelet that still posts outweighs the cloud's word.
func (c waryCloud) Get(ctx context.Context, providerID string) (*v1.NodeClaim, error) {
	claim, err := c.CloudProvider.Get(ctx, providerID)
	return claim, cloudprovider.IgnoreNodeClaimNotFoundError(err)
}

func (c waryCloud) Delete(ctx context.Context, claim *v1.NodeClaim) error {
	err := c.CloudProvider.Delete(ctx, claim)
	if cloudprovider.IsNodeClaimNotFoundError(err) {
		return errUnconfirmed
	}
	return err
}
