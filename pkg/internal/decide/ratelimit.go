package decide

import (
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// fewestAllowed keeps a percentage from stopping repair in a small pool after a node or two.
const fewestAllowed = 3

// RateLimit is how many of a pool's Ready machines repair may end within the window.
type RateLimit struct {
	Allowed int
	// Ended counts those within the window, and UnderWay those whose repair has started. A reboot that fails ends its machine.
	Ended, UnderWay int
	// Used is their sum, without the repairs that this plan starts.
	Used int
	// Until is when one more may start. It is zero if one may now, or if that depends on repairs under way.
	Until time.Time
}

// Reached reports whether no more repairs of Ready machines may start.
func (r RateLimit) Reached() bool { return r.Ended+r.UnderWay >= r.Allowed }

// ready reports whether the machine is one that the rate limit counts.
func (s *subject) ready() bool {
	return s.served() && machine.Ready(s.Node) == corev1.ConditionTrue
}

func (d *decider) rateLimit(t *poolTally) RateLimit {
	cfg := t.Config
	r := RateLimit{
		Allowed: cfg.RateLimit.Of(lo.CountBy(t.members, func(s *subject) bool { return !d.awaited[s.Claim.Name] && !s.preservation.Parked() })),
		UnderWay: lo.CountBy(t.members, func(s *subject) bool {
			return (s.repair != nil || s.phase == machine.Rebooting) && !s.leaving() && s.ready()
		}),
	}
	if cfg.RateLimit.Percent {
		r.Allowed = max(r.Allowed, fewestAllowed)
	}
	for _, b := range slices.Backward(t.State.Losses.Batches) {
		if until := b.Through.Add(cfg.RateWindow); b.Ready > 0 && until.After(d.now) {
			reached := r.Reached()
			if r.Ended += b.Ready; !reached && r.Reached() {
				r.Until = until
			}
		}
	}
	r.Used = r.Ended + r.UnderWay
	return r
}
