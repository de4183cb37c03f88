package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/rates"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Report answers `report`.
type Report struct {
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// Reasons are those that count as failures.
	Reasons []string `json:"reasons"`
	// Stopped counts the failed machines that stopped or ended by themselves, and are recorded as Interrupted or InstanceGone.
	Stopped int `json:"stopped,omitempty"`
	rates.Analysis
	Recurring []rates.Recurrence `json:"recurring"`
	Tally
}

var dimensionNames = map[rates.Dimension]string{rates.Image: "image", rates.InstanceType: "instance type", rates.Zone: "zone"}

func groupName(g rates.Group) string { return dimensionNames[g.Dimension] + " " + g.Value }

func groupNames(groups []rates.Group) string {
	return text.List(lo.Map(groups, func(g rates.Group, _ int) string { return groupName(g) }))
}

func percent(c rates.Count) string { return fmt.Sprintf("%.1f%%", 100*c.Rate()) }

func recurrence(r rates.Recurrence) string {
	what, cure := "failing with "+r.Cause, ""
	if r.Cause == string(v1alpha1.CauseOutOfMemory) {
		what, cure = "running out of memory ("+r.Cause+")", " "+advice[v1alpha1.CauseOutOfMemory]
	}
	against := text.If(r.Others.Nodes > 0, fmt.Sprintf(", against %d of the other %d", r.Others.Failed, r.Others.Nodes))
	against += text.If(r.Survived > 0, fmt.Sprintf(". The count of failed nodes below leaves out the %d that recovered, or were not repaired for it", r.Survived))
	if r.Inseparable != "" {
		return fmt.Sprintf("The instance type %s with the image %s keeps %s: %d of its %d nodes%s. The data cannot tell them apart, as they have largely the same nodes.",
			r.InstanceType, r.Inseparable, what, r.Failed, r.Nodes, against)
	}
	return fmt.Sprintf("The instance type %s keeps %s: %d of its %d nodes%s.%s", r.InstanceType, what, r.Failed, r.Nodes, against, cure)
}

// Draw writes the report for people.
func (r Report) Draw(s *screen.Screen) {
	for _, found := range lo.Slice(r.Recurring, 0, s.Limit(3, len(r.Recurring))) {
		s.Line(screen.Red, recurrence(found))
	}
	s.Line("", fmt.Sprintf("%d of %s failed since %s (%s).", r.Failed, text.Count(r.Nodes, "node"), text.Time(r.Since), strings.Join(r.Reasons, ", ")))
	if r.Stopped > 0 {
		s.Line("", "That includes "+text.Count(r.Stopped, "machine")+" that stopped or ended unasked (Interrupted or InstanceGone).")
	}
	r.draw(s)
	for _, dimension := range rates.Dimensions {
		header := []string{strings.ToUpper(dimensionNames[dimension]), "FAILED", "NODES", "RATE", "0-100%", "+P"}
		rows := lo.FilterMap(r.Rates, func(rate rates.Rate, _ int) ([]screen.Cell, bool) {
			row := screen.Cells(rate.Value, fmt.Sprint(rate.Failed), fmt.Sprint(rate.Nodes), percent(rate.Count), screen.Bar(rate.Rate()), "")
			if rate.P != nil {
				row[5].Text = fmt.Sprintf("%.2g", *rate.P)
			}
			if lo.ContainsBy(r.Findings, func(f rates.Finding) bool { return f.Group == rate.Group }) {
				row[0].Color, row[4].Color = screen.Red, screen.Red
			}
			return row, rate.Dimension == dimension
		})
		s.Gap()
		s.Table(header, rows)
	}
	s.Gap()
	r.drawVerdict(s)
}

func (r Report) drawVerdict(s *screen.Screen) {
	switch {
	case len(r.Recurring) > 0: // it would contradict the first line
	case !r.EnoughData:
		s.Line("", "There is too little data to compare.")
	case len(r.Findings) == 0:
		s.Line("", "Nothing stands out.")
	}
	for _, f := range r.Findings {
		s.Line(screen.Red, fmt.Sprintf("The %s stands out: %d of its %d nodes failed (%s), against %d of the other %d (%s).",
			groupName(f.Group), f.Failed, f.Nodes, percent(f.Count), f.Others.Failed, f.Others.Nodes, percent(f.Others)))
		if len(f.Inseparable) > 0 {
			s.Line("", "The data cannot tell it from "+groupNames(f.Inseparable)+", which largely has the same nodes.")
		}
		if len(f.Explains) > 0 {
			s.Line("", "It accounts for the high rate of "+groupNames(f.Explains)+".")
		}
	}
}
