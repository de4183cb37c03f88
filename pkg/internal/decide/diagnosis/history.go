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
	// reason is the condition's, as it is stored.
	reason string
	now    metav1.Time
	// plausible is set if the condition's own timestamp could be true, and watched if we would have seen it change.
	plausible, watched bool
}

// changedAt takes a node's timestamp only as a hint: detectors leave it out, backdate it, and run on other clocks.
func (s sighting) changedAt() metav1.Time {
	late := s.watched && s.now.Sub(s.LastTransitionTime.Time) > promptly
	if late || !s.plausible {
		return s.now
	}
	return s.LastTransitionTime
}

// observe brings the stored history up to date with the Node. It is idempotent, and empty for a node that has long
// been healthy, so such a node costs no write.
func observe(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, now time.Time) machine.History {
	before := machine.HistoryOf.Value(claim)
	// What changed while the machine booted or rebooted is no evidence against it.
	oldest := lo.Latest(now.Add(-cfg.FlappingWindow), rebootedAt(claim), machine.Since(claim, v1.ConditionTypeInitialized))
	var after machine.History
	for _, condition := range node.Status.Conditions {
		seen, known := before[condition.Type]
		covered := cfg.Covers(condition)
		if !known && !covered {
			continue
		}
		seen, stamp := notAfter(seen, now), condition.LastTransitionTime.Time
		seen = advance(cfg, seen, sighting{
			NodeCondition: condition, reason: text.Clean(condition.Reason, text.Quote),
			now: metav1.NewTime(now.Truncate(time.Second)), watched: watched(cfg, claim, now),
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

// watched reports whether the controller would have seen the machine's conditions change.
func watched(cfg *nodepool.Config, claim *v1.NodeClaim, now time.Time) bool {
	if cfg.WatchedSince.IsZero() {
		return false
	}
	return now.Sub(cfg.WatchedSince) > firstLook || claim.CreationTimestamp.After(cfg.WatchedSince)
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
	at, changed, wasBad := s.changedAt(), seen.Status != s.Status, !seen.BadSince.IsZero()
	seen.Matched = earlierReason(cfg, seen, s.NodeCondition)
	switch bad := seen.Matched != "" || cfg.Match(s.NodeCondition) != nil; {
	case !wasBad && !bad:
		seen.Status, seen.Reason = s.Status, s.reason
		return seen // a detector that restamps a good condition is not flapping
	case wasBad && bad:
		return s.stillBad(seen)
	case bad:
		// The timestamp dates the status, which may long have been ignored for its reason.
		if !changed && seen.Reason != s.reason {
			at = s.now
		}
		seen.BadSince = at
	default:
		seen.BadSince = metav1.Time{}
		if changed && seen.Status == corev1.ConditionUnknown {
			seen.ReturnedAt = at
		}
	}
	return s.record(seen, at, changed)
}

// stillBad keeps the toleration running, unless the node may have been well in between.
func (s sighting) stillBad(seen machine.ConditionHistory) machine.ConditionHistory {
	switch at := s.changedAt(); {
	case seen.Status != s.Status:
		if s.plausible && s.now.Sub(s.LastTransitionTime.Time) > witnessedWithin {
			seen.BadSince = at
		}
		return s.record(seen, at, true)
	case s.LastTransitionTime.IsZero(), s.LastTransitionTime.Equal(new(seen.Timestamp())):
	case s.cameBackUnseen(seen):
		seen.BadSince = at
		return s.record(seen, at, s.Type == corev1.NodeReady)
	case !seen.Restamps: // after which a new timestamp costs no write
		seen.Stamp, seen.Restamps = s.LastTransitionTime, s.watched && seen.Reason == s.reason
	}
	seen.Reason = s.reason
	return seen
}

// cameBackUnseen reports whether a new timestamp on the same status means that the condition cleared in between.
func (s sighting) cameBackUnseen(seen machine.ConditionHistory) bool {
	// Kubernetes alone calls a node Unknown, and stamps only real changes.
	if s.Type == corev1.NodeReady && s.Status == corev1.ConditionUnknown {
		return true
	}
	return !s.watched && !seen.Restamps && seen.Reason == s.reason
}

// record stores the sighting as the state since that time. changed counts it toward flapping.
func (s sighting) record(seen machine.ConditionHistory, at metav1.Time, changed bool) machine.ConditionHistory {
	// A cloud that falls silent and answers again says nothing of the machine.
	unknown := s.Status == corev1.ConditionUnknown || seen.Status == corev1.ConditionUnknown
	unanswered := unknown && s.Type == v1alpha1.NodeInstanceHealthy
	if changed && !unanswered {
		seen.Changes = append(seen.Changes, at)
	}
	seen.Status, seen.Reason, seen.At, seen.Stamp = s.Status, s.reason, at, s.LastTransitionTime
	if at.Equal(&seen.Stamp) {
		seen.Stamp = metav1.Time{}
	}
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
	if was == nil {
		return ""
	}
	if is != nil && is.Toleration <= was.Toleration {
		return ""
	}
	return earlier.Reason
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
