// Package backoff decides, from how a pool's launches ended, whether and where it may launch again.
package backoff

import (
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

const (
	// batchSpread is how much earlier than a failure a healthy node may have launched and still be its sibling.
	batchSpread = 10 * time.Second
	// memory is how long failures outlive the longest wait when nothing more is launched.
	memory = 24 * time.Hour
	// These bound the annotation, and leave room for more doublings than any two durations are apart.
	maxPerBatch = 6
	maxBatches  = 24
)

// Outcome is how a launch has gone so far.
type Outcome int

// The outcomes of a launch.
const (
	// Undecided is a machine that is booting, or is unhealthy and not yet due.
	Undecided Outcome = iota
	// Healthy is a machine that is well and still on probation.
	Healthy
	Proven
	Failed
)

// Launch is one machine of the pool.
type Launch struct {
	Zone, InstanceType string
	nodepool.Scope
	At      time.Time
	Outcome Outcome

	// The rest describes a failure.
	FailedAt time.Time
	Reason   v1alpha1.TerminationReason
	Cause    string
	// InFailingZone is set when the zone's older nodes are failing too, while another zone's are not.
	InFailingZone bool
}

// Update folds the pool's machines into what is stored. It is idempotent, so a machine may be shown any number of times.
func Update(before nodepool.Launches, cfg *nodepool.Config, fingerprint string, retry bool, launches []Launch, now time.Time) nodepool.Launches {
	state := before
	state.Failures = slices.Clone(before.Failures)
	if retry || state.Fingerprint != "" && fingerprint != "" && state.Fingerprint != fingerprint {
		state = nodepool.Launches{ResetAt: metav1.NewTime(now.Truncate(time.Second))}
	}
	horizon := now.Add(-memory).Add(-cfg.BackoffMax)
	launches = since(launches, state.ResetAt.Time)
	slices.SortStableFunc(launches, func(a, b Launch) int { return a.FailedAt.Compare(b.FailedAt) })
	for _, launch := range launches {
		if launch.Outcome == Failed && launch.FailedAt.After(horizon) {
			state = withFailure(state, launch)
		}
	}
	state.Failures = answered(state.Failures, launches, Proven)
	all := batches(state.Failures)
	state.Failures = slices.Concat(all[max(len(all)-maxBatches, 0):]...)
	if !endOf(lastFailure(state.Failures)).After(horizon) {
		state.Failures, state.LastCause = nil, ""
		if !state.ResetAt.After(horizon) {
			return nodepool.Launches{}
		}
	}
	if fingerprint != "" {
		state.Fingerprint = fingerprint
	}
	return state
}

func since(launches []Launch, t time.Time) []Launch {
	return lo.Filter(launches, func(l Launch, _ int) bool { return !l.At.Before(t) })
}

func withFailure(state nodepool.Launches, launch Launch) nodepool.Launches {
	// Only whole seconds are stored. A failure in the second of its launch would be a new batch each time it is seen.
	failedAt := lo.Latest(launch.FailedAt, launch.At.Add(time.Second)).Truncate(time.Second)
	failure := nodepool.Failure{
		Zone: launch.Zone, InstanceType: launch.InstanceType, Scope: launch.Scope, Reason: launch.Reason, PoolWorks: launch.InFailingZone,
		LaunchedAt: metav1.NewTime(launch.At), FailedAt: metav1.NewTime(failedAt),
	}
	grown := append(slices.Clone(state.Failures), failure)
	batch, _ := lo.Find(batches(grown), func(batch []nodepool.Failure) bool { return slices.Contains(batch, failure) })
	if !failedAt.Before(endOf(lastFailure(state.Failures))) {
		state.LastCause = launch.Cause
	}
	i := slices.Index(batch, failure)
	others := slices.Delete(batch, i, i+1)
	alike := lo.Filter(others, func(f nodepool.Failure, _ int) bool {
		return f.Zone == failure.Zone && f.InstanceType == failure.InstanceType && f.Scope == failure.Scope
	})
	stand, found := lo.Find(alike, func(f nodepool.Failure) bool { return !failedBetween(state.Failures, f.LaunchedAt.Time, launch.At) })
	if !found && len(others) < maxPerBatch {
		state.Failures = grown
		return state
	}
	if !found {
		stand = lastFailure(lo.CoalesceSliceOrEmpty(alike, others))
	}
	// A straggler adds nothing to the count, but the wait must run from it, or it would be relaunched at once.
	if failedAt.After(endOf(stand)) {
		state.Failures[slices.Index(state.Failures, stand)].LastFailedAt = metav1.NewTime(failedAt)
	}
	return state
}

// failedBetween reports whether one of two launches knew of a failure that the other did not. They must then be stored
// apart: a delay counts only its own zone's or type's failures, among which the two may fall into different batches.
func failedBetween(failures []nodepool.Failure, a, b time.Time) bool {
	return slices.ContainsFunc(failures, func(f nodepool.Failure) bool { return f.FailedAt.After(a) != f.FailedAt.After(b) })
}

// batches groups the failures, oldest first. A batch is all that was launched before the first of it had failed: those
// launches could not have known, so they count once.
func batches(failures []nodepool.Failure) [][]nodepool.Failure {
	sorted := slices.Clone(failures)
	slices.SortStableFunc(sorted, func(a, b nodepool.Failure) int { return a.LaunchedAt.Compare(b.LaunchedAt.Time) })
	var out [][]nodepool.Failure
	var known time.Time
	for _, f := range sorted {
		if len(out) == 0 || !f.LaunchedAt.Time.Before(known) {
			out, known = append(out, nil), f.FailedAt.Time
		}
		out[len(out)-1] = append(out[len(out)-1], f)
		known = lo.Earliest(known, f.FailedAt.Time)
	}
	return out
}

// answered notes what the launches with that outcome have cleared, and drops the failures that are left with no suspect.
func answered(failures []nodepool.Failure, launches []Launch, outcome Outcome) []nodepool.Failure {
	return lo.FilterMap(failures, func(f nodepool.Failure, _ int) (nodepool.Failure, bool) {
		for _, l := range launches {
			if l.Outcome == outcome && !l.At.Before(f.LaunchedAt.Add(-batchSpread)) && l.Host == f.Host {
				if f.Scope != (nodepool.Scope{}) {
					if l.Scope == f.Scope {
						return f, false
					}
					continue
				}
				f.PoolWorks = true
				f.ZoneWorks = f.ZoneWorks || l.Zone == f.Zone
				f.TypeWorks = f.TypeWorks || l.InstanceType == f.InstanceType
			}
		}
		return f, !f.ZoneWorks || !f.TypeWorks
	})
}

func lastFailure(failures []nodepool.Failure) nodepool.Failure {
	return lo.MaxBy(failures, func(a, b nodepool.Failure) bool { return endOf(a).After(endOf(b)) })
}

// endOf returns when the last of the launches that the failure stands for failed.
func endOf(f nodepool.Failure) time.Time {
	return lo.Latest(f.FailedAt.Time, f.LastFailedAt.Time)
}
