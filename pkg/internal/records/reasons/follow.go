package reasons

import (
	"context"
	"errors"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpentermetrics "sigs.k8s.io/karpenter/pkg/metrics"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/store"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	workers = 20
	// followPeriod is how often the cache is read for a machine's next step.
	followPeriod = time.Second
)

// Register adds two controllers: one announces deletions from outside, and one follows each machine for its record.
func (l *Log) Register(_ context.Context, m manager.Manager) error {
	options := controller.Options{MaxConcurrentReconciles: workers}
	return errors.Join(
		controllerruntime.NewControllerManagedBy(m).Named("repair.deletions").WithOptions(options).
			For(&v1.NodeClaim{}, builder.WithPredicates(kube.Deleting, nodeclaimutils.IsManagedPredicateFuncs(l.Cloud))).
			Complete(reconcile.AsReconciler(l.Client, l)),
		controllerruntime.NewControllerManagedBy(m).Named("repair.records").WithOptions(options).
			WatchesRawSource(&l.wake).WatchesRawSource(kube.OnStart(l.announced)).
			Watches(&v1.NodeClaim{}, l.witness()).Watches(&corev1.Node{}, l.witness()).
			Complete(reconcile.Func(l.write)),
	)
}

// announced names the records that were begun before their controller started.
func (l *Log) announced() []string {
	l.activeSince()
	var names []string
	for name := range l.entries.Range {
		names = append(names, name.(string))
	}
	return names
}

// Reconcile implements reconcile.ObjectReconciler.
func (l *Log) Reconcile(ctx context.Context, claim *v1.NodeClaim) (reconcile.Result, error) {
	if !claim.DeletionTimestamp.IsZero() {
		l.Announce(ctx, claim)
		l.wake.Raise(record.Name(claim))
	}
	return reconcile.Result{}, nil
}

// write follows one machine until it is gone and its replacements are ready.
func (l *Log) write(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	known, ok := l.entries.Load(req.Name)
	if !ok {
		return reconcile.Result{}, nil
	}
	e, now := known.(*entry), l.Clock.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.forgetAt.IsZero() && !now.Before(e.forgetAt) {
		l.entries.Delete(req.Name)
		return reconcile.Result{}, nil
	}
	if e.wanted == nil {
		return kube.At(e.forgetAt, now), nil
	}
	awaiting := l.follow(ctx, e, now)
	if facts := len(e.wanted.Spec.Steps) + len(e.wanted.Spec.Overrides); facts != e.queued {
		store.Put(l.Writer, e.wanted, addFacts)
		e.queued = facts
	}
	removedAt := record.TimeOf(e.wanted.Spec.Steps, v1alpha1.StepRemoved)
	awaiting = awaiting && now.Sub(removedAt) <= memory
	if removedAt.IsZero() || awaiting {
		return reconcile.Result{RequeueAfter: followPeriod}, nil
	}
	observeRecovery(e.wanted)
	e.claim, e.wanted, e.forgetAt = nil, nil, now.Add(memory)
	return kube.At(e.forgetAt, now), nil
}

// addFacts keeps the reason that is stored: the first cause wins.
func addFacts(stored, wanted *v1alpha1.NodeTermination) {
	stored.Spec.Steps = record.Merge(stored.Spec.Steps, wanted.Spec.Steps)
	stored.Spec.Overrides = lo.CoalesceSliceOrEmpty(wanted.Spec.Overrides, stored.Spec.Overrides)
	record.AddInstance(&stored.Spec, wanted.Spec)
}

// witness keeps the last version of each deleting object. The final steps are written on it only milliseconds before it
// goes, so polling alone would miss them.
func (l *Log) witness() handler.Funcs {
	keep := func(o client.Object) {
		if o.GetDeletionTimestamp().IsZero() {
			return
		}
		switch o := o.(type) {
		case *v1.NodeClaim:
			l.lastSeen.Set(string(o.UID), o, glimpse)
		case *corev1.Node:
			if o.Spec.ProviderID != "" {
				l.lastSeen.Set(o.Spec.ProviderID, o, glimpse)
			}
		}
	}
	return handler.Funcs{
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ kube.Queue) { keep(e.ObjectNew) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ kube.Queue) { keep(e.Object) },
	}
}

// follow adds the steps that the cache shows, and reports whether a replacement is still booting.
func (l *Log) follow(ctx context.Context, e *entry, now time.Time) bool {
	spec := &e.wanted.Spec
	claim := &v1.NodeClaim{}
	exists := spec.NodeClaim != "" && l.Client.Get(ctx, client.ObjectKeyFromObject(e.claim), claim) == nil && claim.UID == e.claim.UID
	last, _ := recall[*v1.NodeClaim](l.lastSeen, string(e.claim.UID))
	m, _ := lookup.MachineOf(ctx, l.Client, lo.Ternary(exists, claim, lo.CoalesceOrEmpty(last, e.claim)))
	if m.Node == nil {
		m.Node, _ = recall[*corev1.Node](l.lastSeen, m.Claim.Status.ProviderID)
	}
	if spec.ProviderID == "" {
		record.AddInstance(spec, record.New(m, machine.Cause{}, nil).Spec)
	}
	spec.Steps = record.Merge(spec.Steps, record.StepsOf(m))
	spec.Overrides = lo.CoalesceSliceOrEmpty(machine.Overrides.Value(m.Claim), spec.Overrides)
	if !exists {
		spec.Steps = record.Merge(spec.Steps, record.At(v1alpha1.StepRemoved, now))
	}
	var readyAt time.Time
	for _, name := range spec.Replacements {
		claim := &v1.NodeClaim{}
		if l.Client.Get(ctx, client.ObjectKey{Name: name}, claim) != nil || !claim.DeletionTimestamp.IsZero() {
			return false
		}
		if !machine.Is(claim, v1.ConditionTypeInitialized) {
			return true
		}
		readyAt = lo.Latest(readyAt, machine.Since(claim, v1.ConditionTypeInitialized))
	}
	spec.Steps = record.Merge(spec.Steps, record.At(v1alpha1.StepReplacementReady, readyAt))
	return false
}

func observeRecovery(r *v1alpha1.NodeTermination) {
	at := func(name v1alpha1.StepName) time.Time { return record.TimeOf(r.Spec.Steps, name) }
	freed := lo.CoalesceOrEmpty(at(v1alpha1.StepPodsReleased), at(v1alpha1.StepDrained), at(v1alpha1.StepRemoved))
	if due := at(v1alpha1.StepDue); !due.IsZero() && (len(r.Spec.Replacements) == 0 || !at(v1alpha1.StepReplacementReady).IsZero()) {
		metrics.Recovery.Observe(max(lo.Latest(freed, at(v1alpha1.StepReplacementReady)).Sub(due).Seconds(), 0), map[string]string{karpentermetrics.NodePoolLabel: r.Spec.NodePool})
	}
}
