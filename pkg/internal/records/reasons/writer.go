package reasons

import (
	"context"
	"errors"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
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
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	workers = 20
	// followPeriod is how often the cache is read for a machine's next step.
	followPeriod = time.Second
	retryPeriod  = 10 * time.Second
)

// Register adds two controllers: one announces deletions from outside, and one writes the records. No watch is put on
// NodeTerminations, so the controller runs without their CRD.
func (l *Log) Register(_ context.Context, m manager.Manager) error {
	options := controller.Options{MaxConcurrentReconciles: workers}
	announced := func() []string {
		l.activeSince()
		return lo.Keys(l.entries.Items())
	}
	return errors.Join(
		controllerruntime.NewControllerManagedBy(m).Named("repair.deletions").WithOptions(options).
			For(&v1.NodeClaim{}, builder.WithPredicates(kube.Deleting, nodeclaimutils.IsManagedPredicateFuncs(l.Cloud))).
			Complete(reconcile.AsReconciler(l.Client, l)),
		controllerruntime.NewControllerManagedBy(m).Named("repair.records").WithOptions(options).
			WatchesRawSource(&l.wake).WatchesRawSource(kube.OnStart(announced)).
			Watches(&v1.NodeClaim{}, l.witness()).Watches(&corev1.Node{}, l.witness()).
			Complete(reconcile.Func(l.write)),
	)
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
	e, ok := recall[*entry](l.entries, req.Name)
	if !ok {
		return reconcile.Result{}, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.wanted == nil || e.complete {
		return reconcile.Result{}, nil
	}
	now := l.Clock.Now()
	awaiting := l.follow(ctx, e, now)
	removedAt := record.TimeOf(e.wanted.Spec.Steps, v1alpha1.StepRemoved)
	overdue := !removedAt.IsZero() && now.Sub(removedAt) > memory
	if !overdue && (!l.flush(ctx, e, now) || removedAt.IsZero() || awaiting) {
		return reconcile.Result{RequeueAfter: followPeriod}, nil
	}
	observeRecovery(e.wanted)
	e.complete, e.claim, e.wanted = true, nil, nil
	l.entries.SetDefault(req.Name, e)
	return reconcile.Result{}, nil
}

// flush writes the steps and overrides that are new, unless it is too soon after a failure, and reports whether all are written.
func (l *Log) flush(ctx context.Context, e *entry, now time.Time) bool {
	entries := len(e.wanted.Spec.Steps) + len(e.wanted.Spec.Overrides)
	if e.stored == entries {
		return true
	}
	if now.Before(e.retryAt) || now.UnixNano() < l.pausedUntil.Load() {
		return false
	}
	err := l.store(ctx, e.wanted)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return false
	}
	if l.noteOutcome(ctx, err); err == nil {
		e.stored = entries
		return true
	}
	e.retryAt = now.Add(retryPeriod)
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		l.pausedUntil.Store(e.retryAt.UnixNano()) // the others would fail too, and there may be thousands
	}
	return false
}

// store creates the record, or adds its steps to the one that is there: the first cause wins.
func (l *Log) store(ctx context.Context, wanted *v1alpha1.NodeTermination) error {
	ctx, cancel := context.WithTimeout(ctx, retryPeriod)
	defer cancel()
	existing := &v1alpha1.NodeTermination{}
	err := l.Live.Get(ctx, client.ObjectKeyFromObject(wanted), existing)
	if apierrors.IsNotFound(err) {
		defer l.Created()
		return l.Client.Create(ctx, wanted.DeepCopy())
	}
	if err != nil {
		return err
	}
	_, err = kube.Patch(ctx, l.Client, existing, func(r *v1alpha1.NodeTermination) {
		r.Spec.Steps = record.Merge(r.Spec.Steps, wanted.Spec.Steps)
		r.Spec.Overrides = lo.CoalesceSliceOrEmpty(wanted.Spec.Overrides, r.Spec.Overrides)
		record.AddInstance(&r.Spec, wanted.Spec)
	})
	return err
}

// noteOutcome logs the first of a run of failures.
func (l *Log) noteOutcome(ctx context.Context, err error) {
	if err != nil {
		metrics.RecordFailures.Inc(nil)
	}
	if was := l.failing.Swap(err != nil); err != nil && !was {
		log.FromContext(ctx).Error(err, "failed writing a NodeTermination, so reasons reach only the log and events; are the karpenter-repair CRDs and RBAC installed?")
	}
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
			l.lastSeen.SetDefault(string(o.UID), o)
		case *corev1.Node:
			if o.Spec.ProviderID != "" {
				l.lastSeen.SetDefault(o.Spec.ProviderID, o)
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
