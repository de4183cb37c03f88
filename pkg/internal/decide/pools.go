package decide

import (
	"cmp"
	"slices"
	"sync"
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
	members []*subject
	// guests are its replacements in pools that do not repair.
	guests []*subject
	before nodepool.State
	slots  int
	// fences counts the slots that dead nodes hold.
	fences int
	// turns counts the repairs in flight against the storm's window, and peers are the pools that take turns with this one.
	turns     int
	peers     []*poolTally
	preserved int
	// committed counts the machines that this plan ends, of those that the rate limit counts.
	committed int
	launching bool
	// boot is bootTime, once it has been worked out.
	boot time.Duration
	// returnedAt is when a silent node last came back by itself during the storm.
	returnedAt time.Time
}

// tallyPools works out each pool's state. Each part needs the one before it done for every pool.
func (d *decider) tallyPools() {
	d.pools, d.plan.Pools = map[string]*poolTally{}, map[string]*PoolPlan{}
	members, peers := lo.GroupBy(d.subjects, func(s *subject) string { return s.PoolName() }), sync.OnceValue(d.peers)
	for name, pool := range lo.PickBy(d.world.Pools, func(_ string, pool *nodepool.Pool) bool { return pool.OptedIn() }) {
		t := &poolTally{PoolPlan: &PoolPlan{Pool: pool, Now: d.now}, members: members[name], before: pool.State}
		d.pools[name], d.plan.Pools[name] = t, t.PoolPlan
		d.discountShared(t, t.before.SharedChanges, peers)
		d.tallyLosses(t, t.before.Losses)
		t.Unproven = d.debt(t)
	}
	for _, s := range d.subjects {
		if d.judgeReplacement(s); s.guest != nil {
			home := d.pools[s.guest.pool.Name]
			home.guests = append(home.guests, s.guest)
		}
	}
	d.linkChains()
	d.missed = d.missedReturns(peers)
	census := d.census()
	for _, t := range d.pools {
		d.tallySlots(t)
		t.FailingZones = census.FailingZones(t.Config.StormThreshold, lo.FromPtr(t.before.Storm).Zones)
		d.tallyLaunches(t, census, t.before.Launches)
		d.tallyStorm(t, census, t.before.Storm)
	}
	d.tallyTurns()
}

func (d *decider) tallySlots(t *poolTally) {
	t.Budget, t.RateLimit = budgetOf(t.Pool, t.members, d.now), d.rateLimit(t)
	t.slots = t.Budget.Allowed - t.Budget.InUse
	for _, s := range t.members {
		if s.preservation != nil && !s.Deleting() {
			t.preserved++
		}
		if s.verdict.Due && d.world.Shifted[s.Zone()] {
			t.State.ShiftedZones = sets.List(sets.New(t.State.ShiftedZones...).Insert(s.Zone()))
		}
		if s.fencing() {
			t.fences++
		}
	}
}

// tallyTurns has the pools of a shared storm take turns. One that only reports takes none from those that act, and no
// pool waits for another's repair for longer than its own probation.
func (d *decider) tallyTurns() {
	storming := lo.Filter(lo.Values(d.pools), func(t *poolTally, _ int) bool { return t.InStorm() })
	shared := lo.Filter(storming, func(t *poolTally, _ int) bool { return t.State.Storm.Shared && t.Enabled() })
	inFlight := lo.SliceToMap(storming, func(t *poolTally) (*poolTally, []*subject) {
		return t, lo.Filter(t.members, func(s *subject, _ int) bool { return d.inFlight(s) })
	})
	for _, t := range storming {
		t.peers = lo.Ternary(slices.Contains(shared, t), shared, []*poolTally{t})
		t.Window = storm.Window(lo.Map(t.peers, func(peer *poolTally, _ int) *nodepool.Storm { return peer.State.Storm })...)
		for _, peer := range t.peers {
			for _, s := range inFlight[peer] {
				until := cmp.Or(lo.FromPtr(s.repair).StartedAt, s.Claim.CreationTimestamp).Add(t.Config.Probation)
				if d.recheck(until); peer == t || until.After(d.now) {
					t.turns++
				}
			}
		}
	}
}

func (t *poolTally) takeTurn() {
	for _, peer := range t.peers {
		peer.turns++
	}
}

func (d *decider) census() *storm.Census {
	census := storm.NewCensus()
	for _, s := range d.subjects {
		switch {
		case s.leaving() && !s.awaitsFence():
		case s.pool.OptedIn():
			if s.verdict.Initialized {
				census.Add(s.PoolName(), s.Zone(), s.verdict.Unhealthy || lo.HasKey(d.missed, s.Node))
			}
		case s.Node != nil && machine.Is(s.Claim, v1.ConditionTypeInitialized):
			census.Add(s.PoolName(), s.Zone(), machine.Ready(s.Node) != corev1.ConditionTrue || lo.HasKey(d.missed, s.Node))
		}
	}
	for _, node := range d.world.OtherNodes {
		ready := nodeutils.GetCondition(node, corev1.NodeReady)
		booting := ready.Status == "" || ready.Status == corev1.ConditionFalse && ready.LastTransitionTime.Sub(node.CreationTimestamp.Time) < 5*time.Second
		if node.DeletionTimestamp.IsZero() && !booting && !machine.HasTaint(node, v1.UnregisteredTaintKey) {
			census.Add("", node.Labels[corev1.LabelTopologyZone], ready.Status != corev1.ConditionTrue || lo.HasKey(d.missed, node))
		}
	}
	for _, t := range d.pools {
		for range t.Unproven {
			census.Add(t.Name, "", true)
		}
	}
	return census
}

func (d *decider) tallyLaunches(t *poolTally, census *storm.Census, before nodepool.Launches) {
	_, retry := t.Annotations[v1alpha1.RetryAnnotationKey]
	launches := launchesOf(slices.Concat(t.members, t.guests), lo.Ternary(census.WorksOutside(t.FailingZones), t.FailingZones, nil), d.now)
	if !t.Enabled() {
		// Nothing is learned or enforced, and nothing is forgotten either.
		t.State.Launches = backoff.Update(before, t.Config, t.Fingerprint, retry, nil, d.now)
		return
	}
	t.State.Launches = backoff.Update(before, t.Config, t.Fingerprint, retry, launches, d.now)
	t.Backoff = backoff.Decide(t.State.Launches, t.Config, launches)
	d.recheck(t.Backoff.NextChange(d.now))
	for _, b := range t.State.Losses.Batches {
		d.slowLaunches(t, b.Chain)
	}
}

func (d *decider) tallyStorm(t *poolTally, census *storm.Census, before *nodepool.Storm) {
	t.reading = census.Read(t.Name, t.Config.StormThreshold, before != nil)
	if before == nil && len(t.reading.Scopes) == 0 {
		return
	}
	t.returnedAt = d.returnedAt(t, cmp.Or(lo.FromPtr(before).Since.Time, d.now.Truncate(time.Second)), t.reading.Shared || lo.FromPtr(before).Shared)
	trials := lo.FilterMap(t.members, func(s *subject, _ int) (storm.Trial, bool) {
		trial := storm.Trial{Name: s.Claim.Name, LaunchedAt: s.Claim.CreationTimestamp.Time}
		if s.verdict.Proven(d.now) {
			trial.PassedAt = s.verdict.ProvenAt
		} else if s.verdict.LaunchFailed {
			trial.FailedAt = s.failedAt()
		}
		return trial, !s.leaving() && (len(s.replaces) > 0 || d.awaited[s.Claim.Name])
	})
	t.State.Storm = storm.Update(before, t.reading, trials, t.returnedAt, t.Config.Probation, d.now)
	if t.InStorm() {
		t.State.Storm.Zones = t.FailingZones
		d.recheck(t.State.Storm.CalmSince.Add(t.Config.Probation))
	}
}

// inFlight reports whether the machine takes up a turn in a storm. A replacement that outlived its repair does until it
// has started, or else every repair that is called off would add a machine. A drain has had its proof, and may wait long.
func (d *decider) inFlight(s *subject) bool {
	if s.repair != nil {
		return !s.leaving() || s.fencing()
	}
	return len(s.replaces) > 0 && !s.leaving() && !d.awaited[s.Claim.Name] && !s.verdict.Initialized &&
		!s.verdict.Due && d.predecessorsKept(s)
}
