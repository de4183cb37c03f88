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
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Story answers `why`.
type Story struct {
	Machine
	// Live is set while the NodeClaim exists.
	Live         bool     `json:"live"`
	Ended        *Ending  `json:"ended,omitempty"`
	Next         *Outlook `json:"next,omitempty"`
	Pods         []string `json:"pods,omitempty"`
	PodCount     int      `json:"podCount"`
	Replaces     []string `json:"replaces,omitempty"`
	Replacements []string `json:"replacements,omitempty"`
	Timeline     []Entry  `json:"timeline"`
	// Older lists the earlier machines that had the same name, newest first.
	Older []Machine `json:"older,omitempty"`
}

// Subject is one machine: its objects, its record, or both while it is on its way out.
type Subject struct {
	Machine *machine.Machine
	Record  *v1alpha1.NodeTermination
}

// Identity names the machine.
func (s Subject) Identity() Machine {
	if s.Record != nil {
		return Recorded(s.Record)
	}
	return Live(*s.Machine)
}

// NewStory tells what the subject's own objects say, all but the timeline.
func NewStory(subject Subject) Story {
	story := Story{Machine: subject.Identity(), Live: subject.Machine != nil}
	if m := subject.Machine; m != nil {
		story.Replaces, story.Replacements = cleanAll(machine.Replaces.Value(m.Claim)), cleanAll(machine.RepairOf.Value(m.Claim).Replacements)
		if cause := machine.CauseOf.Get(m.Claim); cause != nil && m.Deleting() {
			story.Ended = &Ending{Time: instant(cause.At.Time), Reason: clean(string(cause.Reason)), Detail: clean(cause.Detail), Initiator: clean(cause.Initiator)}
		}
	}
	if r := subject.Record; r != nil {
		story.Ended, story.Replacements = new(endingOf(r)), cleanAll(r.Spec.Replacements)
		story.Pods, story.PodCount = cleanAll(r.Spec.Pods), int(r.Spec.PodCount)
	}
	return story
}

func (st Story) headline(s *screen.Screen) (screen.Color, string) {
	switch {
	case st.Ended != nil:
		return screen.Bold, fmt.Sprintf("%s %s %s. %s: %s", st.Name(), lo.Ternary(st.Live, "is on its way out, as decided", "was ended"),
			s.Relative(st.Ended.Time), st.Ended.Reason, st.Ended.Detail)
	case lo.ContainsBy(st.Timeline, func(e Entry) bool { return e.Source == "step" && e.Name == string(v1alpha1.StepDeleted) }):
		return screen.Bold, st.Name() + " is being deleted, and has no record of why."
	case st.Next != nil:
		return st.Next.color(), strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", st.Name(), strings.ToLower(st.Next.State), st.Next.Detail), ": ")
	}
	return screen.Bold, st.Name() + " is live, with no repair in sight."
}

// Draw writes the story for people.
func (st Story) Draw(s *screen.Screen) {
	s.Line(st.headline(s))
	s.Gap()
	var facts [][]screen.Cell
	fact := func(name string, values ...string) {
		if values = lo.Compact(values); len(values) > 0 {
			facts = append(facts, screen.Cells(name+":", strings.Join(values, ", ")))
		}
	}
	if st.Next != nil {
		fact("Next", st.Next.next()+": "+st.Next.Why, s.Relative(st.Next.At))
	}
	fact("Initiator", lo.FromPtr(st.Ended).Initiator)
	fact("NodeClaim", st.NodeClaim)
	fact("NodePool", st.NodePool)
	fact("Instance", record.InstanceID(st.ProviderID), st.InstanceType, st.CapacityType, st.Zone, st.ImageID)
	pods := lo.Slice(st.Pods, 0, lo.Ternary(s.Wide, 50, 5))
	fact("Pods", strings.Join(pods, ", "), lo.Ternary(st.PodCount > len(pods), fmt.Sprintf("and %d more", st.PodCount-len(pods)), ""))
	fact("Replaces", st.Replaces...)
	fact("Replacement", st.Replacements...)
	s.Table(nil, facts)
	s.Gap()
	drawTimeline(s, st.Timeline)
	if len(st.Older) > 0 {
		s.Gap()
		names := lo.Map(st.Older, func(m Machine, _ int) string { return lo.CoalesceOrEmpty(record.InstanceID(m.ProviderID), m.NodeClaim) })
		s.Line(screen.Yellow, fmt.Sprintf("%s had this name too. Ask about: %s", text.Count(len(names), "older machine"), text.List(names)))
	}
}

// Entry is one line of a timeline.
type Entry struct {
	Time time.Time `json:"time"`
	// Source is step, evidence or event.
	Source  string `json:"source"`
	Name    string `json:"name"`
	Message string `json:"message,omitempty"`
	Warning bool   `json:"warning,omitempty"`
	// Count is set for an event that was repeated.
	Count int32 `json:"count,omitempty"`
	// Routine events say nothing about the machine's fate, and are drawn only in wide output.
	Routine bool `json:"routine,omitempty"`
}

var routine = []string{
	"Launched", "Registered", "Initialized", "Ready", "ConsistentStateFound", "Consolidatable", "Unconsolidatable", "DisruptionBlocked",
	"Finalized", "Starting", "Synced", "RegisteredNode", "RemovingNode", "NodeAllocatableEnforced", "NodeHasSufficientMemory",
	"NodeHasNoDiskPressure", "NodeHasSufficientPID",
}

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
	if m := subject.Machine; m != nil {
		steps = record.Merge(record.StepsOf(*m), record.At(v1alpha1.StepDeleted, lo.FromPtr(m.Claim.DeletionTimestamp).Time))
		evidence, decided = record.EvidenceOf(*m), m.Claim.CreationTimestamp.Time
	}
	if r := subject.Record; r != nil {
		steps, evidence, decided = record.Merge(r.Spec.Steps, steps), r.Spec.Evidence, r.Spec.Time.Time
	}
	entries := []Entry{}
	for _, e := range evidence {
		entries = append(entries, Entry{
			Time: instant(cmp.Or(e.Since.Time, decided)), Source: "evidence", Name: clean(e.Type + "=" + e.Status),
			Message: clean(strings.Join(lo.Compact([]string{e.Reason, e.Message}), ": ")), Warning: true,
		})
	}
	for _, step := range steps {
		entries = append(entries, Entry{Time: instant(step.Time.Time), Source: "step", Name: clean(string(step.Name)), Message: stepMeanings[step.Name]})
	}
	events = lo.Filter(events, func(e corev1.Event, _ int) bool { return subject.owns(&e, steps) })
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return cluster.FirstSeen(&a).Compare(cluster.FirstSeen(&b)) })
	conditions := subject.conditionTypes(evidence)
	// Most events are written on both the NodeClaim and the Node.
	for _, e := range lo.UniqBy(events, func(e corev1.Event) string { return e.Reason + "/" + e.Message }) {
		entries = append(entries, Entry{
			Time: instant(cluster.FirstSeen(&e)), Source: "event", Name: clean(e.Reason), Message: clean(e.Message),
			Warning: e.Type == corev1.EventTypeWarning, Count: lo.Ternary(e.Count > 1, e.Count, 0),
			Routine: slices.Contains(routine, e.Reason) || e.Source.Component == "karpenter" && slices.Contains(conditions, e.Reason),
		})
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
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
		return !at.Before(record.TimeOf(steps, v1alpha1.StepCreated)) && (removed.IsZero() || !at.After(removed))
	case s.Machine != nil:
		return about.UID == s.Machine.Claim.UID
	}
	return s.Record.Name == record.Name(&v1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: about.Name, UID: about.UID}})
}

func drawTimeline(s *screen.Screen, entries []Entry) {
	s.Table([]string{"TIME", "SOURCE", "WHAT", "DETAIL"}, lo.FilterMap(entries, func(e Entry, _ int) ([]screen.Cell, bool) {
		row := screen.Cells(text.Time(e.Time), e.Source, e.Name, e.Message+lo.Ternary(e.Count > 0, fmt.Sprintf(" (x%d)", e.Count), ""))
		if e.Warning {
			row[2].Color = screen.Yellow
		}
		return row, s.Wide || !e.Routine
	}))
}
