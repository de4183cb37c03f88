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
	if claim.DeletionTimestamp.IsZero() || claim.Status.ProviderID == "" {
		return reconcile.Result{}, nil
	}
	ctx = injection.WithControllerName(ctx, name)
	m, err := lookup.MachineOf(ctx, c.Client, claim)
	if err != nil || m.NodeDeleting() {
		return reconcile.Result{}, err
	}
	if m.Phase().BeingFenced() {
		return c.fence(ctx, m, false)
	}
	if pool := c.Pools.Of(ctx, claim); pool.Enabled() {
		return c.oversee(ctx, m, decide.MayRemove(m, pool) && decide.MustFence(m, pool, c.Clock.Now()))
	}
	return reconcile.Result{}, nil
}

// oversee gives stock a moment with the machine. It then fences a dead one, or says why its Node is still there.
func (c Claims) oversee(ctx context.Context, m machine.Machine, dead bool) (reconcile.Result, error) {
	joined, early := machine.Is(m.Claim, v1.ConditionTypeRegistered), c.Clock.Since(m.Claim.DeletionTimestamp.Time) < gate.Patience
	nodeRemoved, neverJoined := joined && m.Node == nil, !joined && m.Node == nil
	switch {
	case nodeRemoved && dead, neverJoined && dead && !early:
		return c.fence(ctx, m, false)
	case nodeRemoved, !joined, early:
		return reconcile.Result{RequeueAfter: claimPoll}, nil
	case dead && m.Phase() == machine.Draining:
		return c.fence(ctx, m, false)
	}
	return c.explainRefusal(ctx, m)
}

// explainRefusal repeats stock's deletion of the Node as a dry run.
func (c Claims) explainRefusal(ctx context.Context, m machine.Machine) (reconcile.Result, error) {
	again := reconcile.Result{RequeueAfter: explainPeriod}
	if err := c.Client.Delete(ctx, m.Node.DeepCopy(), client.DryRunAll); err != nil && !kube.Raced(err) {
		return kube.RetryRaces(again, c.await(ctx, m, machine.Wait{For: machine.AwaitAPIServer, Error: text.Error(err)}))
	}
	return again, nil
}
