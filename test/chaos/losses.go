package chaos

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
)

// losses returns the takings of machines that were in service.
func (h history) losses() []step {
	return lo.Filter(h.takings(), func(s step, _ int) bool { return s.claim.initialized() && !h.spare(s) })
}

// upTo returns the losses of the same pool within the window that ends with loss n, that one included.
func upTo(losses []step, n int, window time.Duration) []step {
	last := losses[n]
	return lo.Filter(losses[:n+1], func(s step, _ int) bool { return s.claim.pool == last.claim.pool && last.at.Sub(s.at) < window-lag })
}

// checkRateLimit: within the window, repair ends or reboots no more of a pool's machines than the limit, leaving aside
// those whose death the cloud had confirmed.
func checkRateLimit(h history) (findings []finding) {
	counted := h.unconfirmed()
	for n, s := range counted {
		if count := len(upTo(counted, n, rateWindow)); count > rateLimit(s.claim.pool) {
			findings = append(findings, found(s.at, "%s made %d machines of pool %s that were ended or rebooted within %s with no confirmed death",
				s.claim.name, count, s.claim.pool, rateWindow))
		}
	}
	return findings
}

// unconfirmed returns what the rate limit counts, in order. A machine counts once in a window.
func (h history) unconfirmed() (counted []step) {
	all := slices.Concat(h.losses(), h.reboots())
	slices.SortStableFunc(all, func(a, b step) int { return cmp.Compare(a.i, b.i) })
	for _, s := range all {
		again := slices.ContainsFunc(counted, func(o step) bool { return o.claim.name == s.claim.name && s.at.Sub(o.at) < rateWindow+lag })
		if !again && !h.confirmedDead(s.i, s.claim) {
			counted = append(counted, s)
		}
	}
	return counted
}

// reboots returns the start of each reboot that the cloud went on to carry out.
func (h history) reboots() []step {
	return lo.Filter(h.steps(func(c claim) bool { return c.rebooting }), func(s step, _ int) bool {
		id, last := s.claim.providerID, s.i
		for last+1 < len(h.frames) && h.frames[last+1].claims[s.claim.name].rebooting {
			last++
		}
		return h.frames[last].machines[id].reboots > h.frames[s.i-1].machines[id].reboots
	})
}

// checkCredit: with nothing to show for them, repair takes no more machines than the storm threshold, however slowly
// they fail. It has something to show for each pod that has found a node, and for each new machine that is healthy.
func checkCredit(h history) (findings []finding) {
	losses := h.losses()
	for n, s := range losses {
		recent := upTo(losses, n, backoffMax)
		since := lo.Earliest(lo.Map(recent, func(s step, _ int) time.Time { return h.firstFaulty(s) })...).Add(-lag)
		unproven := lo.Min(lo.Map(h.lately(s.i), func(f frame, _ int) int {
			fresh := lo.CountBy(lo.Values(f.claims), func(c claim) bool {
				return c.pool == s.claim.pool && !c.createdAt.Before(since) && c.initialized() && !c.leaving() && f.nodeOf(c).healthy()
			})
			homeless := lo.CountBy(lo.Values(f.pods), func(p pod) bool { return p.app == s.claim.pool && p.node == "" })
			return min(len(recent)-1-fresh, homeless)
		}))
		if unproven >= stormThreshold && !h.confirmedDead(s.i, s.claim) {
			findings = append(findings, found(s.at, "%s was taken while %d repairs in pool %s had nothing to show", s.claim.name, unproven, s.claim.pool))
		}
	}
	return findings
}

// firstFaulty returns when the machine first had a fault, or else when it was taken.
func (h history) firstFaulty(s step) time.Time {
	if i := slices.IndexFunc(h.frames[:s.i], func(f frame) bool { return f.unhealthy(f.claims[s.claim.name]) }); i >= 0 {
		return h.frames[i].at
	}
	return s.at
}
