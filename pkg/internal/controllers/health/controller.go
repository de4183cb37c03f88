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
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

const workers = 20

// Controller reconciles NodeClaims.
type Controller struct {
	karpenter *upstream.Karpenter
	notifier  *notify.Notifier
	changed   func(troubled bool)
	wake      kube.Signal
}

// NewController returns a controller that calls changed after each look at a machine.
func NewController(k *upstream.Karpenter, notifier *notify.Notifier, changed func(troubled bool)) *Controller {
	return &Controller{karpenter: k, notifier: notifier, changed: changed}
}

// Register implements operatorpkg's Controller.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	k := c.karpenter
	k.Pools.OnChange(func(ctx context.Context, pool string) {
		claims, err := snapshot.Members(ctx, k.Client, pool)
		if err != nil {
			log.FromContext(ctx).Error(err, "failed applying a nodepool's change to its nodes")
		}
		for i := range claims {
			c.wake.Raise(claims[i].Name)
		}
	})
	return controllerruntime.NewControllerManagedBy(m).Named("repair.health").
		For(&v1.NodeClaim{}).
		Watches(&corev1.Node{}, nodeclaimutils.NodeEventHandler(k.Client, k.Cloud), builder.WithPredicates(predicate.Funcs{UpdateFunc: moreThanHeartbeat})).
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
			return x.Type == y.Type && x.Status == y.Status && x.Reason == y.Reason && x.LastTransitionTime.Equal(&y.LastTransitionTime)
		})
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	k := c.karpenter
	troubled := false
	defer func() { c.changed(troubled) }()
	claim := &v1.NodeClaim{}
	if err := k.Client.Get(ctx, req.NamespacedName, claim); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	m, err := snapshot.MachineOf(ctx, k.Client, claim)
	if err != nil {
		return reconcile.Result{}, err
	}
	now := k.Clock.Now()
	var verdict diagnosis.Verdict
	if pool := k.Pools.Of(ctx, claim); pool.Ours() {
		verdict = diagnosis.Diagnose(pool.Config, claim, m.Node, now)
	}
	preserved := stored.PreservationOf.Get(claim) != nil
	troubled = verdict.Unhealthy || verdict.Due || preserved || stored.RepairOf.Get(claim) != nil || stored.WaitOf.Get(claim) != nil ||
		stored.Replaces.Get(claim) != nil && !verdict.Proven(now)
	if m.Deleting() || preserved {
		return kube.At(verdict.RecheckAt, now), nil
	}
	next := objects.Soonest(now, verdict.RecheckAt, c.announce(m, verdict, now))
	// While it reboots and starts again, what was bad before must be remembered: the reboot may not have cured it.
	if verdict.Initialized || !k.Pools.Of(ctx, claim).Ours() {
		err = c.remember(ctx, claim, verdict.History)
	}
	return kube.RetryRaces(kube.At(next, now), err)
}

// remember takes no lock, as nobody else writes the history: by the time of a retry, a brief fault would be over.
func (c *Controller) remember(ctx context.Context, claim *v1.NodeClaim, history stored.History) error {
	if stored.HistoryOf.Holds(claim, history) {
		return nil
	}
	stored.HistoryOf.Set(claim, history)
	if err := kube.PatchAnnotations(ctx, c.karpenter.Client, claim, string(stored.HistoryOf)); err != nil {
		return err
	}
	return kube.AwaitCached(ctx, c.karpenter.Client, claim)
}

// announce writes what has changed, and returns when it next has something to say.
func (c *Controller) announce(m plan.Machine, verdict diagnosis.Verdict, now time.Time) time.Time {
	c.notifier.Fault(m, verdict)
	for kind, before := range stored.HistoryOf.Value(m.Claim) {
		if after, known := verdict.History[kind]; verdict.Healthy() && !before.BadSince.IsZero() {
			c.notifier.Normal(m, v1alpha1.EventRecovered, fmt.Sprintf("%s is no longer a fault, as of %s",
				text.Clean(string(kind), text.Quote), text.Time(lo.Ternary(known, after.At.Time, now))))
		}
	}
	fault := verdict.Fault
	if fault == nil || fault.Kind != diagnosis.Stuck || verdict.Due {
		return time.Time{}
	}
	halfTime := fault.Since.Add(fault.DueAt.Sub(fault.Since) / 2)
	if !halfTime.After(now) {
		c.notifier.Warning(m, v1alpha1.EventSlowToStart, fmt.Sprintf("Still %s; %s at %s", fault.Detail, fault.Reason, text.Time(fault.DueAt)))
	}
	return halfTime
}
