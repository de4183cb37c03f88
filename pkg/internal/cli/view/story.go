package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Story answers `why`.
type Story struct {
	ProbableCause *v1alpha1.ProbableCause `json:"probableCause,omitempty"`
	Machine
	// Live is set while the NodeClaim exists.
	Live         bool     `json:"live"`
	Ended        *Ending  `json:"ended,omitempty"`
	Next         *Outlook `json:"next,omitempty"`
	Pods         []string `json:"pods,omitempty"`
	PodCount     int      `json:"podCount"`
	Replaces     []string `json:"replaces,omitempty"`
	Replacements []string `json:"replacements,omitempty"`
	// Overrides are the protected pods that repair took all the same.
	Overrides []v1alpha1.Override `json:"overrides,omitempty"`
	Timeline  []Entry             `json:"timeline"`
	// Older lists the earlier machines that had the same name, newest first.
	Older []Machine `json:"older,omitempty"`
	// Incident is the machine's latest, or the one that hurt the workload that was asked about.
	Incident *Incident `json:"incident,omitempty"`
	// Missing says what evidence could not be read.
	Missing []string `json:"missing,omitempty"`
	// OtherIncidents are those of the machine, or of the workload that was asked about, newest first.
	OtherIncidents []Incident `json:"otherIncidents,omitempty"`
	// Workload is set if a pod or a workload was asked about.
	Workload *Owner `json:"workload,omitempty"`
}

// Subject is one machine: whichever of its objects, its record and its incidents there are.
type Subject struct {
	// Key is the name that the machine's record has or will have.
	Key     string
	Machine *machine.Machine
	Record  *v1alpha1.NodeTermination
	// Incident is the one that is asked about, and Others are the machine's other ones.
	Incident *v1alpha1.NodeIncident
	Others   []*v1alpha1.NodeIncident
}

// Identity names the machine.
func (s Subject) Identity() Machine {
	switch {
	case s.Record != nil:
		return Recorded(s.Record)
	case s.Machine != nil:
		return Live(*s.Machine)
	}
	return Afflicted(s.Incident)
}

// NewStory tells what the subject's own objects say, all but the timeline.
func NewStory(subject Subject, now time.Time) Story {
	story := Story{Machine: subject.Identity(), Live: subject.Machine != nil, OtherIncidents: IncidentsOf(subject.Others, now)}
	story.ProbableCause = cleanCause(lo.FromPtr(subject.Record).Spec.ProbableCause)
	if i := subject.Incident; i != nil {
		story.Incident, story.ProbableCause = new(IncidentOf(i, now)), cleanCause(i.Spec.ProbableCause)
		story.Missing = cleanAll(lo.FromPtr(lo.CoalesceOrEmpty(i.Spec.Last, i.Spec.First)).Missing)
	}
	if m := subject.Machine; m != nil {
		story.Replaces, story.Replacements = cleanAll(machine.Replaces.Value(m.Claim)), cleanAll(machine.RepairOf.Value(m.Claim).Replacements)
		story.Overrides = machine.Overrides.Value(m.Claim)
		if cause := machine.CauseOf.Get(m.Claim); cause != nil && m.Deleting() {
			story.Ended = &Ending{Time: instant(cause.At.Time), Reason: clean(string(cause.Reason)), Detail: quote(cause.Detail), Initiator: clean(cause.Initiator)}
		}
	}
	if r := subject.Record; r != nil {
		story.Ended, story.Replacements = new(endingOf(r)), cleanAll(r.Spec.Replacements)
		story.Pods, story.PodCount = cleanAll(r.Spec.Pods), int(r.Spec.PodCount)
		story.Overrides = lo.CoalesceSliceOrEmpty(story.Overrides, r.Spec.Overrides)
	}
	story.Overrides = lo.Map(story.Overrides, func(o v1alpha1.Override, _ int) v1alpha1.Override {
		return v1alpha1.Override{Pod: clean(o.Pod), Protection: clean(o.Protection), Time: o.Time}
	})
	return story
}

// timeOf returns when the step was taken, or the zero time.
func (st Story) timeOf(step v1alpha1.StepName) time.Time {
	entry, _ := lo.Find(st.Timeline, func(e Entry) bool { return e.Source == "step" && e.Name == string(step) })
	return entry.Time
}

func (st Story) headline(s *screen.Screen) (screen.Color, string) {
	switch {
	case st.Ended != nil && st.Live:
		return screen.Bold, fmt.Sprintf("%s is on its way out, as decided %s. %s: %s", st.Name(), s.Relative(st.Ended.Time), st.Ended.Reason, st.Ended.Detail)
	case st.Ended != nil:
		// A drain may come between the decision and the end.
		at := lo.Latest(st.Ended.Time, cmp.Or(st.timeOf(v1alpha1.StepInstanceTerminating), st.timeOf(v1alpha1.StepDrained)))
		return screen.Bold, fmt.Sprintf("%s was ended %s. %s: %s", st.Name(), s.Relative(at), st.Ended.Reason, st.Ended.Detail)
	case !st.timeOf(v1alpha1.StepDeleted).IsZero():
		return screen.Bold, st.Name() + " is being deleted, and has no record of why."
	case st.Next != nil:
		return st.Next.color(), strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", st.Name(), strings.ToLower(st.Next.State), st.Next.Detail), ": ")
	case !st.Live:
		return screen.Bold, st.Name() + " is gone, and has no record of its end."
	}
	return screen.Bold, st.Name() + " is live, with no repair in sight."
}

// openingLines is the most that someone on call should have to read.
const openingLines = 8

// drawOpening says what happened, the probable cause, and who was down for how long.
func (st Story) drawOpening(s *screen.Screen) {
	var lines []string
	if st.Next != nil {
		lines = append(lines, strings.TrimSuffix("Next: "+st.Next.next()+": "+st.Next.Why+", "+s.Relative(st.Next.At), ", "))
	}
	if st.Incident != nil {
		lines = append(lines, st.Incident.course(s))
	}
	if cause := st.ProbableCause; cause != nil {
		lines = append(lines, strings.TrimSpace("Probable cause: "+string(cause.Class)+". "+cause.Summary))
		for _, excerpt := range lo.Slice(cause.Excerpts, 0, 1) {
			lines = append(lines, "> "+text.Clean(excerpt, text.Quote))
		}
	}
	if st.Incident != nil {
		lines = append(lines, st.Incident.toll(st.Workload, openingLines-1-len(lines))...)
	}
	s.Line(st.headline(s))
	for _, line := range lines {
		s.Line("", line)
	}
}

// Draw writes the story for people.
func (st Story) Draw(s *screen.Screen) {
	st.drawOpening(s)
	s.Gap()
	drawTimeline(s, st.Timeline)
	s.Gap()
	var facts [][]screen.Cell
	fact := func(name string, values ...string) {
		if value := strings.Join(lo.Compact(values), ", "); value != "" {
			facts = append(facts, screen.Cells(name+":", value))
		}
	}
	fact("Initiator", lo.FromPtr(st.Ended).Initiator)
	fact("NodeClaim", st.NodeClaim)
	fact("NodePool", st.NodePool)
	fact("Instance", record.InstanceID(st.ProviderID), st.InstanceType, st.CapacityType, st.Zone, st.ImageID)
	pods := lo.Slice(st.Pods, 0, s.Limit(5, 50))
	fact("Pods", strings.Join(pods, ", "), text.If(st.PodCount > len(pods), fmt.Sprintf("and %d more", st.PodCount-len(pods))))
	for _, o := range st.Overrides {
		fact("Overridden", fmt.Sprintf("%s (%s) at %s", o.Pod, o.Protection, text.Time(o.Time.Time)))
	}
	fact("Replaces", st.Replaces...)
	fact("Replacement", st.Replacements...)
	for _, excerpt := range lo.Drop(lo.FromPtr(st.ProbableCause).Excerpts, 1) {
		fact("Also seen", excerpt)
	}
	fact("Advice", advice[lo.FromPtr(st.ProbableCause).Class])
	fact("Not read", strings.Join(st.Missing, "; "))
	s.Table(nil, facts)
	if others := st.OtherIncidents; len(others) > 0 {
		shown := lo.Slice(others, 0, s.Limit(5, len(others)))
		s.Gap()
		s.Line("", text.Count(len(others), "other incident")+text.If(len(shown) < len(others), ", of which the latest")+":")
		drawIncidents(s, shown)
	}
	if len(st.Older) > 0 {
		s.Gap()
		names := lo.Map(st.Older, func(m Machine, _ int) string { return lo.CoalesceOrEmpty(record.InstanceID(m.ProviderID), m.NodeClaim) })
		s.Line(screen.Yellow, fmt.Sprintf("%s had this name too. Ask about: %s", text.Count(len(names), "older machine"), text.List(names)))
	}
}
