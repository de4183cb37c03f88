// Package incident keeps a NodeIncident up to date, as pure functions of a machine's objects and the time. They never
// change what a spec points to, so a shallow copy of one is a snapshot.
package incident

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Spec is an incident as it is stored.
type Spec = v1alpha1.NodeIncidentSpec

// Unwell reports whether the step is about a machine in ill health. One that is merely booting is not.
func Unwell(step decide.Step) bool {
	return step.Pool.OptedIn() && step.Verdict.Failing() && step.Action != decide.Keep && !step.Reclaimed()
}

// Acts reports whether the step is about to take the machine from its pods.
func Acts(step decide.Step) bool {
	return !step.DryRun && slices.Contains([]decide.Action{decide.Fence, decide.Discard, decide.Commit, decide.Reboot}, step.Action)
}

// Open returns the incident that begins with the step, and its name.
func Open(step decide.Step) (string, Spec) {
	claim, began := step.Claim, at(step.Verdict.Fault.Since)
	spec := Spec{
		Machine: record.Name(claim), NodeClaim: claim.Name, NodePool: step.PoolName(), ProviderID: claim.Status.ProviderID, ImageID: claim.Status.ImageID,
		InstanceType: claim.Labels[corev1.LabelInstanceTypeStable], Zone: step.Zone(), CapacityType: claim.Labels[v1.CapacityTypeLabelKey],
		CreatedAt: claim.CreationTimestamp, BeganAt: began, Spells: 1, SpellBeganAt: began,
	}
	return fmt.Sprintf("%s-%d", spec.Machine, began.Unix()), spec
}

// Relapse begins another spell of an incident from which the machine had recovered.
func Relapse(spec Spec, step decide.Step) Spec {
	spec.SpellBeganAt = at(lo.Latest(step.Verdict.Fault.Since, spec.EndedAt.Time))
	spec.Spells, spec.EndedAt, spec.Outcome = spec.Spells+1, metav1.Time{}, ""
	return spec
}

// Note adds what the step says to an incident that has not ended.
func Note(spec Spec, step decide.Step, now time.Time) Spec {
	spec.Node = lo.CoalesceOrEmpty(lo.FromPtr(step.Node).Name, step.Claim.Status.NodeName, spec.Node)
	spec = noteFault(spec, step)
	known := func(h v1alpha1.Hold) bool { return h.Obstacle == string(step.Obstacle) }
	switch {
	case step.Action == decide.Hold && !slices.ContainsFunc(spec.Holds, known):
		spec.Holds = append(slices.Clip(spec.Holds), v1alpha1.Hold{Obstacle: string(step.Obstacle), Since: at(now), Message: text.Outside(step.Why(), text.Message)})
	case step.DryRun && step.Action == decide.Reboot:
		spec.WouldHaveBeen = v1alpha1.OutcomeRebooted
	case step.DryRun && slices.Contains([]decide.Action{decide.Fence, decide.Replace, decide.Discard}, step.Action):
		spec.WouldHaveBeen = v1alpha1.OutcomeReplaced
	case step.Action == decide.CallOff:
		spec.RepairStartedAt = metav1.Time{}
	case step.Action == decide.Await, step.Action == decide.Commit:
		spec.RepairStartedAt = lo.CoalesceOrEmpty(spec.RepairStartedAt, at(repairStart(step.Machine, spec)))
	}
	return spec
}

// noteFault keeps the fault up to date until its repair starts. A message that merely changes is not worth a write.
func noteFault(spec Spec, step decide.Step) Spec {
	fault, fellDue := step.Verdict.Fault, step.Verdict.Due && spec.DueAt.IsZero()
	status := string(nodeutils.GetCondition(lo.CoalesceOrEmpty(step.Node, &corev1.Node{}), fault.Condition).Status)
	if fault.Flapping && string(fault.Condition) == spec.Condition { // it may be well at this moment
		status = spec.ConditionStatus
	}
	news := fault.Reason != spec.Reason || string(fault.Condition) != spec.Condition || status != spec.ConditionStatus || fellDue || Acts(step)
	if news && spec.RepairStartedAt.IsZero() {
		spec.Reason, spec.Condition, spec.Detail = fault.Reason, text.Clean(string(fault.Condition), text.Quote), text.Outside(fault.Detail, text.Message)
		spec.ConditionStatus = status
	}
	if fellDue {
		spec.DueAt = at(lo.Latest(fault.DueAt, spec.BeganAt.Time))
	}
	return spec
}

// End gives the incident its outcome, if it has one by now. The machine has no NodeClaim once it is gone, and acted says
// whether repair was last seen about to end it.
func End(spec Spec, m machine.Machine, pool *nodepool.Pool, acted bool, now time.Time) Spec {
	if m.Claim == nil {
		return end(spec, removal(acted || !spec.RepairStartedAt.IsZero()), now, now)
	}
	spec.RepairStartedAt = lo.CoalesceOrEmpty(spec.RepairStartedAt, at(repairStart(m, spec)))
	switch cause := machine.CauseOf.Value(m.Claim); {
	case machine.PreservationOf.Get(m.Claim) != nil:
		return end(spec, v1alpha1.OutcomeReplaced, now, now)
	case m.Deleting():
		acted = acted && cmp.Or(cause.Reason, spec.Reason) == spec.Reason
		return end(spec, removal(acted || !cause.DueAt.IsZero()), lo.FromPtrOr(m.Claim.DeletionTimestamp, at(now)).Time, now)
	case !pool.OptedIn():
		return end(spec, v1alpha1.OutcomeUnwatched, now, now)
	}
	verdict := diagnosis.Diagnose(pool.Config, m.Claim, m.Node, now)
	switch {
	case !verdict.Healthy():
		return spec
	case !rebootedAt(m, spec).IsZero():
		return end(spec, v1alpha1.OutcomeRebooted, machine.Since(m.Claim, v1.ConditionTypeInitialized), now)
	}
	return recovered(spec, verdict.History, now)
}

func end(spec Spec, outcome v1alpha1.Outcome, when, now time.Time) Spec {
	spec.Outcome, spec.EndedAt = outcome, at(within(when, spec.SpellBeganAt.Time, now))
	return spec
}

func removal(ours bool) v1alpha1.Outcome {
	return lo.Ternary(ours, v1alpha1.OutcomeReplaced, v1alpha1.OutcomeRemoved)
}

// recovered goes by the history, which dates a recovery that came while no controller was looking.
func recovered(spec Spec, history machine.History, now time.Time) Spec {
	when := now
	if seen, ok := history[corev1.NodeConditionType(spec.Condition)]; ok && !seen.At.Before(&spec.SpellBeganAt) {
		when = seen.At.Time
	}
	spec = end(spec, v1alpha1.OutcomeRecovered, when, now)
	spec.RepairStartedAt = metav1.Time{}
	if spec.Condition != "" || Starting(spec) { // a request that is withdrawn heals nothing
		spec.LongestHealed.Duration = max(spec.LongestHealed.Duration, spec.EndedAt.Sub(spec.SpellBeganAt.Time))
	}
	return spec
}

// Starting reports whether the fault is that the machine never joined, or never initialized.
func Starting(spec Spec) bool {
	return spec.Reason == v1alpha1.ReasonRegistrationTimeout || spec.Reason == v1alpha1.ReasonInitializationTimeout
}

// repairStart returns when the machine's repair began, or zero. Launching a replacement early begins nothing.
func repairStart(m machine.Machine, spec Spec) time.Time {
	if repair := machine.RepairOf.Get(m.Claim); repair != nil && !repair.Prewarm {
		return lo.Latest(repair.StartedAt.Time, spec.DueAt.Time)
	}
	if cause := machine.CauseOf.Value(m.Claim); !cause.DueAt.IsZero() {
		return cause.At.Time
	}
	return rebootedAt(m, spec)
}

// rebootedAt returns when a reboot in this spell began or, once it is over, ended.
func rebootedAt(m machine.Machine, spec Spec) time.Time {
	changed := machine.LastReboot(m.Claim).LastTransitionTime
	return lo.Ternary(spec.DueAt.IsZero() || changed.Before(&spec.SpellBeganAt), time.Time{}, changed.Time)
}

// at rounds as the API does, so that a spec equals what was stored.
func at(t time.Time) metav1.Time {
	return lo.Ternary(t.IsZero(), metav1.Time{}, metav1.NewTime(t.Truncate(time.Second).UTC()))
}

// within bounds a time that may have come from a node's clock.
func within(t, earliest, latest time.Time) time.Time {
	return lo.Latest(lo.Earliest(t, latest), earliest)
}
