package view

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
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
