package backoff

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// Delay keeps launches away from the whole pool, or from one zone or instance type.
type Delay struct {
	// At most one of these is set. With none, the delay covers the pool.
	Zone, InstanceType string
	nodepool.Scope
	// Failures counts the batches that failed in a row.
	Failures int
	Reason   v1alpha1.TerminationReason
	// LaunchedAt is when the latest of them was launched.
	LaunchedAt time.Time
	// Until is when one probe may go.
	Until time.Time
	// Probing is set while that probe is undecided.
	Probing bool
}

// Closed reports whether nothing may launch under the delay. Otherwise one probe may.
func (d Delay) Closed(now time.Time) bool {
	return d.Probing || d.Until.After(now)
}

// Covers reports whether the delay applies to every launch in that zone and of that type.
func (d Delay) Covers(zone, instanceType string) bool {
	return d.Scope == nodepool.Scope{} && (d.Zone == "" || d.Zone == zone) && (d.InstanceType == "" || d.InstanceType == instanceType)
}

// Backoff is every delay on a pool. The zero value is open.
type Backoff struct {
	Delays    []Delay
	LastCause string
	// Workloads get no new node, as they have been on each machine of a chain that is being slowed.
	Workloads []string
}

// Decide returns the delays that the stored failures call for. A node that is healthy and still on probation lifts a
// delay at once; the failures stay stored until it is proven, so that the delay returns in full if it fails after all.
func Decide(state nodepool.Launches, cfg *nodepool.Config, launches []Launch) Backoff {
	serving := lo.Filter(launches, func(l Launch, _ int) bool { return l.Outcome == Proven })
	launches = since(launches, state.ResetAt.Time)
	result := Backoff{LastCause: state.LastCause}
	rest := answered(state.Failures, launches, Healthy)
	add := func(delay Delay, failures []nodepool.Failure) {
		if delay.Failures = len(batches(failures)); delay.Failures < 2 {
			return
		}
		last := lastFailure(failures)
		delay.Reason = last.Reason
		delay.LaunchedAt = lo.LatestBy(failures, func(f nodepool.Failure) time.Time { return f.LaunchedAt.Time }).LaunchedAt.Time
		delay.Until = endOf(last).Add(Wait(cfg, delay.Failures))
		delay.Probing = slices.ContainsFunc(launches, func(l Launch) bool {
			// A launch with no zone yet may be headed anywhere.
			return l.Outcome == Undecided && !l.At.Before(delay.Until.Truncate(time.Second)) && l.Scope == delay.Scope &&
				(l.Zone == "" || l.Scope != nodepool.Scope{} || delay.Covers(l.Zone, l.InstanceType))
		})
		result.Delays = append(result.Delays, delay)
	}
	scoped := lo.GroupBy(rest, func(f nodepool.Failure) nodepool.Scope { return f.Scope })
	for _, scope := range lo.UniqMap(rest, func(f nodepool.Failure, _ int) nodepool.Scope { return f.Scope }) {
		if scope != (nodepool.Scope{}) {
			add(Delay{Scope: scope}, scoped[scope])
		}
	}
	rest = scoped[nodepool.Scope{}]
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
	rest = lo.Reject(rest, func(f nodepool.Failure, _ int) bool { return f.PoolWorks })
	// While only one type has failed, and none of the pool's nodes is of it, the others get their chance.
	types := lo.UniqMap(rest, func(f nodepool.Failure, _ int) string { return f.InstanceType })
	odd := len(types) == 1 && len(serving) > 0 && !slices.ContainsFunc(serving, func(l Launch) bool { return l.InstanceType == types[0] })
	add(Delay{InstanceType: lo.Ternary(odd, lo.FirstOrEmpty(types), "")}, rest)
	return result
}

// suspects groups the failures by a key, and keeps the groups that a success elsewhere sets apart from the pool.
func suspects(failures []nodepool.Failure, key func(nodepool.Failure) string) map[string][]nodepool.Failure {
	return lo.PickBy(lo.GroupBy(failures, key), func(name string, group []nodepool.Failure) bool {
		return name != "" && slices.ContainsFunc(group, func(f nodepool.Failure) bool { return f.PoolWorks })
	})
}

// Wait is nothing after the first failure, initial after the second, and doubles from there.
func Wait(cfg *nodepool.Config, failures int) time.Duration {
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
	return lo.Find(b.Delays, func(d Delay) bool { return d.Covers("", "") })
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

// Scopes returns the scopes in which nothing may launch.
func (b Backoff) Scopes(now time.Time) []nodepool.Scope {
	return lo.FilterMap(b.Delays, func(d Delay, _ int) (nodepool.Scope, bool) {
		return d.Scope, d.Scope != nodepool.Scope{} && d.Closed(now)
	})
}

// ResourceOf returns the extended resource that a NodeClaim is for, if there is one. Those of the network, which
// nearly every instance type has, set no launch apart.
func ResourceOf(claim *v1.NodeClaim) string {
	return lo.Min(lo.FilterMapToSlice(claim.Spec.Resources.Requests, func(name corev1.ResourceName, q resource.Quantity) (string, bool) {
		return string(name), strings.Contains(string(name), "/") && !strings.HasPrefix(string(name), "vpc.") && !q.IsZero()
	}))
}

// NextChange returns when the next delay runs out, or the zero time.
func (b Backoff) NextChange(now time.Time) time.Time {
	return times.Soonest(now, lo.Map(b.Delays, func(d Delay, _ int) time.Time { return d.Until })...)
}

// Describe gives the failures, the next attempt and the last cause.
func (b Backoff) Describe(now time.Time) string {
	parts := lo.Map(b.Delays, func(d Delay, _ int) string {
		where := lo.If(d.Zone != "", " in zone "+d.Zone).ElseIf(d.InstanceType != "", " of instance type "+d.InstanceType).
			ElseIf(d.Resource != "", " for the resource "+d.Resource).ElseIf(d.Host != "", " in NodePool "+d.Host).Else("")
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
