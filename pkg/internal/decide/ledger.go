package decide

import (
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// loss returns what the gate must write in the ledger before it takes the step, or nil. A machine that never served is
// a failed launch instead.
func (d *decider) loss(step Step) *nodepool.Loss {
	s := d.byName[step.Claim.Name]
	ends := step.Action == Commit || step.Action == Fence
	acts := ends || step.Action == Reboot
	if !acts || !s.Served() {
		return nil
	}
	if before, known := d.losses[s.Claim.Name]; known && !before.Rebooted && s.leaving() {
		return nil // its drain has turned into a fence
	}
	return &nodepool.Loss{
		Machine: s.Claim.Name, At: metav1.NewTime(d.now), BornAt: s.Claim.CreationTimestamp, FaultAt: metav1.NewTime(s.verdict.Fault.Since),
		Rebooted: !ends, Confirmed: s.ConfirmedDead() && !d.counted(s), Blameless: s.blameless(), Links: step.Chain.Links,
	}
}

// tallyLedger carries over the losses that still bear on the rate limit, a storm or a chain.
func (d *decider) tallyLedger(t *poolTally) {
	if t.retried() {
		return
	}
	// A chain must outlast its next link's life, and then that link's toleration and wait.
	kept := max(t.Config.RateWindow, 2*backoff.Lifetime+t.Config.BackoffMax)
	t.State.Ledger = lo.Reject(t.before.Ledger, func(l nodepool.Loss, _ int) bool { return d.reached(l.At.Add(kept)) })
	for _, l := range t.State.Ledger {
		d.losses[l.Machine] = l
	}
}

// ended returns the pool's losses within that time whose machines are gone or going. Ending one may have failed.
func (d *decider) ended(t *poolTally, within time.Duration) []nodepool.Loss {
	return lo.Filter(t.State.Ledger, func(l nodepool.Loss, _ int) bool {
		s := d.byName[l.Machine]
		stays := l.Rebooted || s != nil && !s.leaving()
		return !stays && !d.reached(l.At.Add(within))
	})
}

// unproven counts the machines that were ended within the hour, less the healthy ones that were born since their faults.
func (d *decider) unproven(t *poolTally) int {
	losses := lo.Reject(d.ended(t, backoff.Lifetime), func(l nodepool.Loss, _ int) bool { return l.Blameless || l.Explained })
	if len(losses) == 0 {
		return 0
	}
	births := lo.FilterMap(t.members, func(s *subject, _ int) (time.Time, bool) {
		return s.Claim.CreationTimestamp.Time, s.verdict.Healthy() && !s.leaving()
	})
	slices.SortFunc(births, func(a, b time.Time) int { return b.Compare(a) })
	slices.SortFunc(losses, func(a, b nodepool.Loss) int { return b.FaultAt.Compare(a.FaultAt.Time) })
	answered := 0
	for _, l := range losses { // the latest first, as it has the fewest machines to choose from
		if answered < len(births) && !births[answered].Before(l.FaultAt.Time) {
			answered++
		}
	}
	return len(losses) - answered
}
