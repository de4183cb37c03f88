package detect

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// This file says which of the cloud's findings repair takes over from the provider's controllers, and when it hands them back.

// AnswersFor reports whether repair will see to the machine if the cloud finds fault with it. In a pause nobody else
// may, in any pool, even if the condition cannot be written. No policy applies to a machine that has yet to serve, so
// there the provider is quicker.
func (d *Instances) AnswersFor(ctx context.Context, claim *v1.NodeClaim) bool {
	pool := d.Pools.Of(ctx, claim)
	if pool != nil && pool.Pause != nil {
		return true
	}
	return d.Monitor != nil && pool.Guarded() && d.keeps(ctx, claim, pool, &d.faultCalls)
}

// keeps reports whether those calls let repair see to the machine, or it must be kept from the provider regardless.
func (d *Instances) keeps(ctx context.Context, claim *v1.NodeClaim, pool *nodepool.Pool, by ...*calls) bool {
	if pool.Enabled() && (machine.Machine{Claim: claim}).Served() && d.sees(ctx, by...) {
		return true
	}
	return d.shields(ctx, claim, pool)
}

// sees reports whether those calls work, and their answers may be written.
func (d *Instances) sees(ctx context.Context, by ...*calls) bool {
	blind := lo.SomeBy(by, func(c *calls) bool { return c.blind(d.Clock.Now()) })
	return !blind && d.denial(ctx) == nil
}

// calls remembers since when one kind of call has been failing.
type calls struct{ failingSince atomic.Pointer[time.Time] }

func (c *calls) note(err error, now time.Time) {
	if err == nil {
		c.failingSince.Store(nil)
	} else {
		c.failingSince.CompareAndSwap(nil, &now)
	}
}

// blind reports whether the calls have failed for so long that the provider had better take over.
func (c *calls) blind(now time.Time) bool {
	since := c.failingSince.Load()
	return since != nil && now.Sub(*since) > handoverPatience
}

// shields keeps a machine that cannot be read.
func (d *Instances) shields(ctx context.Context, claim *v1.NodeClaim, pool *nodepool.Pool) bool {
	m, err := lookup.MachineOf(ctx, d.Client, claim)
	if err != nil {
		return true
	}
	load, err := lookup.Carried(ctx, d.Client, m)
	m.Load = &load
	return err != nil || decide.Shields(m, pool, d.Clock.Now())
}

// Ending implements fencing.Notices.
func (d *Instances) Ending(ctx context.Context, claim *v1.NodeClaim, how fencing.Ending) bool {
	pool := d.Pools.Of(ctx, claim)
	if !pool.OptedIn() {
		return false
	}
	d.noticedAt.Store(new(d.Clock.Now()))
	d.wake.Raise("")
	if how == fencing.Stopping && pool.Guarded() {
		stopped := corev1.NodeCondition{Type: v1alpha1.NodeInstanceHealthy, Status: corev1.ConditionFalse, Reason: string(fencing.FaultStopped)}
		if pool.Config.Decides(stopped) && d.AnswersFor(ctx, claim) {
			return true
		}
		if d.shields(ctx, claim, pool) {
			return true
		}
	}
	// The first word stands. A reclaim is noted late too, so that the end which follows is not taken for a failure.
	first := machine.EndingOf.Get(claim) == nil && claim.DeletionTimestamp.IsZero()
	if !first && how != fencing.Reclaimed {
		return false
	}
	err := kube.AnnotateAndAwait(ctx, d.Client, claim, machine.EndingOf, how)
	if client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "failed noting the cloud's notice")
	}
	return false
}

// denial says why conditions cannot be written, if they cannot. It asks once, and then only while the answer is no: a
// permission that is taken away shows at the next write.
func (d *Instances) denial(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.Clock.Now()
	stands := d.denied == nil || now.Sub(d.accessCheckedAt) < accessPoll
	if stands && !d.accessCheckedAt.IsZero() {
		return d.denied
	}
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "patch", Resource: "nodes", Subresource: "status"},
	}}
	if d.Client.Create(ctx, review) == nil {
		d.accessCheckedAt, d.denied = now, lo.Ternary(review.Status.Allowed, nil, errors.New("its role may not patch nodes/status; upgrade the karpenter-repair chart"))
	}
	return d.denied
}
