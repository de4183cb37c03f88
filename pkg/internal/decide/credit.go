package decide

import (
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// prove notes how long the batch's pods have been running elsewhere. A static pool wants nodes, not pods.
func (d *decider) prove(t *poolTally, b nodepool.Loss) nodepool.Loss {
	if b.Proven == b.Nodes || t.Static() || lapsed(b, t, d.now) {
		return b
	}
	d.recheck(d.now.Add(lossPoll))
	switch {
	case b.GoneAt.IsZero() || slices.ContainsFunc(d.world.Unscheduled, func(p machine.Pod) bool { return standsFor(p, b) }):
		b.PlacedSince = metav1.Time{}
	case b.PlacedSince.IsZero():
		b.PlacedSince = metav1.NewTime(d.now.Truncate(time.Second))
	case !b.PlacedSince.Add(t.Config.Probation).After(d.now):
		b.Proven, b.PlacedSince = b.Nodes, metav1.Time{}
	}
	return b
}

// standsFor reports whether a pod with no node may be one of the batch's. Pods are made anew under other names, so any
// that was created while its machines went is. So is any of the same workload: a StatefulSet makes no pod while an
// earlier one waits.
func standsFor(p machine.Pod, b nodepool.Loss) bool {
	return slices.Contains(b.Chain.Workloads, p.Workload) || !p.CreatedAt.Before(b.FaultAt.Time) && !p.CreatedAt.After(b.GoneAt.Add(takeover))
}

func lapsed(b nodepool.Loss, t *poolTally, now time.Time) bool {
	return !b.Through.Add(t.Config.BackoffMax).After(now)
}

// debt counts the repairs that have nothing to show yet: their pods are not running elsewhere, and no healthy machine
// has come since. Each such machine answers for one repair, for as long as it stays healthy.
func (d *decider) debt(t *poolTally) int {
	owing := lo.Filter(t.State.Losses.Batches, func(b nodepool.Loss, _ int) bool {
		return b.Proven < b.Nodes && b.PlacedSince.IsZero() && !lapsed(b, t, d.now)
	})
	if len(owing) == 0 {
		return 0
	}
	slices.SortFunc(owing, func(a, b nodepool.Loss) int { return b.FaultAt.Compare(a.FaultAt.Time) })
	debt, spent := 0, 0
	for _, b := range owing { // the latest first, as it has the fewest machines to choose from
		fresh := lo.CountBy(t.members, func(s *subject) bool {
			return s.verdict.Healthy() && !s.leaving() && !s.Claim.CreationTimestamp.Before(&b.FaultAt)
		})
		answered := min(b.Nodes-b.Proven, fresh-spent)
		debt, spent = debt+b.Nodes-b.Proven-answered, spent+answered
	}
	return debt
}
