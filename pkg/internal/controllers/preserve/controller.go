// Package preserve drains and parks the failed machines that are kept for debugging.
package preserve

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/ledger"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

const (
	name = "repair.preserve"
	// settleTime is how long after the drain's bound its pods have to stop, and their volumes to detach.
	settleTime = 15 * time.Second
)

// Controller reconciles the NodeClaims that are labelled as preserved.
type Controller struct {
	karpenter *upstream.Karpenter
}

// NewController returns the controller.
func NewController(k *upstream.Karpenter) *Controller { return &Controller{karpenter: k} }

// Register implements operatorpkg's Controller.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	k := c.karpenter
	// A machine that never joined may do so while it is kept.
	joined := predicate.Funcs{UpdateFunc: predicate.LabelChangedPredicate{}.Update}
	return controllerruntime.NewControllerManagedBy(m).Named(name).
		For(&v1.NodeClaim{}, builder.WithPredicates(predicate.NewPredicateFuncs(labelled))).
		Watches(&corev1.Node{}, nodeclaimutils.NodeEventHandler(k.Client, k.Cloud), builder.WithPredicates(joined)).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

func labelled(o client.Object) bool { return lo.HasKey(o.GetLabels(), v1alpha1.PreservedKey) }

// Reconcile implements reconcile.ObjectReconciler.
func (c *Controller) Reconcile(ctx context.Context, claim *v1.NodeClaim) (reconcile.Result, error) {
	if !labelled(claim) || !claim.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, nil
	}
	return kube.RetryRaces(c.reconcile(injection.WithControllerName(ctx, name), claim))
}

func (c *Controller) reconcile(ctx context.Context, claim *v1.NodeClaim) (reconcile.Result, error) {
	k := c.karpenter
	m, err := snapshot.MachineOf(ctx, k.Client, claim)
	if err != nil {
		return reconcile.Result{}, err
	}
	preservation := stored.PreservationOf.Get(claim)
	if m.Node != nil {
		if m.Node, err = kube.Patch(ctx, k.Client, m.Node, func(node *corev1.Node) { mark(node, preservation != nil) }); err != nil {
			return reconcile.Result{}, err
		}
	}
	switch {
	case preservation == nil: // someone has removed the annotation, to put the machine back in service
		_, err = kube.Patch(ctx, k.Client, claim, func(claim *v1.NodeClaim) { delete(claim.Labels, v1alpha1.PreservedKey) })
	case !preservation.Parked():
		return c.drain(ctx, m, *preservation)
	default:
		if k.CommandOf(claim) != nil {
			err = k.Release(ctx, m)
		}
		k.Refresh(claim)
		k.ReviewLaunches(m.PoolName())
	}
	return reconcile.Result{}, err
}

func mark(node *corev1.Node, preserved bool) {
	switch {
	case !preserved:
		delete(node.Labels, v1alpha1.PreservedKey)
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == v1alpha1.PreservedKey })
	case !objects.HasTaint(node, v1alpha1.PreservedKey):
		metav1.SetMetaDataLabel(&node.ObjectMeta, v1alpha1.PreservedKey, "true")
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: v1alpha1.PreservedKey, Effect: corev1.TaintEffectNoSchedule})
	}
}

// drain parks the machine once it holds nothing. One that cannot be emptied is deleted after all.
func (c *Controller) drain(ctx context.Context, m plan.Machine, p stored.Preservation) (reconcile.Result, error) {
	k := c.karpenter
	var load plan.Load
	var err error
	if m.Node != nil {
		if load, err = snapshot.LoadOf(ctx, k.Client, m.Node.Name); err != nil {
			return reconcile.Result{}, err
		}
	}
	now := k.Clock.Now()
	if load == (plan.Load{}) {
		_, err := kube.Patch(ctx, k.Client, m.Claim, func(claim *v1.NodeClaim) {
			p.Until, p.DrainBy = metav1.NewTime(now.Add(p.Until.Sub(p.DrainBy.Time))), metav1.Time{}
			stored.PreservationOf.Set(claim, p)
			stored.RepairOf.Remove(claim)
		})
		if err == nil {
			log.FromContext(ctx).Info("preserved node", "reason", p.Reason, "detail", p.Detail, "until", p.Until.Time)
		}
		return reconcile.Result{}, err
	}
	pool := k.Pools.Of(ctx, m.Claim)
	if !pool.Enabled() || objects.Vetoed(m.Claim, m.Node) {
		return reconcile.Result{RequeueAfter: settleTime}, nil
	}
	if now.After(p.DrainBy.Add(settleTime)) || diagnosis.Diagnose(pool.Config, m.Claim, m.Node, now).Dead() {
		log.FromContext(ctx).Info("giving up on preserving node, as it still holds pods or volumes")
		cause := stored.Cause{Reason: p.Reason, Detail: p.Detail, Initiator: ledger.Repair, Replacements: stored.RepairOf.Value(m.Claim).Replacements}
		return reconcile.Result{}, k.Client.Delete(ledger.WithCause(ctx, cause), m.Claim, client.Preconditions{ResourceVersion: &m.Claim.ResourceVersion})
	}
	if load.Workload {
		if err := k.Terminator.Drain(ctx, m.Node, &p.DrainBy.Time, terminator.ForceDelete); err != nil && !terminator.IsNodeDrainError(err) {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{RequeueAfter: time.Second}, nil
}
