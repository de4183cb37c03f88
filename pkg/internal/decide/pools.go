package decide

import (
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// poolTally is a pool's plan, with what this decision has spent of it so far.
type poolTally struct {
	*PoolPlan
	members []*subject
	// guests are its replacements in pools that do not repair.
	guests []*subject
	// departed are its machines that have gone since the last plan.
	departed []*subject
	before   nodepool.State
	// target is the pool's, or the stored one if its NodeClass cannot be read. It may be nil.
	target *nodepool.Target
	slots  int
	// overdue are the drains that have outlasted the bound, and may lend their slots.
	overdue []*subject
	// fences counts the slots that dead nodes hold.
	fences int
	// turns counts the repairs in flight against the storm's window, and peers are the pools that take turns with this one.
	turns     int
	peers     []*poolTally
	preserved int
	// maintaining counts the planned repairs that are under way.
	maintaining int
	// committed counts the machines that this plan ends, of those that the rate limit counts.
	committed int
	launching bool
	// boot is bootTime, once it has been worked out.
	boot time.Duration
	// returnedAt is when a silent node last came back by itself during the storm.
	returnedAt time.Time
}

func (t *poolTally) retried() bool { return lo.HasKey(t.Annotations, v1alpha1.RetryAnnotationKey) }

// tallyPools works out where each pool stands with the four brakes: the budget, the rate limit, the storm and the backoff.
func (d *decider) tallyPools() {
	d.pools, d.plan.Pools, d.losses = map[string]*poolTally{}, map[string]*PoolPlan{}, map[string]nodepool.Loss{}
	members := lo.GroupBy(d.subjects, func(s *subject) string { return s.PoolName() })
	for name, pool := range d.world.Pools {
		if pool.OptedIn() {
			t := &poolTally{PoolPlan: &PoolPlan{Pool: pool, Now: d.now}, members: members[name], before: pool.State}
			d.pools[name], d.plan.Pools[name] = t, t.PoolPlan
			t.State.Stranded = pool.State.Stranded // which the gate keeps
			d.tallyLedger(t)
		}
	}
	for _, s := range d.subjects {
		if s.guest != nil {
			home := d.pools[s.guest.pool.Name]
			home.guests = append(home.guests, s.guest)
		}
	}
	for _, m := range d.world.Departed {
		if t := d.pools[m.PoolName()]; t != nil {
			t.departed = append(t.departed, subjectOf(m, t.Pool))
		}
	}
	all := d.survey()
	for _, t := range d.pools {
		d.tallySlots(t)
		t.RateLimit, t.Unproven = d.rateLimit(t), d.unproven(t)
		d.tallyStorm(t, all)
		trials := d.tallyStrikes(t, t.reading.Blamed(t.FailingZones))
		d.tallyCauses(t)
		d.tallyBackoff(t, trials)
		t.State.Strikes = backoff.Tidy(t.State.Strikes, d.now)
	}
	d.tallyTurns()
}

func (d *decider) tallySlots(t *poolTally) {
	t.Budget = budgetOf(t.Pool, t.members, d.now)
	t.slots = t.Budget.Allowed - t.Budget.InUse
	for _, s := range t.members {
		if s.preservation != nil && !s.Deleting() {
			t.preserved++
		}
		if s.verdict.Due && d.world.Shifted[s.Zone()] {
			t.State.ShiftedZones = sets.List(sets.New(t.State.ShiftedZones...).Insert(s.Zone()))
		}
		if d.overdue(s) {
			t.overdue = append(t.overdue, s)
		}
		if s.planned() && s.repair != nil && !s.leaving() {
			t.maintaining++
		}
		if s.fencing() {
			t.fences++
		}
	}
}
