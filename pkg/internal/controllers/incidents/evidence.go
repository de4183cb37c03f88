package incidents

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/samber/lo"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/cause"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/incident"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	// At this pace 1,000 consoles are read twice within the hour for which EC2 keeps them, on a tenth of its rate limit.
	consolesPerSecond, consoleBurst = 2, 20
	leasesPerSecond                 = 20
	readTimeout                     = 10 * time.Second
	// consoleLag is how long a cloud may take to show a machine's last words.
	consoleLag = 3 * time.Minute
	// listGap is the least time between two lists of events.
	listGap = 2 * time.Second
)

// collectNext starts to read what the incident still lacks, if nothing is being read. The lock is held.
func (r *Recorder) collectNext(ctx context.Context, e *entry, now time.Time) {
	pending := lo.Filter([]*v1alpha1.Observation{e.spec.First, e.spec.Last}, func(o *v1alpha1.Observation, _ int) bool { return o != nil && !o.Complete })
	reread := !e.rereadAt.IsZero() && !e.rereadAt.After(now)
	wanted := reread || len(pending) > 0
	if e.collecting || !wanted {
		return
	}
	e.collecting, e.rereadAt = true, time.Time{}
	spec, silent := e.spec, e.silent
	go guard(ctx, func(ctx context.Context) {
		defer r.locked(func() { e.collecting, e.silent = false, false })
		r.collect(ctx, e, spec, silent, pending, now)
	})
}

// collect adds each source as it answers, so that a slow one costs only its own evidence.
func (r *Recorder) collect(ctx context.Context, e *entry, spec incident.Spec, silent bool, pending []*v1alpha1.Observation, asked time.Time) {
	// The check ends with the instance, so it waits for no other source.
	claim := claimOf(spec)
	checked := lo.Async2(func() (bool, error) { return r.volumesImpaired(ctx, claim) })
	if silent {
		renewed := r.lastRenewal(ctx, spec.Node)
		r.locked(func() { e.spec, e.silent = incident.Heard(e.spec, renewed), false })
	}
	var console string
	var impaired bool
	// amend replaces the pending observations, unless a later spell has, and judges the cause anew.
	amend := func(change func(*v1alpha1.Observation)) {
		r.locked(func() {
			for i, old := range pending {
				pending[i] = old.DeepCopy()
				change(pending[i])
				e.spec.First, e.spec.Last = lo.Ternary(e.spec.First == old, pending[i], e.spec.First), lo.Ternary(e.spec.Last == old, pending[i], e.spec.Last)
			}
			spec = e.spec
		})
		probable := incident.Explain(spec, console, impaired)
		r.locked(func() { e.spec.ProbableCause = cause.Prefer(e.spec.ProbableCause, &probable) })
	}
	if len(pending) > 0 {
		events, err := r.warningsOf(ctx, spec.Node, asked)
		warnings := incident.Warnings(spec, events)
		amend(func(o *v1alpha1.Observation) {
			o.Warnings, o.Missing = lo.Ternary(len(warnings) > 0, warnings, o.Warnings), missing("the Node's events", err)
			if o.Instance == "" {
				o.Missing = append(o.Missing, "the status checks: the cloud has not reported on the instance")
			}
		})
	}
	impaired, err := (<-checked).Unpack()
	if ctx.Err() != nil {
		return // the next leader will finish it
	}
	amend(func(o *v1alpha1.Observation) { o.Missing = append(o.Missing, missing("the volumes' check", err)...) })
	console, err = r.console(ctx, spec)
	if ctx.Err() != nil {
		return
	}
	amend(func(o *v1alpha1.Observation) {
		o.Missing, o.Complete = append(o.Missing, missing("the console", err)...), true
	})
	if len(pending) > 0 && r.Console != nil {
		r.locked(func() { e.rereadAt = r.Clock.Now().Add(consoleLag) })
	}
}

func missing(source string, err error) []string {
	if err == nil {
		return nil
	}
	return []string{source + ": " + text.Error(err)}
}

// lastRenewal returns zero if it cannot tell.
func (r *Recorder) lastRenewal(ctx context.Context, node string) time.Time {
	var lease coordinationv1.Lease
	if node == "" || r.leases.Wait(ctx) != nil {
		return time.Time{}
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	_ = r.Live.Get(ctx, client.ObjectKey{Namespace: corev1.NamespaceNodeLease, Name: node}, &lease) // without it, outages count from the fault
	return lo.FromPtr(lease.Spec.RenewTime).Time
}

// claimOf stands in for a NodeClaim that may be gone.
func claimOf(spec incident.Spec) *v1.NodeClaim {
	return &v1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: spec.NodeClaim, Labels: map[string]string{corev1.LabelInstanceTypeStable: spec.InstanceType}},
		Status:     v1.NodeClaimStatus{ProviderID: spec.ProviderID},
	}
}

// volumesImpaired waits for the machine's turn at the cloud, which also covers the console.
func (r *Recorder) volumesImpaired(ctx context.Context, claim *v1.NodeClaim) (impaired bool, err error) {
	if r.Console == nil {
		return false, nil
	}
	if err := r.consoles.Wait(ctx); err != nil {
		return false, err
	}
	checker, ok := r.Console.(fencing.VolumeChecker)
	if !ok {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	err = kube.Guard(func() (err error) {
		impaired, err = checker.VolumesImpaired(ctx, claim)
		return err
	})
	return impaired, err
}

func (r *Recorder) console(ctx context.Context, spec incident.Spec) (string, error) {
	if r.Console == nil {
		return "", errors.New("this cloud provider does not read it")
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	output, err := r.Console.Output(ctx, claimOf(spec))
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "", errors.New("the cloud did not answer within " + text.Duration(readTimeout))
	case err == nil && output == "":
		return "", errors.New("the cloud has no output yet")
	}
	return output, err
}

// warnings is the last list of the Nodes' Warning events, which all the incidents of a storm share.
type warnings struct {
	mu       sync.Mutex
	listedAt time.Time
	byNode   map[string][]corev1.Event
	err      error
}

// warningsOf returns the Node's events as of that time or later. Our own say nothing of the machine.
func (r *Recorder) warningsOf(ctx context.Context, node string, asOf time.Time) ([]corev1.Event, error) {
	if node == "" {
		return nil, nil
	}
	w := &r.warnings
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.listedAt.Before(asOf) {
		r.Clock.Sleep(listGap - r.Clock.Since(lo.Latest(w.listedAt, asOf.Add(-listGap))))
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		var events corev1.EventList
		w.listedAt = r.Clock.Now()
		w.err = r.Live.List(ctx, &events, client.InNamespace(metav1.NamespaceDefault), client.MatchingFieldsSelector{Selector: fields.AndSelectors(
			fields.OneTermEqualSelector("involvedObject.kind", "Node"), fields.OneTermEqualSelector("type", corev1.EventTypeWarning),
			fields.OneTermNotEqualSelector("source", notify.Source),
		)})
		w.byNode = lo.GroupBy(events.Items, func(e corev1.Event) string { return e.InvolvedObject.Name })
	}
	return w.byNode[node], w.err
}
