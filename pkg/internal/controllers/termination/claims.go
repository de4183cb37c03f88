package termination

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const claimPoll = 2 * time.Second

// Claims looks after a deleted NodeClaim that leads to no deleted Node: the machine never joined, the Node was removed
// by force, or the API server refuses to delete it.
type Claims struct{ Controller }

// Reconcile implements reconcile.ObjectReconciler.
func (c Claims) Reconcile(ctx context.Context, claim *v1.NodeClaim) (reconcile.Result, error) {
	pool := c.Pools.Of(ctx, claim)
	if claim.DeletionTimestamp.IsZero() || claim.Status.ProviderID == "" {
		return reconcile.Result{}, nil
	}
	ctx = injection.WithControllerName(ctx, name)
	m, err := lookup.MachineOf(ctx, c.Client, claim)
	if err != nil || m.Node != nil && !m.Node.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, err
	}
	if phase := m.Phase(); phase == machine.Fencing || phase == machine.Releasing {
		return c.fence(ctx, m, false) // the instance is beyond saving, whatever has been set since
	}
	if !pool.Enabled() {
		return reconcile.Result{}, nil
	}
	phase, dead := m.Phase(), decide.MayRemove(m, pool) && decide.MustFence(m, pool, c.Clock.Now())
	joined, early := machine.Is(claim, v1.ConditionTypeRegistered), c.Clock.Since(claim.DeletionTimestamp.Time) < gate.Patience
	switch {
	case joined && m.Node == nil && !dead:
		return reconcile.Result{}, nil
	case joined && m.Node != nil && early, !joined && (m.Node != nil || early || !dead):
		return reconcile.Result{RequeueAfter: claimPoll}, nil
	case phase == machine.Draining && dead:
		return c.fence(ctx, m, false)
	}
	again := reconcile.Result{RequeueAfter: explainPeriod}
	if err := c.Client.Delete(ctx, m.Node.DeepCopy(), client.DryRunAll); err != nil && !kube.Raced(err) {
		return kube.RetryRaces(again, c.await(ctx, m, machine.Wait{For: machine.AwaitAPIServer, Error: text.Error(err)}))
	}
	return again, nil
}
