package decide

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// firstSlowLink lets one repair and one piece of bad luck go at full speed.
const firstSlowLink = 3

// link is an unhealthy machine's place in its chain.
type link struct {
	machine.Chain
	// after is when the machine before it was ended.
	after time.Time
}

// linkOf finds the longest chain that the machine continues. It took over from a repaired machine if it was launched for
// that, or if it received a workload of that one's which the healthy nodes do not run. Any other workload is everywhere,
// and would chain unrelated faults together.
func linkOf(s *subject, losses []nodepool.Loss, harmless func(workload string) bool) link {
	pods, since := slices.Clone(s.Carries().Pods), s.verdict.Fault.Since
	slices.SortFunc(pods, func(a, b machine.Pod) int {
		return cmp.Or(b.StartedAt.Compare(a.StartedAt), cmp.Compare(a.Workload, b.Workload))
	})
	best, reach := link{Chain: machine.Chain{Links: 1}}, s.pool.Config.BackoffMax
	if s.undated() { // or the longest wait would outlast the chain, and start it anew at full speed
		reach *= 2
	}
	for _, b := range losses {
		if b.Nodes == 0 || since.Before(b.StartedAt.Time) || since.Sub(lo.Latest(b.Through.Time, b.Chain.SlowUntil.Time)) > reach {
			continue
		}
		received := lo.Filter(pods, func(p machine.Pod, _ int) bool {
			return slices.Contains(b.Chain.Workloads, p.Workload) && !p.CreatedAt.Before(b.FaultAt.Time) && !p.CreatedAt.After(since)
		})
		suspects := lo.FilterMap(received, func(p machine.Pod, _ int) (string, bool) { return p.Workload, !harmless(p.Workload) })
		born := s.Claim.CreationTimestamp
		launchedFor := !born.Before(&b.StartedAt) && (b.GoneAt.IsZero() || !born.After(lo.Latest(b.GoneAt.Time, b.Chain.SlowUntil.Time).Add(takeover))) &&
			(len(s.replaces) > 0 || len(received) > 0 || s.pool.Static())
		if links := max(b.Chain.Links, 1) + 1; (launchedFor || len(suspects) > 0) && links >= best.Links {
			suspect := lo.Ternary(slices.Contains(suspects, b.Chain.Suspect), b.Chain.Suspect, lo.FirstOrEmpty(suspects))
			best = link{machine.Chain{Links: links, Suspect: suspect}, b.Through.Time}
		}
	}
	workloads := lo.Map(pods, func(p machine.Pod, _ int) string { return p.Workload })
	best.Workloads = lo.Slice(lo.Compact(lo.Union([]string{best.Suspect}, workloads)), 0, maxWorkloads)
	return best
}

// linkChains places each faulty machine in its chain. A pod may move between pools, so the losses of all count.
func (d *decider) linkChains() {
	var losses []nodepool.Loss
	for _, name := range slices.Sorted(maps.Keys(d.pools)) {
		losses = append(losses, d.pools[name].State.Losses.Batches...)
	}
	for _, t := range d.pools {
		// A pod that has only just started may not have done its harm yet.
		harmless := sync.OnceValue(func() sets.Set[string] {
			names := sets.New[string]()
			for _, s := range t.members {
				for _, p := range lo.Ternary(s.verdict.Healthy() && !s.leaving(), s.Carries().Pods, nil) {
					if d.now.Sub(p.StartedAt) >= t.Config.Probation {
						names.Insert(p.Workload)
					}
				}
			}
			return names
		})
		for _, s := range t.members {
			if s.verdict.Initialized && s.verdict.Fault != nil && !s.leaving() {
				s.link = linkOf(s, losses, func(workload string) bool { return harmless().Has(workload) })
				// The chain answers for it, and the pool goes on launching for other workloads.
				s.verdict.LaunchFailed = s.verdict.LaunchFailed && s.link.Suspect == ""
			}
		}
	}
}

// undated reports whether the fault's times move with the clock: a request is always due just now, and flapping goes by
// the latest changes.
func (s *subject) undated() bool { return s.verdict.Fault.Requested || s.verdict.Fault.Flapping }

// slowedUntil returns when a due machine's chain lets its repair start.
func (s *subject) slowedUntil() time.Time {
	if s.link.Links < firstSlowLink {
		return time.Time{}
	}
	from := s.verdict.Fault.DueAt
	if s.undated() {
		from = lo.Latest(s.link.after, machine.Since(s.Claim, v1.ConditionTypeInitialized))
	}
	return from.Add(backoff.Wait(s.pool.Config, s.link.Links-1))
}

// slowLaunches holds back the successor of a machine that was fenced without waiting out its chain.
func (d *decider) slowLaunches(t *poolTally, chain machine.Chain) {
	switch {
	case d.reached(chain.SlowUntil.Time) || !t.Enabled():
	case t.Static():
		t.Backoff.Delays = append(t.Backoff.Delays, backoff.Delay{Failures: chain.Links, Reason: v1alpha1.ReasonUnhealthy, Until: chain.SlowUntil.Time})
		t.Backoff.LastCause = "each machine died soon after taking over"
	case chain.Suspect != "":
		t.Backoff.Workloads = append(t.Backoff.Workloads, chain.Suspect)
	default:
		t.Backoff.Workloads = append(t.Backoff.Workloads, chain.Workloads...)
	}
}

// NeedsPeers reports whether a plan may depend on the load of every machine in this one's pool, given this one's own.
func NeedsPeers(m machine.Machine, pool *nodepool.Pool, losses []nodepool.Loss, now time.Time) (needed bool) {
	if len(losses) == 0 || m.Deleting() {
		return false
	}
	if s := examine(m, pool, now); s.verdict.Initialized && s.verdict.Fault != nil {
		linkOf(s, losses, func(string) bool { needed = true; return true })
	}
	return needed
}
