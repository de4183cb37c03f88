package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Entry is one line of a timeline.
type Entry struct {
	Time time.Time `json:"time"`
	// Source is step, evidence, event or incident.
	Source  string `json:"source"`
	Name    string `json:"name"`
	Message string `json:"message,omitempty"`
	Warning bool   `json:"warning,omitempty"`
	// Count is set for an event that was repeated.
	Count int32 `json:"count,omitempty"`
	// Routine entries add nothing about the machine's fate, and are drawn only in wide output.
	Routine bool `json:"routine,omitempty"`
}

var routine = []string{
	"Launched", "Registered", "Initialized", "Ready", "ConsistentStateFound", "Consolidatable", "Unconsolidatable", "DisruptionBlocked",
	"Finalized", "Starting", "Synced", "RegisteredNode", "RemovingNode", "NodeAllocatableEnforced", "NodeHasSufficientMemory",
	"NodeHasNoDiskPressure", "NodeHasSufficientPID",
}

// startUp is of interest only for a machine that did not get through it.
var startUp = []v1alpha1.StepName{v1alpha1.StepCreated, v1alpha1.StepLaunched, v1alpha1.StepRegistered}

// An event and a step often tell of the same moment, and the one that says less is routine.
var (
	eventToldBy = map[string]v1alpha1.StepName{
		"NodeNotReady": v1alpha1.StepUnhealthy, v1alpha1.EventUnhealthy: v1alpha1.StepUnhealthy,
		"DisruptionTerminating": v1alpha1.StepDeleted, v1alpha1.EventTerminating: v1alpha1.StepDeleted,
		"DeletingNode": v1alpha1.StepInstanceGone, v1alpha1.EventInstanceTerminated: v1alpha1.StepInstanceGone,
		v1alpha1.EventFencing: v1alpha1.StepInstanceTerminating, "TerminationGracePeriodExpiring": v1alpha1.StepPodsReleased,
	}
	stepToldBy = map[string]v1alpha1.StepName{v1alpha1.EventStarted: v1alpha1.StepRepairStarted, v1alpha1.EventFenced: v1alpha1.StepPodsReleased}
)

var stepMeanings = map[v1alpha1.StepName]string{
	v1alpha1.StepCreated:             "the NodeClaim was created",
	v1alpha1.StepLaunched:            "the instance was launched",
	v1alpha1.StepRegistered:          "the node joined the cluster",
	v1alpha1.StepInitialized:         "the node was ready for pods",
	v1alpha1.StepUnhealthy:           "the fault began",
	v1alpha1.StepDue:                 "the repair fell due",
	v1alpha1.StepRepairStarted:       "the repair took a slot of the budget",
	v1alpha1.StepReplacementReady:    "the replacement was ready for pods",
	v1alpha1.StepDeleted:             "the machine's end was decided",
	v1alpha1.StepDrained:             "the pods had left",
	v1alpha1.StepVolumesDetached:     "the volumes were detached",
	v1alpha1.StepInstanceTerminating: "the cloud accepted the termination",
	v1alpha1.StepInstanceGone:        "the cloud confirmed that the instance was gone",
	v1alpha1.StepPodsReleased:        "the pods and volumes were released",
	v1alpha1.StepRemoved:             "nothing was left of the machine",
}

// Timeline merges the subject's evidence and steps with those of the events that are about it, oldest first.
func Timeline(subject Subject, events []corev1.Event) []Entry {
	var steps []v1alpha1.Step
	var evidence []v1alpha1.Evidence
	var decided time.Time
	spec := lo.FromPtr(subject.Incident).Spec
	if m := subject.Machine; m != nil {
		steps = record.Merge(record.StepsOf(*m), record.At(v1alpha1.StepDeleted, lo.FromPtr(m.Claim.DeletionTimestamp).Time))
		evidence, decided = record.EvidenceOf(*m), m.Claim.CreationTimestamp.Time
		// A condition that has healed is still in the machine's history.
		evidence = lo.Reject(evidence, func(e v1alpha1.Evidence, _ int) bool { return spec.Outcome != "" && e.Type == spec.Condition })
	}
	if r := subject.Record; r != nil {
		steps, evidence, decided = record.Merge(r.Spec.Steps, steps), r.Spec.Evidence, r.Spec.Time.Time
	}
	steps = record.Merge(steps, record.At(v1alpha1.StepCreated, spec.CreatedAt.Time), record.At(v1alpha1.StepUnhealthy, spec.BeganAt.Time),
		record.At(v1alpha1.StepDue, spec.DueAt.Time), record.At(v1alpha1.StepRepairStarted, spec.RepairStartedAt.Time))
	evidence = lo.UniqBy(slices.Concat(evidence, lo.FromPtr(spec.First).Conditions, lo.FromPtr(spec.Last).Conditions),
		func(e v1alpha1.Evidence) string { return e.Type + "=" + e.Status })
	var entries []Entry
	for _, e := range evidence {
		entries = append(entries, Entry{
			Time: instant(cmp.Or(e.Since.Time, spec.BeganAt.Time, decided)), Source: "evidence", Name: clean(e.Type + "=" + e.Status),
			Message: clean(strings.Join(lo.Compact([]string{e.Reason, quote(e.Message)}), ": ")), Warning: true,
		})
	}
	events = lo.Filter(events, func(e corev1.Event, _ int) bool { return subject.owns(&e, steps) })
	taken := func(name v1alpha1.StepName) bool { return !record.TimeOf(steps, name).IsZero() }
	for _, step := range steps {
		passed := taken(v1alpha1.StepInitialized) && slices.Contains(startUp, step.Name)
		told := slices.ContainsFunc(events, func(e corev1.Event) bool { return stepToldBy[e.Reason] == step.Name })
		entries = append(entries, Entry{Time: instant(step.Time.Time), Source: "step", Name: word(step.Name), Message: stepMeanings[step.Name], Routine: passed || told})
	}
	entries = slices.Concat(entries, eventEntries(events, subject.conditionTypes(evidence), taken), incidentEntries(spec, events))
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	return lo.CoalesceSliceOrEmpty(entries)
}

// eventEntries lists each event once, though most are written on both the NodeClaim and the Node.
func eventEntries(events []corev1.Event, conditions []string, taken func(v1alpha1.StepName) bool) (entries []Entry) {
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return cluster.FirstSeen(&a).Compare(cluster.FirstSeen(&b)) })
	for _, e := range lo.UniqBy(events, func(e corev1.Event) string { return e.Reason + "/" + e.Message }) {
		echo := e.Source.Component == "karpenter" && slices.Contains(conditions, e.Reason)
		entries = append(entries, Entry{
			Time: instant(cluster.FirstSeen(&e)), Source: "event", Name: clean(e.Reason), Message: quote(e.Message),
			Warning: e.Type == corev1.EventTypeWarning, Count: lo.Ternary(e.Count > 1, e.Count, 0),
			Routine: slices.Contains(routine, e.Reason) || taken(eventToldBy[e.Reason]) || echo,
		})
	}
	return entries
}

// incidentEntries adds what only the incident knows, and what it has kept of events that are gone.
func incidentEntries(spec v1alpha1.NodeIncidentSpec, events []corev1.Event) []Entry {
	var entries []Entry
	add := func(at metav1.Time, name, message string, warning bool) {
		if !at.IsZero() {
			entries = append(entries, Entry{Time: instant(at.Time), Source: "incident", Name: clean(name), Message: quote(message), Warning: warning})
		}
	}
	gone := func(reason string) bool {
		return !slices.ContainsFunc(events, func(e corev1.Event) bool { return e.Reason == reason })
	}
	add(spec.LastHeardAt, "LastHeard", "the kubelet last renewed its lease", false)
	for _, w := range lo.UniqBy(slices.Concat(lo.FromPtr(spec.First).Warnings, lo.FromPtr(spec.Last).Warnings), func(w v1alpha1.Warning) string { return w.Reason }) {
		if gone(w.Reason) {
			add(w.Time, w.Reason, w.Message, true)
		}
	}
	for _, hold := range lo.Ternary(gone(v1alpha1.EventBlocked), spec.Holds, nil) {
		add(hold.Since, "Held", cmp.Or(hold.Message, word(hold.Obstacle)), true)
	}
	if meaning := outcomeMeanings[spec.Outcome]; !record.Fatal(spec.Outcome) {
		add(spec.EndedAt, word(spec.Outcome), meaning, false) // the steps tell of a deletion
	}
	if hurt := lo.Filter(spec.Workloads, func(w v1alpha1.Workload, _ int) bool { return !w.DownAt.IsZero() }); len(hurt) > 0 {
		first := lo.EarliestBy(hurt, func(w v1alpha1.Workload) time.Time { return w.DownAt.Time })
		last := lo.LatestBy(hurt, func(w v1alpha1.Workload) time.Time { return w.BackAt.Time })
		add(first.DownAt, "WorkloadDown", OwnerOf(first).String()+" lost a pod", true)
		add(last.BackAt, "WorkloadBack", OwnerOf(last).String()+" was whole again", false)
	}
	return entries
}

// conditionTypes are the reasons of the events in which stock echoes each change of a condition.
func (s Subject) conditionTypes(evidence []v1alpha1.Evidence) []string {
	node := lo.FromPtr(lo.FromPtr(s.Machine).Node)
	return slices.Concat(
		[]string{
			v1.ConditionTypeDrifted, v1.ConditionTypeDrained, v1.ConditionTypeVolumesDetached, v1.ConditionTypeInstanceTerminating,
			v1.ConditionTypeDisruptionReason, v1.ConditionTypeRebooting, "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable",
		},
		lo.Map(node.Status.Conditions, func(c corev1.NodeCondition, _ int) string { return string(c.Type) }),
		lo.Map(evidence, func(e v1alpha1.Evidence, _ int) string { return e.Type }),
	)
}

// owns tells the machine's events from those of a namesake. A Node's go by time, as kubelets do not give its UID.
func (s Subject) owns(e *corev1.Event, steps []v1alpha1.Step) bool {
	about := e.InvolvedObject
	switch {
	case about.Kind == "Node":
		at, removed := instant(cluster.FirstSeen(e)), record.TimeOf(steps, v1alpha1.StepRemoved)
		return !at.Before(record.TimeOf(steps, v1alpha1.StepCreated)) && !at.After(cmp.Or(removed, at))
	case s.Machine != nil:
		return about.UID == s.Machine.Claim.UID
	}
	return s.Key == record.Name(&v1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: about.Name, UID: about.UID}})
}

func drawTimeline(s *screen.Screen, entries []Entry) {
	s.Table([]string{"TIME", "SOURCE", "WHAT", "DETAIL"}, lo.FilterMap(entries, func(e Entry, _ int) ([]screen.Cell, bool) {
		row := screen.Cells(text.Time(e.Time), e.Source, e.Name, e.Message+text.If(e.Count > 0, fmt.Sprintf(" (x%d)", e.Count)))
		if e.Warning {
			row[2].Color = screen.Yellow
		}
		return row, s.Wide || !e.Routine
	}))
}
