package storm

import (
	"maps"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// maxProofs caps the window at 4,096 repairs, beyond which only the budget matters.
const maxProofs = 12

// Trial is a replacement, which shows whether the pool can make a healthy node.
type Trial struct {
	Name       string
	LaunchedAt time.Time
	// PassedAt and FailedAt are zero unless that has happened.
	PassedAt, FailedAt time.Time
}

// Update begins, continues or ends a pool's storm. returnedAt is when a silent node last came back by itself: while
// nodes keep doing that, the storm is not over, however low the counts are.
func Update(before *nodepool.Storm, reading Reading, trials []Trial, returnedAt time.Time, probation time.Duration, now time.Time) *nodepool.Storm {
	raging := len(reading.Scopes) > 0
	if before == nil && !raging {
		return nil
	}
	s := lo.FromPtrOr(before, nodepool.Storm{Since: metav1.NewTime(now.Truncate(time.Second))})
	if raging {
		s.CalmSince = metav1.Time{}
	} else {
		// Rounded up, as only whole seconds are stored and the cool-down must not be cut short.
		calm := lo.Ternary(s.CalmSince.IsZero(), now.Add(time.Second-1).Truncate(time.Second), s.CalmSince.Time)
		s.CalmSince = metav1.NewTime(lo.Latest(lo.Earliest(calm, now.Add(time.Second).Truncate(time.Second)), returnedAt))
		if !s.CalmSince.Add(probation).After(now) {
			return nil
		}
	}
	trials = lo.Filter(trials, func(t Trial, _ int) bool { return !t.LaunchedAt.Before(s.Since.Time) })
	for _, t := range trials {
		s.FailedAt = metav1.NewTime(lo.Latest(s.FailedAt.Time, t.FailedAt.Truncate(time.Second)))
	}
	s.Proofs = maps.Clone(s.Proofs)
	maps.DeleteFunc(s.Proofs, func(_ string, at metav1.Time) bool { return !at.After(s.FailedAt.Time) })
	for _, t := range trials {
		passedAt := t.PassedAt.Truncate(time.Second)
		if _, known := s.Proofs[t.Name]; !known && passedAt.After(s.FailedAt.Time) && len(s.Proofs) < maxProofs {
			s.Proofs = lo.Assign(s.Proofs, map[string]metav1.Time{t.Name: metav1.NewTime(passedAt)})
		}
	}
	return &s
}

// Window returns how many repairs the storms allow at a time between them: one, doubled for each proof since the
// latest failure.
func Window(storms ...*nodepool.Storm) int {
	var failedAt time.Time
	for _, s := range storms {
		failedAt = lo.Latest(failedAt, s.FailedAt.Time)
	}
	proofs := 0
	for _, s := range storms {
		proofs += lo.CountBy(lo.Values(s.Proofs), func(at metav1.Time) bool { return at.After(failedAt) })
	}
	return 1 << min(proofs, maxProofs)
}
