package incidents

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpentermetrics "sigs.k8s.io/karpenter/pkg/metrics"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/incident"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/options"
)

const (
	// restRatio keeps following to a tenth of a core, however many incidents are open.
	restRatio = 9
	// carryPeriod is how often the workloads of a node that still serves are listed anew.
	carryPeriod = 15 * time.Second
	// relapseWindow is how soon a spell must follow the last to be part of its incident.
	relapseWindow = 30 * time.Minute
)

// followAll takes one look at every open incident.
func (r *Recorder) followAll(ctx context.Context) {
	began := r.Clock.Now()
	var open []*entry
	r.locked(func() {
		open = slices.DeleteFunc(lo.Values(r.entries), func(e *entry) bool { return !e.closedAt.IsZero() })
	})
	pods := podIndex{reader: r.Client, listed: map[string]bool{}, byOwner: map[machine.Owner][]*corev1.Pod{}}
	for _, e := range open {
		r.follow(ctx, e, &pods)
	}
	if rest := restRatio * r.Clock.Since(began); rest > tick {
		select {
		case <-ctx.Done():
		case <-r.Clock.After(min(rest, 10*tick)):
		}
	}
}

func (r *Recorder) forget(e *entry) {
	delete(r.entries, e.name)
	if r.latest[e.spec.Machine] == e {
		delete(r.latest, e.spec.Machine)
	}
}

// look is what was read for one incident, without the lock.
type look struct {
	machine.Machine
	pool *nodepool.Pool
	// pods has its workloads' pods if they are still followed, and carried the node's if it was time to list them anew.
	pods    map[machine.Owner][]*corev1.Pod
	carried []*corev1.Pod
	at      time.Time
}

func (r *Recorder) follow(ctx context.Context, e *entry, pods *podIndex) {
	var before entry
	r.locked(func() { before = *e })
	seen, err := r.look(ctx, &before, pods)
	if err != nil {
		return // the next look will do
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.spec.Spells != before.spec.Spells || !slices.EqualFunc(e.spec.Workloads, before.spec.Workloads, sameOwner) {
		return // a pass has just added what was not read
	}
	e.update(seen, e.plan == r.plans && e.plan > 0)
	r.collectNext(ctx, e, seen.at)
	if e.over(options.FromContext(ctx).RecordRetention, seen.at) {
		e.closedAt = seen.at
	}
}

func (r *Recorder) look(ctx context.Context, e *entry, pods *podIndex) (seen look, err error) {
	seen.Machine, seen.pool, err = r.find(ctx, e.spec)
	if err != nil {
		return seen, err
	}
	ongoing, going := e.spec.Outcome == "", record.Fatal(e.spec.Outcome) && !e.gone
	if ongoing || going || incident.Down(e.spec) {
		seen.pods, err = pods.byOwner, pods.list(ctx, e.spec.Workloads)
	}
	seen.at = r.Clock.Now()
	if ongoing && seen.Node != nil && seen.at.Sub(e.carriedAt) > carryPeriod {
		seen.carried = r.podsOn(ctx, seen.Machine)
	}
	return seen, err
}

// update applies a look. unwell is set if the latest plan found the machine so.
func (e *entry) update(seen look, unwell bool) {
	e.leaving = seen.Claim == nil || seen.Deleting()
	stillUnwell := unwell && !e.leaving
	if e.spec.Outcome == "" && !stillUnwell {
		e.end(seen.Machine, seen.pool, seen.at)
	}
	e.site = incident.SiteOf(e.spec, seen.Machine, e.site)
	if seen.pods != nil && !e.silent {
		var outages []time.Duration
		e.spec, outages = incident.Follow(e.spec, e.site, seen.pods, seen.at)
		for _, outage := range outages {
			metrics.WorkloadRecovery.Observe(outage.Seconds(), map[string]string{karpentermetrics.NodePoolLabel: e.spec.NodePool})
		}
		e.gone = seen.Claim == nil
	}
	if seen.carried != nil && e.spec.Outcome == "" {
		e.carry(seen.carried, seen.at)
	}
}

func sameOwner(a, b v1alpha1.Workload) bool { return incident.Owner(a) == incident.Owner(b) }

// find returns a machine with no NodeClaim if it is gone.
func (r *Recorder) find(ctx context.Context, spec incident.Spec) (machine.Machine, *nodepool.Pool, error) {
	claim := &v1.NodeClaim{}
	if err := r.Client.Get(ctx, client.ObjectKey{Name: spec.NodeClaim}, claim, client.UnsafeDisableDeepCopy); err != nil || record.Name(claim) != spec.Machine {
		return machine.Machine{}, nil, client.IgnoreNotFound(err)
	}
	m, err := lookup.MachineOf(ctx, r.Client, claim)
	return m, r.Pools.Of(ctx, claim), err
}

// end takes the last observation from the last step, before the repair changed anything.
func (e *entry) end(m machine.Machine, pool *nodepool.Pool, now time.Time) {
	e.spec = incident.End(e.spec, m, pool, incident.Acts(e.step), now)
	if e.spec.Outcome == "" {
		return
	}
	e.spec.Last = &v1alpha1.Observation{Time: e.spec.EndedAt}
	if e.step.Claim != nil {
		e.spec.Last = incident.Observe(e.step.Machine, e.instance, now)
	}
	e.step = decide.Step{} // it points into a list of the whole cluster
}

// over reports whether nothing more can be added.
func (e *entry) over(retention time.Duration, now time.Time) bool {
	since := now.Sub(e.spec.EndedAt.Time)
	switch {
	case e.spec.Outcome == "", e.collecting, !e.rereadAt.IsZero(), incident.Down(e.spec) && since < retention:
		return false
	case record.Fatal(e.spec.Outcome):
		return e.gone || since > retention
	}
	return e.spec.Outcome != v1alpha1.OutcomeRecovered || e.leaving || since > relapseWindow
}

// podIndex lists each namespace once for all the incidents of one look.
type podIndex struct {
	reader  client.Reader
	listed  map[string]bool
	byOwner map[machine.Owner][]*corev1.Pod
}

func (x *podIndex) list(ctx context.Context, workloads []v1alpha1.Workload) error {
	for _, namespace := range lo.UniqMap(workloads, func(w v1alpha1.Workload, _ int) string { return w.Namespace }) {
		if x.listed[namespace] {
			continue
		}
		var pods corev1.PodList
		if err := x.reader.List(ctx, &pods, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		for i := range pods.Items {
			owner := machine.OwnerOf(&pods.Items[i])
			x.byOwner[owner] = append(x.byOwner[owner], &pods.Items[i])
		}
		x.listed[namespace] = true
	}
	return nil
}
