// Package health watches each machine by itself: it keeps the history of its conditions, says what it sees, and tells
// the planner when there is something to plan.
package health

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

const workers = 20

// Controller reconciles NodeClaims.
type Controller struct {
	controllers.Env
	changed func(troubled bool)
	wake    kube.Signal
}

// NewController returns a controller that calls changed after each look at a machine.
func NewController(env controllers.Env, changed func(troubled bool)) *Controller {
	return &Controller{Env: env, changed: changed}
}

// Register implements operatorpkg's Controller.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	c.Pools.OnChange(func(ctx context.Context, pool string) {
		claims, err := lookup.Members(ctx, c.Client, pool)
		if err != nil {
			log.FromContext(ctx).Error(err, "failed applying a nodepool's change to its nodes")
		}
		for i := range claims {
			c.wake.Raise(claims[i].Name)
		}
	})
	return controllerruntime.NewControllerManagedBy(m).Named("repair.health").
		For(&v1.NodeClaim{}).
		Watches(&corev1.Node{}, nodeclaimutils.NodeEventHandler(c.Client, c.Cloud), builder.WithPredicates(predicate.Funcs{UpdateFunc: moreThanHeartbeat})).
		WatchesRawSource(&c.wake).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(c)
}

func moreThanHeartbeat(e event.UpdateEvent) bool {
	a, aOK := e.ObjectOld.(*corev1.Node)
	b, bOK := e.ObjectNew.(*corev1.Node)
	return !aOK || !bOK || !a.DeletionTimestamp.Equal(b.DeletionTimestamp) || a.Spec.ProviderID != b.Spec.ProviderID ||
		!maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations) ||
		!slices.EqualFunc(a.Status.Conditions, b.Status.Conditions, func(x, y corev1.NodeCondition) bool {
			if x.Type == v1alpha1.NodeMaintenanceScheduled {
				return x.Message == y.Message // which has the event's time
			}
			return x.Type == y.Type && x.Status == y.Status && x.Reason == y.Reason && x.LastTransitionTime.Equal(&y.LastTransitionTime)
		})
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	troubled := false
	defer func() { c.changed(troubled) }()
	claim := &v1.NodeClaim{}
	if err := c.Client.Get(ctx, req.NamespacedName, claim); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	m, err := lookup.MachineOf(ctx, c.Client, claim)
	if err != nil {
		return reconcile.Result{}, err
	}
	now, pool := c.Clock.Now(), c.Pools.Of(ctx, claim)
	var verdict diagnosis.Verdict
	if pool.OptedIn() {
		verdict = diagnosis.Diagnose(pool.Config, claim, m.Node, now)
	}
	troubled = mayNeedStep(m, pool, verdict, now)
	// While it reboots and starts again, what was bad before must be remembered: the reboot may not have cured it.
	next, keepsHistory := verdict.RecheckAt, verdict.Initialized || !pool.OptedIn()
	if m.Deleting() || machine.PreservationOf.Get(claim) != nil {
		// A drain may last, and a fault that begins or returns in it falls due only if its start is stored.
		keepsHistory = verdict.Initialized && draining(m)
	} else {
		next = times.Soonest(now, next, c.announce(m, verdict, now))
	}
	if keepsHistory {
		err = c.remember(ctx, claim, verdict.History)
	}
	return kube.RetryRaces(kube.At(next, now), err)
}

// mayNeedStep reports whether a plan could have anything to do with the machine.
func mayNeedStep(m machine.Machine, pool *nodepool.Pool, verdict diagnosis.Verdict, now time.Time) bool {
	claim := m.Claim
	switch {
	case verdict.Unhealthy, verdict.Due, machine.RebootIsOurs(claim):
	case machine.PreservationOf.Get(claim) != nil, machine.RepairOf.Get(claim) != nil, machine.WaitOf.Get(claim) != nil:
	case machine.Replaces.Get(claim) != nil && !verdict.Proven(now):
	case pool.OptedIn() && machine.Is(claim, v1.ConditionTypeDrifted):
	case m.Deleting(): // it may be a failure that others have cleared away
		return !m.Served() || machine.EndingOf.Get(claim) != nil
	default:
		return false
	}
	return true
}

// draining is false once the machine is being shut down, which changes its conditions and is no fault.
func draining(m machine.Machine) bool {
	if m.Node == nil || machine.Is(m.Claim, v1.ConditionTypeInstanceTerminating) {
		return false
	}
	return m.Phase() == machine.Draining || m.Phase() == machine.Preserving
}

// remember takes no lock, as nobody else writes the history: by the time of a retry, a brief fault would be over.
func (c *Controller) remember(ctx context.Context, claim *v1.NodeClaim, history machine.History) error {
	if machine.HistoryOf.Equals(claim, history) {
		return nil
	}
	return kube.AnnotateAndAwait(ctx, c.Client, claim, machine.HistoryOf, history)
}

// announce writes what has changed, and returns when it next has something to say.
func (c *Controller) announce(m machine.Machine, verdict diagnosis.Verdict, now time.Time) time.Time {
	c.Events.Fault(m, verdict)
	for kind, before := range machine.HistoryOf.Value(m.Claim) {
		if after, known := verdict.History[kind]; verdict.Healthy() && !before.BadSince.IsZero() {
			c.Events.Normal(m, v1alpha1.EventRecovered, fmt.Sprintf("%s is no longer a fault, as of %s",
				text.Clean(string(kind), text.Quote), text.Time(lo.Ternary(known, after.At.Time, now))))
		}
	}
	fault := verdict.Fault
	if fault == nil || fault.Kind != diagnosis.Stuck || verdict.Due {
		return time.Time{}
	}
	halfTime := fault.Since.Add(fault.DueAt.Sub(fault.Since) / 2)
	if !halfTime.After(now) {
		c.Events.About(m, fault, corev1.EventTypeWarning, v1alpha1.EventSlowToStart, fmt.Sprintf("Still %s; %s at %s", fault.Detail, fault.Reason, text.Time(fault.DueAt)))
	}
	return halfTime
}
