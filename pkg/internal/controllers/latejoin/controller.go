// Package latejoin removes the Node of a machine that joined only after its NodeClaim had been given up. Such a Node
// was never registered, so it has no owner, and Karpenter would leave it for good.
package latejoin

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

const (
	name       = "repair.latejoin"
	pollPeriod = 5 * time.Second
)

// Controller reconciles the Nodes that Karpenter has not registered.
type Controller struct{ controllers.Env }

// Register implements operatorpkg's Controller.
func (c Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named(name).
		For(&corev1.Node{}, builder.WithPredicates(predicate.NewPredicateFuncs(func(o client.Object) bool {
			node, ok := o.(*corev1.Node)
			return ok && unregistered(node)
		}))).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

func unregistered(node *corev1.Node) bool {
	return node.DeletionTimestamp.IsZero() && node.Spec.ProviderID != "" && node.Labels[v1.NodeRegisteredLabelKey] == "" &&
		(machine.HasTaint(node, v1.UnregisteredTaintKey) || node.Labels[v1.NodePoolLabelKey] != "")
}

// Reconcile deletes the Node once it has no NodeClaim, no kubelet, no instance and nothing on it.
func (c Controller) Reconcile(ctx context.Context, node *corev1.Node) (reconcile.Result, error) {
	ctx = injection.WithControllerName(ctx, name)
	enabled := c.Pools.Of(ctx, node).Enabled()
	if node.Labels[v1.NodePoolLabelKey] == "" { // custom user data may leave it out
		enabled = lo.SomeBy(lo.Values(c.Pools.All(ctx)), (*nodepool.Pool).Enabled)
	}
	if !unregistered(node) || !enabled || node.Annotations[v1.DoNotRepairAnnotationKey] == "true" {
		return reconcile.Result{}, nil
	}
	// An older Node is looked at less often: the cloud is asked each time.
	again := reconcile.Result{RequeueAfter: max(pollPeriod, min(c.Clock.Since(node.CreationTimestamp.Time)/4, 10*time.Minute))}
	claims, err := nodeutils.GetNodeClaims(ctx, c.Client, node)
	if err != nil {
		return reconcile.Result{}, err
	}
	load, err := lookup.LoadOf(ctx, c.Client, node.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if len(claims) > 0 || !load.Empty() || !c.gone(ctx, node) {
		return again, nil
	}
	log.FromContext(ctx).Info("deleting node, which joined after its nodeclaim was given up", "provider-id", node.Spec.ProviderID)
	return reconcile.Result{}, client.IgnoreNotFound(c.Client.Delete(ctx, node, client.Preconditions{UID: &node.UID}))
}

func (c Controller) gone(ctx context.Context, node *corev1.Node) bool {
	// A very new instance may not be found yet, but its kubelet is not silent.
	if machine.Ready(node) != corev1.ConditionUnknown {
		return false
	}
	_, err := c.Cloud.Get(ctx, node.Spec.ProviderID)
	return cloudprovider.IsNodeClaimNotFoundError(err)
}
