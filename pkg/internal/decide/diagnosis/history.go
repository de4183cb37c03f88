package diagnosis

import (
	"cmp"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

const (
	// promptly is how old a change may be when a controller that is watching first sees it.
	promptly = 5 * time.Second
	// firstLook is how long it takes to look at every node, after a start or a change of policy.
	firstLook = 10 * time.Second
	// witnessedWithin is how soon a move between two bad states must be seen to be believed. If it is seen later, the
	// controller was away, and the node may have been healthy in between.
	witnessedWithin = 2 * time.Minute
)

// sighting is one look at one condition.
type sighting struct {
	corev1.NodeCondition
	now metav1.Time
	// plausible is set if the condition's own timestamp could be true, and watched if we would have seen it change.
	plausible, watched bool
}

// changedAt takes a node's timestamp only as a hint: detectors leave it out, backdate it, and run on other clocks.
func (s sighting) changedAt() metav1.Time {
	if s.plausible && (!s.watched || s.now.Sub(s.LastTransitionTime.Time) <= promptly) {
		return s.LastTransitionTime
	}
	return s.now
}

// observe brings the stored history up to date with the Node. It is idempotent, and empty for a node that has long
// been healthy, so such a node costs no write.
func observe(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, now time.Time) machine.History {
	before := machine.HistoryOf.Value(claim)
	// What changed while the machine booted or rebooted is no evidence against it.
	oldest := lo.Latest(now.Add(-cfg.FlappingWindow), rebootedAt(claim), machine.Since(claim, v1.ConditionTypeInitialized))
	watched := !cfg.WatchedSince.IsZero() && (now.Sub(cfg.WatchedSince) > firstLook || claim.CreationTimestamp.After(cfg.WatchedSince))
	var after machine.History
	for _, condition := range node.Status.Conditions {
		seen, known := before[condition.Type]
		covered := cfg.Covers(condition)
		if !known && !covered {
			continue
		}
		seen, stamp := notAfter(seen, now), condition.LastTransitionTime.Time
		seen = advance(cfg, seen, sighting{
			NodeCondition: condition, now: metav1.NewTime(now.Truncate(time.Second)), watched: watched,
			plausible: !stamp.IsZero() && !stamp.After(now) && !stamp.Before(lo.Latest(node.CreationTimestamp.Time, seen.At.Time)),
		})
		seen.Changes = lo.Filter(seen.Changes, func(t metav1.Time, _ int) bool { return t.After(oldest) && !t.After(now) })
		// Twice the limit, so that the start of the flapping holds still for a while.
		seen.Changes = seen.Changes[max(len(seen.Changes)-2*cfg.FlappingTransitions, 0):]
		if covered || len(seen.Changes) > 0 || seen.At.Add(cfg.Probation).After(now) {
			after = lo.Assign(after, machine.History{condition.Type: seen})
		}
	}
	return after
}

// notAfter mends a history that was written when a node's own clock was still believed.
func notAfter(seen machine.ConditionHistory, now time.Time) machine.ConditionHistory {
	if seen.At.After(now) {
		seen.Stamp = seen.Timestamp()
	}
	for _, t := range []*metav1.Time{&seen.At, &seen.BadSince, &seen.ReturnedAt} {
		if t.After(now) {
			t.Time = now.Truncate(time.Second)
		}
	}
	return seen
}

func advance(cfg *nodepool.Config, seen machine.ConditionHistory, s sighting) machine.ConditionHistory {
	reason, at := text.Clean(s.Reason, text.Quote), s.changedAt()
	changed, wasBad := seen.Status != s.Status, !seen.BadSince.IsZero()
	restamped := !s.LastTransitionTime.IsZero() && !s.LastTransitionTime.Equal(new(seen.Timestamp()))
	seen.Matched = earlierReason(cfg, seen, s.NodeCondition)
	switch bad := seen.Matched != "" || cfg.Match(s.NodeCondition) != nil; {
	case !wasBad && !bad:
		seen.Status, seen.Reason = s.Status, reason
		return seen // a detector that restamps a good condition is not flapping
	case !bad:
		seen.BadSince = metav1.Time{}
		if changed && seen.Status == corev1.ConditionUnknown {
			seen.ReturnedAt = at
		}
	case !wasBad:
		// The timestamp dates the status, which may long have been ignored for its reason.
		at = lo.Ternary(!changed && seen.Reason != reason, s.now, at)
		seen.BadSince = at
	case changed:
		if s.plausible && s.now.Sub(s.LastTransitionTime.Time) > witnessedWithin {
			seen.BadSince = at
		}
	case restamped && (s.Type == corev1.NodeReady && s.Status == corev1.ConditionUnknown || !s.watched && !seen.Restamps && seen.Reason == reason):
		// It cleared and came back unseen. Kubernetes alone calls a node Unknown, and stamps only real changes.
		seen.BadSince, changed = at, s.Type == corev1.NodeReady
	default:
		if restamped && !seen.Restamps { // after which a new timestamp costs no write
			seen.Stamp, seen.Restamps = s.LastTransitionTime, s.watched && seen.Reason == reason
		}
		seen.Reason = reason
		return seen
	}
	// A cloud that falls silent and answers again says nothing of the machine.
	unanswered := s.Type == v1alpha1.NodeInstanceHealthy && (s.Status == corev1.ConditionUnknown || seen.Status == corev1.ConditionUnknown)
	if changed && !unanswered {
		seen.Changes = append(seen.Changes, at)
	}
	seen.Status, seen.Reason, seen.At = s.Status, reason, at
	seen.Stamp = lo.Ternary(at.Equal(&s.LastTransitionTime), metav1.Time{}, s.LastTransitionTime)
	return seen
}

// earlierReason returns the reason that a fault had before, if it is still judged by that. A detector may overwrite a
// reason while the fault lasts, and only Ignore or a stricter policy takes the first one's place.
func earlierReason(cfg *nodepool.Config, seen machine.ConditionHistory, condition corev1.NodeCondition) string {
	earlier := condition
	earlier.Reason = cmp.Or(seen.Matched, seen.Reason)
	if seen.BadSince.IsZero() || seen.Status != condition.Status || earlier.Reason == condition.Reason || cfg.Ignores(condition) {
		return ""
	}
	was, is := cfg.Match(earlier), cfg.Match(condition)
	return lo.Ternary(was != nil && (is == nil || was.Toleration < is.Toleration), earlier.Reason, "")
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
