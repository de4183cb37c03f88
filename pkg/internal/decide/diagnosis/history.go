package diagnosis

import (
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// witnessedWithin is how soon a move between two bad states must be seen to be believed. If it is seen later, the
// controller was away, and the node may have been healthy in between.
const witnessedWithin = 2 * time.Minute

// observe brings the stored history up to date with the Node. It is idempotent, and empty for a node that has long
// been healthy, so such a node costs no write.
func observe(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, now time.Time) machine.History {
	before := machine.HistoryOf.Value(claim)
	// What changed while the machine booted or rebooted is no evidence against it.
	oldest := lo.Latest(now.Add(-cfg.FlappingWindow), rebootedAt(claim), machine.Since(claim, v1.ConditionTypeInitialized))
	var after machine.History
	for _, condition := range node.Status.Conditions {
		seen, known := before[condition.Type]
		bad := cfg.Match(condition) != nil
		if !known && !bad {
			continue
		}
		at := metav1.NewTime(lo.Latest(condition.LastTransitionTime.Time, node.CreationTimestamp.Time))
		seen = advance(seen, condition, at, bad, now)
		seen.Changes = lo.Filter(seen.Changes, func(t metav1.Time, _ int) bool { return t.After(oldest) })
		// Twice the limit, so that the start of the flapping holds still for a while.
		seen.Changes = seen.Changes[max(len(seen.Changes)-2*cfg.FlappingTransitions, 0):]
		if bad || len(seen.Changes) > 0 || seen.At.Add(cfg.Probation).After(now) {
			after = lo.Assign(after, machine.History{condition.Type: seen})
		}
	}
	return after
}

func advance(seen machine.ConditionHistory, condition corev1.NodeCondition, at metav1.Time, bad bool, now time.Time) machine.ConditionHistory {
	wasBad := !seen.BadSince.IsZero()
	reason := text.Clean(condition.Reason, text.Quote)
	changed := seen.Status != condition.Status
	switch {
	case !wasBad && !bad:
		return seen // a detector that restamps a good condition is not flapping
	case !bad:
		seen.BadSince = metav1.Time{}
		if changed && seen.Status == corev1.ConditionUnknown {
			seen.ReturnedAt = at
		}
	case !wasBad:
		// With the same status and time as before, it is the policy that changed and not the node.
		seen.BadSince, changed = at, changed || !seen.At.Equal(&at)
	case seen.At.Equal(&at):
	case !changed && seen.Reason == reason:
		// The same fault with a new time: it cleared and came back between two looks.
		seen.BadSince, changed = at, true
	case now.Sub(at.Time) > witnessedWithin || at.Before(&seen.BadSince):
		seen.BadSince = at
	}
	if changed {
		seen.Changes = append(seen.Changes, at)
	}
	seen.Status, seen.Reason, seen.At = condition.Status, reason, at
	return seen
}

// historyExpiry returns when the next part of the history ages out.
func historyExpiry(cfg *nodepool.Config, history machine.History, now time.Time) time.Time {
	var next time.Time
	for _, seen := range history {
		next = times.Soonest(now, next, seen.At.Add(cfg.Probation))
		if len(seen.Changes) > 0 {
			next = times.Soonest(now, next, seen.Changes[0].Add(cfg.FlappingWindow))
		}
	}
	return next
}

func lastChange(history machine.History) time.Time {
	var last time.Time
	for _, seen := range history {
		last = lo.Latest(last, seen.At.Time)
	}
	return last
}
