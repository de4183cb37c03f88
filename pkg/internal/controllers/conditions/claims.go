package conditions

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	claimWritesPerSecond = 10
	// A write would make the gate's or stock's fail on its resource version. So a verdict must have been out of date for a
	// while, and for longer if they are at work on the machine.
	patience, busyPatience = 2 * time.Second, 15 * time.Second
)

// Claims keeps the NeedsRepair condition of NodeClaims.
type Claims struct {
	controllers.Env
	steps atomic.Pointer[[]decide.Step]

	// The rest belongs to sync. tracked has the NodeClaims that have the condition or should, and is nil until the first plan.
	tracked map[string]*trackedClaim
}

type trackedClaim struct {
	name            string
	wanted, written verdict
	// staleSince is zero while the condition is up to date.
	staleSince, writtenAt time.Time
	claim                 *v1.NodeClaim
}

// Register implements operatorpkg's Controller.
func (c *Claims) Register(_ context.Context, m manager.Manager) error {
	return everySecond(m, "repair.verdicts", c.sync)
}

// Observe is given each plan.
func (c *Claims) Observe(_ context.Context, plan decide.Plan) {
	c.steps.Store(new(slices.Concat(plan.Steps, plan.Reboots)))
}

func (c *Claims) sync(ctx context.Context) error {
	if err := c.track(ctx); err != nil {
		return err
	}
	now := c.Clock.Now()
	var due []*trackedClaim
	for name, t := range c.tracked {
		t.claim = &v1.NodeClaim{}
		err := c.Client.Get(ctx, client.ObjectKey{Name: name}, t.claim, client.UnsafeDisableDeepCopy)
		switch {
		case client.IgnoreNotFound(err) != nil:
			return err
		case err != nil, t.wanted.reason == "" && conditionOf(t.claim).Type == "" && t.settled(now):
			delete(c.tracked, name)
		case t.due(now):
			due = append(due, t)
		}
	}
	slices.SortFunc(due, func(a, b *trackedClaim) int {
		return cmp.Or(a.staleSince.Compare(b.staleSince), cmp.Compare(a.name, b.name))
	})
	return errors.Join(lo.Map(lo.Slice(due, 0, claimWritesPerSecond), func(t *trackedClaim, _ int) error { return c.write(ctx, t) })...)
}

// track takes up the latest plan, if it is new. With the first, it finds the conditions that an earlier process left.
func (c *Claims) track(ctx context.Context) error {
	if c.steps.Load() == nil {
		return nil
	}
	if c.tracked == nil {
		var claims v1.NodeClaimList
		if err := c.Client.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		c.tracked = lo.FilterSliceToMap(claims.Items, func(claim v1.NodeClaim) (string, *trackedClaim, bool) {
			return claim.Name, &trackedClaim{name: claim.Name}, conditionOf(&claim).Type != ""
		})
	}
	verdicts := verdictsOf(*c.steps.Swap(nil))
	for name := range verdicts {
		c.tracked[name] = cmp.Or(c.tracked[name], &trackedClaim{name: name})
	}
	for name, t := range c.tracked {
		t.wanted = verdicts[name]
	}
	return nil
}

// settled reports whether the cache has had time to show the last write.
func (t *trackedClaim) settled(now time.Time) bool { return now.Sub(t.writtenAt) > busyPatience }

func (t *trackedClaim) upToDate() bool {
	has := conditionOf(t.claim)
	if has.Reason != t.wanted.reason {
		return false
	}
	reworded := has.Message == t.written.message && t.written.substance == t.wanted.substance
	return has.Message == t.wanted.message || reworded
}

// due notes whether the condition is out of date, and reports whether now is the time to write it.
func (t *trackedClaim) due(now time.Time) bool {
	if t.upToDate() {
		t.staleSince, t.written.message, t.written.substance = time.Time{}, conditionOf(t.claim).Message, t.wanted.substance
		return false
	}
	t.staleSince = cmp.Or(t.staleSince, now)
	vanishing := t.wanted.reason == "" && !t.claim.DeletionTimestamp.IsZero()
	if t.wanted.busy || vanishing {
		return now.Sub(t.staleSince) >= busyPatience
	}
	return now.Sub(t.staleSince) >= patience && t.wanted.changesAt.Sub(now).Abs() > patience
}

// write holds the resource version, so it undoes no one's condition. It is not through operatorpkg, which would work Ready
// out again.
func (c *Claims) write(ctx context.Context, t *trackedClaim) error {
	t.staleSince, t.writtenAt = time.Time{}, c.Clock.Now()
	_, err := kube.PatchStatus(ctx, c.Client, t.claim, func(claim *v1.NodeClaim) {
		since := cmp.Or(conditionOf(claim).LastTransitionTime, metav1.NewTime(c.Clock.Now()))
		claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, func(c status.Condition) bool { return c.Type == v1alpha1.ConditionNeedsRepair })
		if t.wanted.reason != "" {
			claim.Status.Conditions = append(claim.Status.Conditions, status.Condition{
				Type: v1alpha1.ConditionNeedsRepair, Status: metav1.ConditionTrue, Reason: t.wanted.reason, Message: t.wanted.message,
				LastTransitionTime: since, ObservedGeneration: claim.Generation,
			})
		}
	})
	if err == nil {
		t.written = t.wanted
	}
	return kube.IgnoreRace(err)
}

func conditionOf(claim *v1.NodeClaim) status.Condition {
	return machine.Condition(claim.Status.Conditions, v1alpha1.ConditionNeedsRepair)
}
