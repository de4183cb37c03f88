package backoff

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/config"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

// Hold keeps launches away from the whole pool, or from one zone or instance type.
type Hold struct {
	// At most one of these is set. With neither, the hold covers the pool.
	Zone, InstanceType string
	// Failures counts the batches that failed in a row.
	Failures int
	Reason   v1alpha1.TerminationReason
	// Until is when one probe may go.
	Until time.Time
	// Probing is set while that probe is undecided.
	Probing bool
}

// Closed reports whether nothing may launch under the hold. Otherwise one probe may.
func (h Hold) Closed(now time.Time) bool {
	return h.Probing || h.Until.After(now)
}

// Covers reports whether the hold applies to a launch in that zone and of that type.
func (h Hold) Covers(zone, instanceType string) bool {
	return (h.Zone == "" || h.Zone == zone) && (h.InstanceType == "" || h.InstanceType == instanceType)
}

// Gate is every hold on a pool. The zero value is open.
type Gate struct {
	Holds     []Hold
	LastCause string
}

// Decide returns the holds that the stored failures call for. A node that is healthy and still on probation lifts a
// hold at once; the failures stay stored until it is proven, so that the hold returns in full if it fails after all.
func Decide(state stored.Launches, cfg *config.Config, launches []Launch) Gate {
	launches = since(launches, state.ResetAt.Time)
	gate := Gate{LastCause: state.LastCause}
	rest := answered(state.Failures, launches, Healthy)
	add := func(hold Hold, failures []stored.Failure) {
		if hold.Failures = len(batches(failures)); hold.Failures < 2 {
			return
		}
		last := lastFailure(failures)
		hold.Reason = last.Reason
		hold.Until = endOf(last).Add(wait(cfg, hold.Failures))
		hold.Probing = slices.ContainsFunc(launches, func(l Launch) bool {
			// A launch with no zone yet may be headed anywhere.
			return l.Outcome == Undecided && !l.At.Before(hold.Until.Truncate(time.Second)) && (l.Zone == "" || hold.Covers(l.Zone, l.InstanceType))
		})
		gate.Holds = append(gate.Holds, hold)
	}
	byType := suspects(rest, func(f stored.Failure) string { return lo.Ternary(f.TypeWorks, "", f.InstanceType) })
	for _, name := range slices.Sorted(maps.Keys(byType)) {
		// A type that has failed in one zone only is left to that zone, unless the zone is known to work.
		if failures := byType[name]; slices.ContainsFunc(failures, func(f stored.Failure) bool { return f.ZoneWorks }) ||
			len(lo.UniqBy(failures, func(f stored.Failure) string { return f.Zone })) > 1 {
			add(Hold{InstanceType: name}, failures)
			rest = lo.Without(rest, failures...)
		}
	}
	byZone := suspects(rest, func(f stored.Failure) string { return lo.Ternary(f.ZoneWorks, "", f.Zone) })
	for _, name := range slices.Sorted(maps.Keys(byZone)) {
		add(Hold{Zone: name}, byZone[name])
		rest = lo.Without(rest, byZone[name]...)
	}
	add(Hold{}, lo.Reject(rest, func(f stored.Failure, _ int) bool { return f.PoolWorks }))
	return gate
}

// suspects groups the failures by a key, and keeps the groups that a success elsewhere sets apart from the pool.
func suspects(failures []stored.Failure, key func(stored.Failure) string) map[string][]stored.Failure {
	return lo.PickBy(lo.GroupBy(failures, key), func(name string, group []stored.Failure) bool {
		return name != "" && slices.ContainsFunc(group, func(f stored.Failure) bool { return f.PoolWorks })
	})
}

// wait is nothing after the first failure, initial after the second, and doubles from there.
func wait(cfg *config.Config, failures int) time.Duration {
	d := cfg.BackoffInitial
	for range failures - 2 {
		if d > cfg.BackoffMax/2 {
			return cfg.BackoffMax
		}
		d *= 2
	}
	return d
}

// Pool returns the hold on the whole pool, if there is one.
func (g Gate) Pool() (Hold, bool) {
	return lo.Find(g.Holds, func(h Hold) bool { return h.Zone == "" && h.InstanceType == "" })
}

// Closed reports whether the pool may launch nothing at all.
func (g Gate) Closed(now time.Time) bool {
	hold, ok := g.Pool()
	return ok && hold.Closed(now)
}

// Allows reports whether a launch may go to that zone and instance type.
func (g Gate) Allows(zone, instanceType string, now time.Time) bool {
	return !slices.ContainsFunc(g.Holds, func(h Hold) bool { return h.Closed(now) && h.Covers(zone, instanceType) })
}

// NextChange returns when the next hold runs out, or the zero time.
func (g Gate) NextChange(now time.Time) time.Time {
	return objects.Soonest(now, lo.Map(g.Holds, func(h Hold, _ int) time.Time { return h.Until })...)
}

// Describe gives the failures, the next attempt and the last cause.
func (g Gate) Describe(now time.Time) string {
	parts := lo.Map(g.Holds, func(h Hold, _ int) string {
		where := ""
		if h.Zone != "" {
			where = " in zone " + h.Zone
		} else if h.InstanceType != "" {
			where = " of instance type " + h.InstanceType
		}
		next := "the next launch is a single probe"
		if h.Probing {
			next = "a probe is under way"
		} else if h.Until.After(now) {
			next = "next attempt at " + text.Time(h.Until)
		}
		return fmt.Sprintf("%d launches%s failed in a row, %s", h.Failures, where, next)
	})
	return strings.Join(parts, "; ") + "; last cause: " + g.LastCause
}
