package decide

import (
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// fewestAllowed keeps a percentage from stopping repair in a small pool after a node or two.
const fewestAllowed = 3

// RateLimit is how many of a pool's machines repair may end or reboot within the window, without a confirmed death.
type RateLimit struct {
	Allowed int
	// Ended counts those within the window, and UnderWay those whose repair has started.
	Ended, UnderWay int
	// Used is their sum, without the repairs that this plan starts.
	Used int
	// Until is when one more may start. It is zero if one may now, or if that depends on repairs under way.
	Until time.Time
}

// Reached reports whether no more of the repairs that it counts may start.
func (r RateLimit) Reached() bool { return r.Ended+r.UnderWay >= r.Allowed }

// counts reports whether the rate limit has a say in the machine's repair.
func (d *decider) counts(s *subject) bool {
	return s.Served() && !s.ConfirmedDead() && !d.counted(s) && !s.planned()
}

// recent returns the pool's losses within the rate limit's window, oldest first.
func (d *decider) recent(t *poolTally) []nodepool.Loss {
	return lo.Reject(t.State.Ledger, func(l nodepool.Loss, _ int) bool { return d.reached(l.At.Add(t.Config.RateWindow)) })
}

// rateLimited reports whether the limit keeps the machine's repair from starting, and until when if that is known.
func (d *decider) rateLimited(s *subject, t *poolTally) (until time.Time, reached bool) {
	if d.pressed(s) {
		return t.RateLimit.Until, d.counts(s) && t.RateLimit.Reached()
	}
	// Maintenance counts against maintenance alone, or a notice for weeks ahead would keep a node that has failed waiting.
	counted := lo.Reject(d.recent(t), func(l nodepool.Loss, _ int) bool { return l.Confirmed })
	if len(counted) > 0 {
		until = counted[0].At.Add(t.Config.RateWindow)
	}
	return until, len(counted)+t.RateLimit.UnderWay+t.maintaining >= t.RateLimit.Allowed
}

// counted reports whether the machine has its place in the window already, as after a reboot.
func (d *decider) counted(s *subject) bool {
	l, known := d.losses[s.Claim.Name]
	if fault := lo.FromPtr(s.verdict.Fault); fault.Reboot && fault.Since.After(l.At.Time) {
		return false // each reboot counts
	}
	return known && !l.Confirmed && l.At.Add(s.pool.Config.RateWindow).After(d.now)
}

func (d *decider) rateLimit(t *poolTally) RateLimit {
	cfg := t.Config
	r := RateLimit{
		Allowed:  cfg.RateLimit.Of(d.size(t)),
		UnderWay: lo.CountBy(t.members, func(s *subject) bool { return s.repair != nil && !s.leaving() && d.counts(s) }),
	}
	if cfg.RateLimit.Percent {
		r.Allowed = max(r.Allowed, fewestAllowed)
	}
	for _, l := range slices.Backward(d.recent(t)) {
		if l.Confirmed || l.Blameless {
			continue
		}
		r.Ended++
		if r.Ended+r.UnderWay == r.Allowed {
			r.Until = l.At.Add(cfg.RateWindow)
		}
	}
	r.Used = r.Ended + r.UnderWay
	return r
}

// size is how many machines the pool had before its trouble began, or has healthy now if that is more. A count of all its
// machines would grow with each that is launched for the pods of a silent one, and shrink with each that is ended.
func (d *decider) size(t *poolTally) int {
	members := lo.Filter(t.members, func(s *subject, _ int) bool { return !d.awaited[s.Claim.Name] && !s.leaving() })
	began, losses := d.troubleBegan(t, members), d.ended(t, t.Config.RateWindow)
	// A request has no date, so the replacements for one are born before it seems to have begun.
	lost := sets.New(lo.Map(losses, func(l nodepool.Loss, _ int) string { return l.Machine })...)
	before := lo.CountBy(losses, func(l nodepool.Loss) bool { return l.Links <= 1 && l.BornAt.Time.Before(began) }) +
		lo.CountBy(members, func(s *subject) bool {
			return s.Claim.CreationTimestamp.Time.Before(began) && !lost.HasAny(s.replaces...)
		})
	return max(before, lo.CountBy(members, func(s *subject) bool { return s.verdict.Healthy() }))
}

// troubleBegan returns the start of the earliest fault that is still there, or was repaired within the window.
func (d *decider) troubleBegan(t *poolTally, members []*subject) time.Time {
	began := d.now
	for _, l := range d.recent(t) {
		began = lo.Earliest(began, l.FaultAt.Time)
	}
	for _, s := range members {
		if s.verdict.Unhealthy {
			began = lo.Earliest(began, s.verdict.Fault.Since)
		}
	}
	return began
}
