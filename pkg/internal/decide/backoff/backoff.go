package backoff

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// Delay keeps launches away from the whole pool, or from one zone or instance type.
type Delay struct {
	// At most one of these is set. With neither, the delay covers the pool.
	Zone, InstanceType string
	// Failures counts the batches that failed in a row.
	Failures int
	Reason   v1alpha1.TerminationReason
	// Until is when one probe may go.
	Until time.Time
	// Probing is set while that probe is undecided.
	Probing bool
}

// Closed reports whether nothing may launch under the delay. Otherwise one probe may.
func (d Delay) Closed(now time.Time) bool {
	return d.Probing || d.Until.After(now)
}

// Covers reports whether the delay applies to a launch in that zone and of that type.
func (d Delay) Covers(zone, instanceType string) bool {
	return (d.Zone == "" || d.Zone == zone) && (d.InstanceType == "" || d.InstanceType == instanceType)
}

// Backoff is every delay on a pool. The zero value is open.
type Backoff struct {
	Delays    []Delay
	LastCause string
}

// Decide returns the delays that the stored failures call for. A node that is healthy and still on probation lifts a
// delay at once; the failures stay stored until it is proven, so that the delay returns in full if it fails after all.
func Decide(state nodepool.Launches, cfg *nodepool.Config, launches []Launch) Backoff {
	launches = since(launches, state.ResetAt.Time)
	result := Backoff{LastCause: state.LastCause}
	rest := answered(state.Failures, launches, Healthy)
	add := func(delay Delay, failures []nodepool.Failure) {
		if delay.Failures = len(batches(failures)); delay.Failures < 2 {
			return
		}
		last := lastFailure(failures)
		delay.Reason = last.Reason
		delay.Until = endOf(last).Add(wait(cfg, delay.Failures))
		delay.Probing = slices.ContainsFunc(launches, func(l Launch) bool {
			// A launch with no zone yet may be headed anywhere.
			return l.Outcome == Undecided && !l.At.Before(delay.Until.Truncate(time.Second)) && (l.Zone == "" || delay.Covers(l.Zone, l.InstanceType))
		})
		result.Delays = append(result.Delays, delay)
	}
	byType := suspects(rest, func(f nodepool.Failure) string { return lo.Ternary(f.TypeWorks, "", f.InstanceType) })
	for _, name := range slices.Sorted(maps.Keys(byType)) {
		// A type that has failed in one zone only is left to that zone, unless the zone is known to work.
		if failures := byType[name]; slices.ContainsFunc(failures, func(f nodepool.Failure) bool { return f.ZoneWorks }) ||
			len(lo.UniqBy(failures, func(f nodepool.Failure) string { return f.Zone })) > 1 {
			add(Delay{InstanceType: name}, failures)
			rest = lo.Without(rest, failures...)
		}
	}
	byZone := suspects(rest, func(f nodepool.Failure) string { return lo.Ternary(f.ZoneWorks, "", f.Zone) })
	for _, name := range slices.Sorted(maps.Keys(byZone)) {
		add(Delay{Zone: name}, byZone[name])
		rest = lo.Without(rest, byZone[name]...)
	}
	add(Delay{}, lo.Reject(rest, func(f nodepool.Failure, _ int) bool { return f.PoolWorks }))
	return result
}

// suspects groups the failures by a key, and keeps the groups that a success elsewhere sets apart from the pool.
func suspects(failures []nodepool.Failure, key func(nodepool.Failure) string) map[string][]nodepool.Failure {
	return lo.PickBy(lo.GroupBy(failures, key), func(name string, group []nodepool.Failure) bool {
		return name != "" && slices.ContainsFunc(group, func(f nodepool.Failure) bool { return f.PoolWorks })
	})
}

// wait is nothing after the first failure, initial after the second, and doubles from there.
func wait(cfg *nodepool.Config, failures int) time.Duration {
	d := cfg.BackoffInitial
	for range failures - 2 {
		if d > cfg.BackoffMax/2 {
			return cfg.BackoffMax
		}
		d *= 2
	}
	return d
}

// Pool returns the delay on the whole pool, if there is one.
func (b Backoff) Pool() (Delay, bool) {
	return lo.Find(b.Delays, func(d Delay) bool { return d.Zone == "" && d.InstanceType == "" })
}

// Closed reports whether the pool may launch nothing at all.
func (b Backoff) Closed(now time.Time) bool {
	delay, ok := b.Pool()
	return ok && delay.Closed(now)
}

// Allows reports whether a launch may go to that zone and instance type.
func (b Backoff) Allows(zone, instanceType string, now time.Time) bool {
	return !slices.ContainsFunc(b.Delays, func(d Delay) bool { return d.Closed(now) && d.Covers(zone, instanceType) })
}

// NextChange returns when the next delay runs out, or the zero time.
func (b Backoff) NextChange(now time.Time) time.Time {
	return times.Soonest(now, lo.Map(b.Delays, func(d Delay, _ int) time.Time { return d.Until })...)
}

// Describe gives the failures, the next attempt and the last cause.
func (b Backoff) Describe(now time.Time) string {
	parts := lo.Map(b.Delays, func(d Delay, _ int) string {
		where := ""
		if d.Zone != "" {
			where = " in zone " + d.Zone
		} else if d.InstanceType != "" {
			where = " of instance type " + d.InstanceType
		}
		next := "the next launch is a single probe"
		if d.Probing {
			next = "a probe is under way"
		} else if d.Until.After(now) {
			next = "next attempt at " + text.Time(d.Until)
		}
		return fmt.Sprintf("%d launches%s failed in a row, %s", d.Failures, where, next)
	})
	return strings.Join(parts, "; ") + "; last cause: " + b.LastCause
}
