package decide

import (
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/storm"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// poolTally is a pool's plan, with what this decision has spent of it so far.
type poolTally struct {
	*PoolPlan
	members   []*subject
	turns     *turns
	slots     int
	preserved int
	launching bool
	// boot is bootTime, once it has been worked out.
	boot time.Duration
	// returnedAt is when a silent node last came back by itself during the storm.
	returnedAt time.Time
}

// turns counts the repairs in flight against a storm's window. Pools in one storm share it.
type turns struct {
	storms []*nodepool.Storm
	taken  int
}

func (d *decider) tallyPools() {
	d.pools, d.plan.Pools = map[string]*poolTally{}, map[string]*PoolPlan{}
	census := d.census()
	members := lo.GroupBy(d.subjects, func(s *subject) string { return s.PoolName() })
	returnedAnywhere := returnedAt(d.subjects)
	shared := &turns{}
	for name, pool := range d.world.Pools {
		if !pool.OptedIn() {
			continue
		}
		t := &poolTally{PoolPlan: &PoolPlan{Pool: pool, Now: d.now}, members: members[name], turns: &turns{}}
		d.pools[name], d.plan.Pools[name] = t, t.PoolPlan
		t.Budget = budgetOf(pool, t.members, d.now)
		t.slots = t.Budget.Allowed - t.Budget.InUse
		t.preserved = lo.CountBy(t.members, func(s *subject) bool { return s.preservation != nil && !s.Deleting() })
		for _, s := range t.members {
			if s.verdict.Due && d.world.Shifted[s.Zone()] {
				t.State.ShiftedZones = sets.List(sets.New(t.State.ShiftedZones...).Insert(s.Zone()))
			}
		}
		before := nodepool.StateOf.Value(pool)
		t.FailingZones = census.FailingZones(pool.Config.StormThreshold, lo.FromPtr(before.Storm).Zones)
		d.tallyLaunches(t, census, before.Launches)
		d.tallyStorm(t, census, before.Storm, returnedAnywhere)
		if t.InStorm() {
			// A pool that only reports must not take turns from pools that act.
			if t.State.Storm.Shared && pool.Enabled() {
				t.turns = shared
			}
			t.turns.storms = append(t.turns.storms, t.State.Storm)
			t.turns.taken += lo.CountBy(t.members, d.inFlight)
		}
	}
	for _, t := range d.pools {
		if t.InStorm() {
			t.Window = storm.Window(t.turns.storms...)
		}
	}
}

func (d *decider) census() *storm.Census {
	census := storm.NewCensus()
	for _, s := range d.subjects {
		switch {
		case s.leaving():
		case s.pool.OptedIn():
			if s.verdict.Initialized {
				census.Add(s.PoolName(), s.Zone(), s.verdict.Unhealthy)
			}
		case s.Node != nil && machine.Is(s.Claim, v1.ConditionTypeInitialized):
			census.Add(s.PoolName(), s.Zone(), machine.Ready(s.Node) != corev1.ConditionTrue)
		}
	}
	for _, node := range d.world.OtherNodes {
		ready := nodeutils.GetCondition(node, corev1.NodeReady)
		booting := ready.Status == "" || ready.Status == corev1.ConditionFalse && ready.LastTransitionTime.Sub(node.CreationTimestamp.Time) < 5*time.Second
		if node.DeletionTimestamp.IsZero() && !booting && !machine.HasTaint(node, v1.UnregisteredTaintKey) {
			census.Add("", node.Labels[corev1.LabelTopologyZone], ready.Status != corev1.ConditionTrue)
		}
	}
	return census
}

func (d *decider) tallyLaunches(t *poolTally, census *storm.Census, before nodepool.Launches) {
	_, retry := t.Annotations[v1alpha1.RetryAnnotationKey]
	launches := launchesOf(t.members, lo.Ternary(census.WorksOutside(t.FailingZones), t.FailingZones, nil), d.now)
	if !t.Enabled() {
		// Nothing is learned or enforced, and nothing is forgotten either.
		t.State.Launches = backoff.Update(before, t.Config, t.Fingerprint, retry, nil, d.now)
		return
	}
	t.State.Launches = backoff.Update(before, t.Config, t.Fingerprint, retry, launches, d.now)
	t.Backoff = backoff.Decide(t.State.Launches, t.Config, launches)
	d.recheck(t.Backoff.NextChange(d.now))
}

func (d *decider) tallyStorm(t *poolTally, census *storm.Census, before *nodepool.Storm, returnedAnywhere time.Time) {
	t.reading = census.Read(t.Name, t.Config.StormThreshold, before != nil)
	t.returnedAt = lo.Ternary(t.reading.Shared || before != nil && before.Shared, returnedAnywhere, returnedAt(t.members))
	trials := lo.FilterMap(t.members, func(s *subject, _ int) (storm.Trial, bool) {
		trial := storm.Trial{Name: s.Claim.Name, LaunchedAt: s.Claim.CreationTimestamp.Time}
		if s.verdict.Proven(d.now) {
			trial.PassedAt = s.verdict.ProvenAt
		} else if s.verdict.LaunchFailed {
			trial.FailedAt = s.verdict.Fault.DueAt
		}
		return trial, !s.leaving() && (len(s.replaces) > 0 || d.awaited[s.Claim.Name])
	})
	t.State.Storm = storm.Update(before, t.reading, trials, t.returnedAt, t.Config.Probation, d.now)
	if !t.InStorm() || t.returnedAt.Before(t.State.Storm.Since.Time) {
		t.returnedAt = time.Time{}
	}
	if t.InStorm() {
		t.State.Storm.Zones = t.FailingZones
		d.recheck(t.State.Storm.CalmSince.Add(t.Config.Probation))
	}
}

// inFlight reports whether the machine takes up a turn in a storm. A replacement that outlived its repair does until it
// has started, or else every repair that is called off would add a machine.
func (d *decider) inFlight(s *subject) bool {
	if s.repair != nil {
		return !machine.Is(s.Claim, v1.ConditionTypeInstanceTerminating) && !s.stalled()
	}
	return len(s.replaces) > 0 && !s.leaving() && !d.awaited[s.Claim.Name] && !s.verdict.Initialized &&
		!s.verdict.Due && d.predecessorsKept(s)
}

func returnedAt(subjects []*subject) time.Time {
	var latest time.Time
	for _, s := range subjects {
		if s.verdict.Healthy() {
			latest = lo.Latest(latest, s.verdict.ReturnedAt)
		}
	}
	return latest
}
