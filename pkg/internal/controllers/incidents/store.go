package incidents

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/incident"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	// writesPerTick bounds what a storm costs the API server. Changes that wait for their turn are written as one.
	writesPerTick = 10
	retryPeriod   = 10 * time.Second
)

// storeState belongs to flush.
type storeState struct {
	restored, failing bool
	retryAt           time.Time
}

// written is what the API server is known to hold of an entry.
type written struct {
	incident *v1alpha1.NodeIncident
	// cause is the one on the machine's NodeTermination.
	cause   *v1alpha1.ProbableCause
	triedAt time.Time
}

func (e *entry) object() *v1alpha1.NodeIncident {
	labels := map[string]string{v1.NodePoolLabelKey: e.spec.NodePool}
	if e.closedAt.IsZero() {
		labels[v1alpha1.OpenLabelKey] = "true"
	}
	return &v1alpha1.NodeIncident{ObjectMeta: metav1.ObjectMeta{Name: e.name, Labels: labels}, Spec: e.spec}
}

func (e *entry) dirty() bool { return e.changed() || e.owesCause() }

func (e *entry) changed() bool {
	stored := e.written.incident
	return stored == nil || (stored.Labels[v1alpha1.OpenLabelKey] == "") == e.closedAt.IsZero() || !reflect.DeepEqual(&stored.Spec, &e.spec)
}

// owesCause reports whether the machine's NodeTermination lacks the probable cause.
func (e *entry) owesCause() bool {
	return incident.Ended(e.spec) && e.leaving && !reflect.DeepEqual(e.written.cause, e.spec.ProbableCause)
}

// flush makes the writes that have waited longest.
func (r *Recorder) flush(ctx context.Context) {
	now := r.Clock.Now()
	if now.Before(r.store.retryAt) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, retryPeriod)
	defer cancel()
	if !r.store.restored {
		if err := r.restore(ctx); err != nil {
			r.failed(ctx, err)
			return
		}
	}
	var dirty []*entry
	r.locked(func() {
		dirty = lo.Filter(lo.Values(r.entries), func(e *entry, _ int) bool { return e.dirty() })
		slices.SortFunc(dirty, func(a, b *entry) int { return a.written.triedAt.Compare(b.written.triedAt) })
	})
	if len(dirty) == 0 {
		return
	}
	if err := errors.Join(kube.Each(lo.Slice(dirty, 0, writesPerTick), func(e *entry) error { return r.write(ctx, e) })...); err != nil {
		r.failed(ctx, err)
		return
	}
	r.store.failing = false
}

// failed rests for a while, and logs the first of a run of failures.
func (r *Recorder) failed(ctx context.Context, err error) {
	r.locked(func() { metrics.RecordFailures.Add(float64(min(len(r.entries), 1)), nil) })
	if !r.store.failing && !errors.Is(err, context.Canceled) {
		log.FromContext(ctx).Error(err, "failed keeping NodeIncidents; are the karpenter-repair CRDs and RBAC installed and current?")
	}
	r.store.failing, r.store.retryAt = true, r.Clock.Now().Add(retryPeriod)
}

// write makes one write. A patch leaves alone the fields that only a later version knows.
func (r *Recorder) write(ctx context.Context, e *entry) error {
	var wanted, stored *v1alpha1.NodeIncident
	var changed bool
	r.locked(func() {
		wanted, stored, changed, e.written.triedAt = e.object(), e.written.incident, e.changed(), r.Clock.Now()
	})
	if !changed {
		return r.writeCause(ctx, e, wanted.Spec)
	}
	var err error
	if stored != nil {
		err = r.Client.Patch(ctx, wanted.DeepCopy(), client.MergeFrom(stored))
	}
	if stored == nil || apierrors.IsNotFound(err) {
		if err = r.Client.Create(ctx, wanted.DeepCopy()); apierrors.IsAlreadyExists(err) { // by an attempt whose answer was lost
			err = r.Client.Patch(ctx, wanted.DeepCopy(), client.MergeFrom(&v1alpha1.NodeIncident{}))
		}
		r.Created()
	}
	if err == nil {
		r.locked(func() { e.written.incident = wanted })
	}
	return err
}

// writeCause gives the NodeTermination its probable cause. It may not have been created yet, or may have been swept.
func (r *Recorder) writeCause(ctx context.Context, e *entry, spec incident.Spec) error {
	var known *v1alpha1.ProbableCause
	r.locked(func() { known = e.written.cause })
	with := func(cause *v1alpha1.ProbableCause) *v1alpha1.NodeTermination {
		return &v1alpha1.NodeTermination{ObjectMeta: metav1.ObjectMeta{Name: spec.Machine}, Spec: v1alpha1.NodeTerminationSpec{ProbableCause: cause.DeepCopy()}}
	}
	err := r.Client.Patch(ctx, with(spec.ProbableCause), client.MergeFrom(with(known)))
	r.locked(func() {
		if err == nil || apierrors.IsNotFound(err) && e.gone && r.Clock.Since(spec.EndedAt.Time) > time.Minute {
			e.written.cause = spec.ProbableCause
		}
	})
	return client.IgnoreNotFound(err)
}

// restore takes up the incidents that an earlier process left open, in place of those that this one has opened for the
// same spells meanwhile.
func (r *Recorder) restore(ctx context.Context) error {
	var list v1alpha1.NodeIncidentList
	if err := r.Live.List(ctx, &list, client.HasLabels{v1alpha1.OpenLabelKey}); err != nil {
		return err
	}
	slices.SortFunc(list.Items, func(a, b v1alpha1.NodeIncident) int { return b.Spec.BeganAt.Compare(a.Spec.BeganAt.Time) })
	r.mu.Lock()
	defer r.mu.Unlock()
	newest := map[string]bool{}
	for _, item := range list.Items {
		e := &entry{name: item.Name, spec: item.Spec, rereadAt: r.Clock.Now().Add(consoleLag)}
		e.written.incident = e.object()
		if !newest[e.spec.Machine] {
			newest[e.spec.Machine] = true
			r.adopt(e)
		}
		r.entries[e.name] = e
	}
	r.store.restored = true
	return nil
}

func (r *Recorder) adopt(e *entry) {
	fresh := r.latest[e.spec.Machine]
	if fresh != nil && e.spec.Outcome == v1alpha1.OutcomeRecovered && fresh.step.Claim != nil {
		e.spec = incident.Relapse(e.spec, fresh.step)
	}
	if fresh != nil && e.spec.Outcome != "" && !incident.Ended(e.spec) {
		return // a new incident has begun
	}
	if fresh != nil {
		if r.forget(fresh); e.spec.Outcome == "" && fresh.step.Claim != nil {
			e.spec, e.step, e.plan, e.instance = incident.Note(e.spec, fresh.step, r.Clock.Now()), fresh.step, fresh.plan, fresh.instance
		}
		e.site = fresh.site
	}
	r.latest[e.spec.Machine] = e
}
