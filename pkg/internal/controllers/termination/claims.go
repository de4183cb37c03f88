package termination

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

// claimPoll is slower than a fence's own pace, as no pod waits for it.
const claimPoll = 2 * time.Second

type claimReconciler struct{ *Controller }

// Reconcile looks after a deleted NodeClaim that leads to no deleted Node: the Node was removed by force, or the
// API server refuses to delete it.
func (c claimReconciler) Reconcile(ctx context.Context, claim *v1.NodeClaim) (reconcile.Result, error) {
	k := c.karpenter
	pool := k.Pools.Of(ctx, claim)
	if claim.DeletionTimestamp.IsZero() || !pool.Enabled() || !objects.Is(claim, v1.ConditionTypeRegistered) {
		return reconcile.Result{}, nil
	}
	ctx = withClaim(injection.WithControllerName(ctx, k.Termination.Name()), claim)
	m, err := snapshot.MachineOf(ctx, k.Client, claim)
	if err != nil || m.Node != nil && !m.Node.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, err
	}
	now, again := k.Clock.Now(), reconcile.Result{RequeueAfter: claimPoll}
	dead := diagnosis.Diagnose(pool.Config, claim, m.Node, now).Dead() && !objects.Vetoed(claim, m.Node)
	switch {
	case m.Node == nil && dead:
		return c.fenceNodeless(ctx, m)
	case m.Node == nil:
		return reconcile.Result{}, nil
	case now.Sub(claim.DeletionTimestamp.Time) < patience:
		return again, nil
	}
	if progress := stored.FenceOf.Get(m.Node); dead && progress == nil || progress != nil && progress.ReleasedAt.IsZero() {
		return c.fence(ctx, m, pool)
	}
	again.RequeueAfter = explainPeriod
	if err := k.Client.Delete(ctx, m.Node.DeepCopy(), client.DryRunAll); err != nil && !kube.Raced(err) {
		return kube.RetryRaces(again, c.await(ctx, m, stored.Wait{For: stored.AwaitAPIServer, Error: refusalOf(err)}))
	}
	return again, nil
}

// fenceNodeless only hastens the instance's end. Its pods are left to Kubernetes, as the Node's name may be another's by now.
func (c *Controller) fenceNodeless(ctx context.Context, m plan.Machine) (reconcile.Result, error) {
	if state, err := c.karpenter.Fencer.State(ctx, m.Claim); err == nil && state != fencing.Alive {
		return reconcile.Result{}, nil // as at the end of every fence
	}
	c.notifier.Normal(m, v1alpha1.EventFencing, "Terminating the instance, whose Node no longer exists")
	_, err := c.karpenter.Fencer.Terminate(ctx, m.Claim)
	return kube.RetryRaces(reconcile.Result{RequeueAfter: claimPoll}, c.await(ctx, m, c.cloudWait(m, stored.Fence{TerminatingAt: m.Claim.DeletionTimestamp.Time}, err)))
}

// standIn describes the instance of a Node whose NodeClaim was removed by force. It has no name, and is never written.
func standIn(node *corev1.Node) *v1.NodeClaim {
	return &v1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Labels: node.Labels, DeletionTimestamp: node.DeletionTimestamp},
		Status:     v1.NodeClaimStatus{ProviderID: node.Spec.ProviderID, NodeName: node.Name},
	}
}

func claimless(m plan.Machine) bool { return m.Claim.Name == "" }
