package diagnosis

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	rebootWindow     = 24 * time.Hour
	rebootsPerWindow = 2
	// EventLead is how long before its event maintenance can wait no more. It is time for ten rounds of the default budget at
	// the default bound, which is a whole pool.
	EventLead = 2 * time.Hour
)

// conditionFaults returns a fault for each condition that a policy matches, and for each that flaps.
func conditionFaults(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, history machine.History, now time.Time) []Fault {
	var faults []Fault
	for _, condition := range node.Status.Conditions {
		seen := history[condition.Type]
		judged := condition
		judged.Reason = cmp.Or(seen.Matched, condition.Reason)
		if policy := cfg.Match(judged); policy != nil {
			faults = append(faults, policyFault(policy, claim, node, condition, seen.BadSince.Time, now))
		}
		own := lo.Reject(seen.Changes, func(at metav1.Time, _ int) bool {
			return lo.SomeBy(cfg.Storms, func(storm nodepool.Span) bool { return storm.Covers(at.Time) })
		})
		if len(own) >= cfg.FlappingTransitions && condition.Type != v1alpha1.NodeMaintenanceScheduled {
			// The node may be well by now, so flapping alone forces no drain.
			faults = append(faults, Fault{
				Kind: Sick, Reason: v1alpha1.ReasonUnhealthy, Condition: condition.Type, DrainBound: nodepool.Never,
				Detail: fmt.Sprintf("%s is flapping: it changed %d times within %s",
					text.Clean(string(condition.Type), text.Quote), cfg.FlappingTransitions, text.Duration(cfg.FlappingWindow)),
				Flapping: true, Cordon: cfg.Cordons(condition.Type), Since: own[0].Time, DueAt: own[cfg.FlappingTransitions-1].Time,
			})
		}
	}
	return withCloudsWord(cfg, node, faults)
}

func policyFault(policy *nodepool.Policy, claim *v1.NodeClaim, node *corev1.Node, condition corev1.NodeCondition, badSince, now time.Time) Fault {
	// A toleration runs only while policies apply. Ready needs no such floor: it was True when the node initialized.
	since := lo.Latest(badSince, rebootedAt(claim))
	if condition.Type != corev1.NodeReady {
		since = lo.Latest(since, servingSince(claim, node, now))
	}
	fault := Fault{
		Kind: Sick, Reason: v1alpha1.ReasonUnhealthy, Detail: describe(condition), Condition: condition.Type,
		Since: since, DueAt: since.Add(policy.Toleration), DrainBound: policy.DrainBound, Priority: policy.Priority,
		Cordon: policy.Action == v1alpha1.ActionCordon,
	}
	if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionUnknown {
		fault.Kind = Dead
	}
	if condition.Type == v1alpha1.NodeMaintenanceScheduled {
		fault.Reason, fault.Planned, fault.EventAt = v1alpha1.ReasonInterrupted, true, machine.MaintenanceOf(node).At
		if !fault.EventAt.IsZero() { // no toleration outlasts the event
			fault.DueAt = lo.Earliest(fault.DueAt, lo.Latest(since, fault.EventAt.Add(-EventLead)))
		}
	}
	if policy.Action == v1alpha1.ActionReboot {
		switch {
		case badSince.Before(rebootedAt(claim)) && machine.RebootFailed(claim):
			fault.Reason, fault.DueAt = v1alpha1.ReasonRebootFailed, fault.Since
			fault.Detail = rebootOutcome(claim)
		case badSince.Before(rebootedAt(claim)):
			fault.Detail += ", which a reboot did not cure"
		case len(RecentReboots(claim, now)) >= rebootsPerWindow:
			fault.Detail += fmt.Sprintf(", after %d reboots within %s", rebootsPerWindow, text.Duration(rebootWindow))
		default:
			fault.Reboot = true
		}
	}
	return fault
}

// failedReboot is the fault of a machine that has not come back from its reboot.
func failedReboot(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node) Fault {
	fault := Fault{
		Kind: Sick, Reason: v1alpha1.ReasonRebootFailed, Detail: rebootOutcome(claim),
		Since: rebootedAt(claim), DueAt: rebootedAt(claim), DrainBound: cfg.DrainBound,
	}
	if machine.Ready(node) == corev1.ConditionUnknown {
		fault.Kind = Dead
	}
	return fault
}

func rebootOutcome(claim *v1.NodeClaim) string {
	return text.Outside(machine.LastReboot(claim).Message, text.Message)
}

// RecentReboots returns the reboots that count toward escalation. A reboot is noted before it is asked for, so a note
// that is newer than the Rebooting condition was cut short by a crash and never happened.
func RecentReboots(claim *v1.NodeClaim, now time.Time) []metav1.Time {
	return lo.Filter(machine.Reboots.Value(claim), func(t metav1.Time, _ int) bool {
		return now.Sub(t.Time) < rebootWindow && !t.After(rebootedAt(claim))
	})
}

func describe(c corev1.NodeCondition) string {
	state := text.Clean(fmt.Sprintf("%s is %s", c.Type, c.Status), text.Quote)
	why := c.Reason
	if c.Message != "" {
		why = strings.TrimPrefix(why+": "+text.Outside(c.Message, text.Quote), ": ")
	}
	why = text.Clean(why, text.Quote)
	if why == "" {
		return state
	}
	return fmt.Sprintf("%s (%s)", state, why)
}

// missingNode stands in for a Node that was removed by force. Nothing more will be heard from its kubelet, so it is
// silent, from when that was first seen. A deleted NodeClaim outlives its Node in the ordinary way, and gets none.
func missingNode(claim *v1.NodeClaim, now time.Time) *corev1.Node {
	const reason = "NodeNotFound"
	seen := machine.HistoryOf.Value(claim)[corev1.NodeReady]
	if !claim.DeletionTimestamp.IsZero() && seen.BadSince.IsZero() {
		return nil
	}
	at := lo.Ternary(seen.Status == corev1.ConditionUnknown, seen.Timestamp(), metav1.NewTime(now.Truncate(time.Second)))
	return &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, Reason: reason, Message: "the Node object no longer exists", LastTransitionTime: at},
	}}}
}
