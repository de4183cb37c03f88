package incidents

import (
	"context"
	"reflect"
	"slices"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/incident"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/store"
)

// saved is what the Writer has been given of an entry.
type saved struct {
	incident *v1alpha1.NodeIncident
	// cause is the one for the machine's NodeTermination.
	cause *v1alpha1.ProbableCause
}

func (e *entry) object() *v1alpha1.NodeIncident {
	labels := map[string]string{v1.NodePoolLabelKey: e.spec.NodePool}
	if e.closedAt.IsZero() {
		labels[v1alpha1.OpenLabelKey] = "true"
	}
	return &v1alpha1.NodeIncident{ObjectMeta: metav1.ObjectMeta{Name: e.name, Labels: labels}, Spec: e.spec}
}

// save hands what has changed to the Writer, and forgets the incidents that are closed.
func (r *Recorder) save(context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		if !r.restored && e.closedAt.IsZero() {
			continue // an earlier process may have a record of it
		}
		if wanted := e.object(); !reflect.DeepEqual(wanted, e.saved.incident) {
			store.Put(r.Writer, wanted, overwrite)
			e.saved.incident = wanted
		}
		r.saveCause(e)
		if !e.closedAt.IsZero() {
			r.forget(e)
		}
	}
}

func overwrite(stored, wanted *v1alpha1.NodeIncident) {
	delete(stored.Labels, v1alpha1.OpenLabelKey)
	stored.Labels, stored.Spec = lo.Assign(stored.Labels, wanted.Labels), wanted.Spec
}

// saveCause gives the machine's NodeTermination its probable cause.
func (r *Recorder) saveCause(e *entry) {
	name, cause := e.spec.Machine, e.spec.ProbableCause
	if !record.Fatal(e.spec.Outcome) || !e.leaving || reflect.DeepEqual(cause, e.saved.cause) {
		return
	}
	r.Writer.Queue(name, func(ctx context.Context) error {
		return store.Amend(ctx, r.Writer, name, func(t *v1alpha1.NodeTermination) { t.Spec.ProbableCause = cause.DeepCopy() })
	})
	e.saved.cause = cause
}

// restore takes up the incidents that an earlier process left open, in place of those that this one has opened for the
// same spells meanwhile.
func (r *Recorder) restore(ctx context.Context) {
	if r.restored {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var list v1alpha1.NodeIncidentList
	if r.Live.List(ctx, &list, client.HasLabels{v1alpha1.OpenLabelKey}) != nil {
		// Retention makes the same call, and logs why it fails. It is a failed write only if there is something to write.
		r.locked(func() { metrics.RecordFailures.Add(float64(min(len(r.entries), 1)), nil) })
		return
	}
	slices.SortFunc(list.Items, func(a, b v1alpha1.NodeIncident) int { return b.Spec.BeganAt.Compare(a.Spec.BeganAt.Time) })
	r.mu.Lock()
	defer r.mu.Unlock()
	newest := map[string]bool{}
	for _, item := range list.Items {
		e := &entry{name: item.Name, spec: item.Spec, rereadAt: r.Clock.Now().Add(consoleLag)}
		e.saved.incident = e.object()
		if !newest[e.spec.Machine] {
			newest[e.spec.Machine] = true
			r.adopt(e)
		}
		r.entries[e.name] = e
	}
	r.restored = true
}

func (r *Recorder) adopt(e *entry) {
	fresh := r.latest[e.spec.Machine]
	if fresh != nil && e.spec.Outcome == v1alpha1.OutcomeRecovered && fresh.step.Claim != nil {
		e.spec = incident.Relapse(e.spec, fresh.step)
	}
	if fresh != nil && e.spec.Outcome != "" && !record.Fatal(e.spec.Outcome) {
		return // a new incident has begun
	}
	if fresh != nil {
		r.forget(fresh)
		if e.spec.Outcome == "" && fresh.step.Claim != nil {
			e.spec, e.step, e.plan, e.instance = incident.Note(e.spec, fresh.step, r.Clock.Now()), fresh.step, fresh.plan, fresh.instance
		}
		e.site = fresh.site
	}
	r.latest[e.spec.Machine] = e
}
