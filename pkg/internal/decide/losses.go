package decide

import (
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

const (
	// These two bound the pool's annotation.
	maxLosses    = 40
	maxWorkloads = 12
	// takeover is how long after a machine has gone its pods may be made anew, or its successor launched.
	takeover = 30 * time.Second
	// lossPoll is how often unproven repairs are looked at, since no watch reports a pod's placement.
	lossPoll = 15 * time.Second
)

// served reports whether the machine has ever been in service. A reboot takes its initialization back.
func (s *subject) served() bool { return s.verdict.Initialized || s.rebooted() }

// lostAt returns when repair took the machine out of service, or the zero time if it did not.
func (d *decider) lostAt(s *subject) time.Time {
	switch {
	case !s.leaving() || !s.served():
	case s.preservation != nil:
		if s.repair != nil && !s.preservation.Parked() {
			return drainBegan(s.Machine).Truncate(time.Second)
		}
	case s.repair != nil: // someone else may have deleted it long before
		return lo.Latest(lo.FromPtr(s.Claim.DeletionTimestamp).Time, s.repair.StartedAt.Time)
	case len(s.replaces) == 0 || !d.predecessorsKept(s): // or it is a failed replacement, which never served
		ours := []v1alpha1.TerminationReason{v1alpha1.ReasonUnhealthy, v1alpha1.ReasonRebootFailed, v1alpha1.ReasonInitializationTimeout}
		if slices.Contains(ours, machine.CauseOf.Value(s.Claim).Reason) {
			return lo.FromPtr(s.Claim.DeletionTimestamp).Time
		}
	}
	return time.Time{}
}

// tallyLosses folds the machines that are leaving, and the reboots, into the stored losses. It is idempotent: a batch counts the most
// machines that were ever seen leaving in its time.
func (d *decider) tallyLosses(t *poolTally, losses nodepool.Losses) {
	if _, retry := t.Annotations[v1alpha1.RetryAnnotationKey]; retry {
		losses = nodepool.Losses{ResetAt: metav1.NewTime(d.now.Truncate(time.Second))}
	}
	horizon := d.now.Add(-max(t.Config.RateWindow, t.Config.BackoffMax))
	batches, leaving, counted := slices.Clone(losses.Batches), map[int][]*subject{}, map[int]int{}
	batchOf := func(at metav1.Time) (int, bool) {
		if !at.After(horizon) || at.Before(&losses.ResetAt) {
			return 0, false
		}
		i := slices.IndexFunc(batches, func(b nodepool.Loss) bool { return !at.Before(&b.At) && !b.Through.Before(&at) })
		if i < 0 {
			i, batches = len(batches), append(batches, nodepool.Loss{At: at, Through: at, FaultAt: at, StartedAt: at})
		}
		return i, true
	}
	for _, s := range t.members {
		for _, at := range machine.Reboots.Value(s.Claim) {
			if i, ok := batchOf(at); ok {
				counted[i]++
			}
		}
		at := d.lostAt(s)
		if i, ok := batchOf(metav1.NewTime(at)); ok {
			leaving[i] = append(leaving[i], s)
			if !lo.FromPtr(s.repair).Confirmed && !s.rebootedWithinWindow(at) {
				counted[i]++
			}
		}
	}
	for i := range batches {
		batches[i].Unconfirmed = max(batches[i].Unconfirmed, counted[i])
		batches[i] = d.prove(t, withMachines(batches[i], leaving[i], d.now))
	}
	losses.Batches = compact(slices.DeleteFunc(batches, func(b nodepool.Loss) bool {
		// A chain must outlast its next link's life, and then that link's wait.
		until := b.Through.Add(max(t.Config.RateWindow, t.Config.BackoffMax*lo.Ternary[time.Duration](b.Chain.Links > 1, 3, 1)))
		d.recheck(until, b.Through.Add(t.Config.BackoffMax))
		return !until.After(d.now)
	}))
	if !losses.ResetAt.After(horizon) {
		losses.ResetAt = metav1.Time{}
	}
	t.State.Losses = losses
}

func withMachines(b nodepool.Loss, leaving []*subject, now time.Time) nodepool.Loss {
	b.Nodes = max(b.Nodes, len(leaving))
	for _, s := range sorted(leaving) {
		r := lo.FromPtrOr(s.repair, machine.Repair{StartedAt: b.At, FaultAt: machine.CauseOf.Value(s.Claim).UnhealthySince})
		if !s.verdict.Initialized { // its pods left when it was rebooted
			r.FaultAt = lo.LastOr(machine.Reboots.Value(s.Claim), r.FaultAt)
		}
		b = merge(b, nodepool.Loss{At: b.At, FaultAt: lo.CoalesceOrEmpty(r.FaultAt, r.StartedAt), StartedAt: r.StartedAt, GoneAt: b.GoneAt, Chain: r.Chain})
	}
	if len(leaving) > 0 {
		b.GoneAt = metav1.Time{}
	} else if b.GoneAt.IsZero() {
		b.GoneAt = metav1.NewTime(now.Truncate(time.Second))
	}
	return b
}

// merge errs toward counting machines for longer.
func merge(a, b nodepool.Loss) nodepool.Loss {
	earlier := func(x, y metav1.Time) metav1.Time { return lo.Ternary(y.Before(&x), y, x) }
	later := func(x, y metav1.Time) metav1.Time { return lo.Ternary(x.Before(&y), y, x) }
	chain := lo.Ternary(b.Chain.Links > a.Chain.Links, b.Chain, a.Chain)
	chain.Workloads = lo.Slice(lo.Union(chain.Workloads, a.Chain.Workloads, b.Chain.Workloads), 0, maxWorkloads)
	chain.SlowUntil = later(a.Chain.SlowUntil, b.Chain.SlowUntil)
	return nodepool.Loss{
		At: earlier(a.At, b.At), Through: later(a.Through, b.Through), Nodes: a.Nodes + b.Nodes, Unconfirmed: a.Unconfirmed + b.Unconfirmed, Proven: a.Proven + b.Proven,
		FaultAt: earlier(a.FaultAt, b.FaultAt), StartedAt: earlier(a.StartedAt, b.StartedAt), GoneAt: later(a.GoneAt, b.GoneAt), Chain: chain,
	}
}

// compact merges the closest batches. The latest is left alone, as more machines may yet fall into it.
func compact(batches []nodepool.Loss) []nodepool.Loss {
	slices.SortFunc(batches, func(a, b nodepool.Loss) int { return a.At.Compare(b.At.Time) })
	for len(batches) > maxLosses {
		span := func(i int) time.Duration { return batches[i+1].Through.Sub(batches[i].At.Time) }
		i := lo.MinBy(lo.Range(len(batches)-2), func(i, j int) bool { return span(i) < span(j) })
		batches = slices.Replace(batches, i, i+2, merge(batches[i], batches[i+1]))
	}
	return lo.Ternary(len(batches) == 0, nil, batches)
}
