// Package preserve taints the failed machines that are kept for debugging, and parks them once the gate has drained them.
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
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const name = "repair.preserve"

// Controller reconciles the NodeClaims that are labelled as preserved.
type Controller struct {
	controllers.Env
	Queue    upstream.Queue
	Launches upstream.Launches
}

// Register implements operatorpkg's Controller.
func (c Controller) Register(_ context.Context, m manager.Manager) error {
	// A machine that never joined may do so while it is kept.
	joined := predicate.Funcs{UpdateFunc: predicate.LabelChangedPredicate{}.Update}
	return controllerruntime.NewControllerManagedBy(m).Named(name).
		For(&v1.NodeClaim{}, builder.WithPredicates(predicate.NewPredicateFuncs(labelled))).
		Watches(&corev1.Node{}, nodeclaimutils.NodeEventHandler(c.Client, c.Cloud), builder.WithPredicates(joined)).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

func labelled(o client.Object) bool { return lo.HasKey(o.GetLabels(), v1alpha1.PreservedKey) }

// Reconcile implements reconcile.ObjectReconciler.
func (c Controller) Reconcile(ctx context.Context, claim *v1.NodeClaim) (reconcile.Result, error) {
	if !labelled(claim) || !claim.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, nil
	}
	return kube.RetryRaces(c.reconcile(injection.WithControllerName(ctx, name), claim))
}

func (c Controller) reconcile(ctx context.Context, claim *v1.NodeClaim) (reconcile.Result, error) {
	m, err := lookup.MachineOf(ctx, c.Client, claim)
	if err != nil {
		return reconcile.Result{}, err
	}
	preservation := machine.PreservationOf.Get(claim)
	if m.Node != nil {
		if m.Node, err = kube.Patch(ctx, c.Client, m.Node, func(node *corev1.Node) { mark(node, preservation != nil) }); err != nil {
			return reconcile.Result{}, err
		}
	}
	switch {
	case preservation == nil: // someone has removed the annotation, to put the machine back in service
		_, err = kube.Patch(ctx, c.Client, claim, func(claim *v1.NodeClaim) { delete(claim.Labels, v1alpha1.PreservedKey) })
	case !preservation.Parked():
		return c.park(ctx, m, *preservation)
	default:
		if c.Queue.HasCommand(claim) {
			err = c.Queue.Unmark(ctx, m)
		}
		c.Queue.Refresh(claim)
		c.Launches.Review(m.PoolName())
	}
	return reconcile.Result{}, err
}

func mark(node *corev1.Node, preserved bool) {
	switch {
	case !preserved:
		delete(node.Labels, v1alpha1.PreservedKey)
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == v1alpha1.PreservedKey })
	case !machine.HasTaint(node, v1alpha1.PreservedKey):
		metav1.SetMetaDataLabel(&node.ObjectMeta, v1alpha1.PreservedKey, "true")
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: v1alpha1.PreservedKey, Effect: corev1.TaintEffectNoSchedule})
	}
}

// park starts the machine's time once it holds nothing.
func (c Controller) park(ctx context.Context, m machine.Machine, p machine.Preservation) (reconcile.Result, error) {
	if m.Node != nil {
		if load, err := lookup.LoadOf(ctx, c.Client, m.Node.Name); err != nil || !load.Empty() {
			return reconcile.Result{RequeueAfter: time.Second}, err
		}
	}
	p.Until, p.DrainBy = metav1.NewTime(c.Clock.Now().Add(p.Until.Sub(p.DrainBy.Time))), metav1.Time{}
	_, err := kube.Patch(ctx, c.Client, m.Claim, func(claim *v1.NodeClaim) {
		machine.PreservationOf.Set(claim, p)
		machine.RepairOf.Remove(claim)
	})
	if err == nil {
		log.FromContext(ctx).Info("preserved node", "reason", p.Reason, "detail", p.Detail, "until", p.Until.Time)
	}
	return reconcile.Result{}, err
}
