package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/effective"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Plan answers `plan`: the status that the files' pools would have.
type Plan struct {
	Status
	Changes []Change `json:"changes"`
	// Findings are the likely mistakes in the files.
	Findings []nodepool.Finding `json:"findings,omitempty"`
}

// FaultCount counts the findings that make the command fail.
func (p Plan) FaultCount() int { return faults(p.Findings) }

// Change is a pool's repair now and in the file.
type Change struct {
	NodePool string `json:"nodePool"`
	// From and To are modes. The first is unset for a pool that is not in the cluster.
	From string `json:"from,omitempty"`
	To   string `json:"to"`
	// Before and After are unset where the pool has no usable repair block.
	Before *Rules `json:"before,omitempty"`
	After  *Rules `json:"after,omitempty"`
}

// Rules are what a repair block comes to.
type Rules struct {
	// Policies are in the order in which they are tried.
	Policies []effective.Policy `json:"policies"`
	// Settings go by their path under spec.disruption.
	Settings map[string]string `json:"settings"`
}

// ChangeOf compares the live pool, which may be nil, with the file's.
func ChangeOf(live, planned *nodepool.Pool) Change {
	c := Change{NodePool: planned.Name, To: ModeOf(planned), After: rulesOf(planned)}
	if live != nil {
		c.From, c.Before = ModeOf(live), rulesOf(live)
	}
	return c
}

func rulesOf(pool *nodepool.Pool) *Rules {
	if !pool.OptedIn() || pool.Invalid != nil {
		return nil
	}
	return &Rules{Policies: effective.Policies(pool.Config), Settings: effective.Settings(pool)}
}

var modeMeanings = map[string]string{
	ModeStock:                     "No repair block applies to it, so its nodes are left to stock Karpenter.",
	string(v1alpha1.ModeDryRun):   "Its repairs would be reported in events, and not made.",
	string(v1alpha1.ModeDisabled): "None of its nodes would be repaired.",
}

// Draw writes the plan for people.
func (p Plan) Draw(s *screen.Screen) {
	for _, c := range p.Changes {
		c.draw(s)
	}
	s.Gap()
	p.Status.Draw(s)
	drawFindings(s, p.Findings)
	s.Line("", "Nothing was changed.")
}

func (c Change) draw(s *screen.Screen) {
	after := lo.FromPtr(c.After)
	before := lo.FromPtrOr(c.Before, after)
	changed := c.After != nil && !before.equal(after)
	mode := "would go from " + c.From + " to " + c.To
	switch c.From {
	case "":
		mode = "is not in the cluster, and would be created as " + c.To
	case c.To:
		mode = "would stay " + c.To + text.If(!changed, ", with no change to its repair")
	}
	s.Line("", "NodePool "+c.NodePool+" "+mode+text.If(changed, ", with the changes below")+". "+modeMeanings[c.To])
	if c.After == nil {
		return
	}
	if changed || s.Wide || c.From != c.To {
		drawPolicies(s, before.Policies, after.Policies)
		drawSettings(s, before.Settings, after.Settings)
	}
}

func (r Rules) equal(other Rules) bool {
	return slices.Equal(r.Policies, other.Policies) && maps.Equal(r.Settings, other.Settings)
}

func drawPolicies(s *screen.Screen, before, after []effective.Policy) {
	removed := lo.Reject(before, func(p effective.Policy, _ int) bool { return slices.ContainsFunc(after, sameMatch(p)) })
	s.Gap()
	s.Table([]string{"CONDITION", "ACTION", "TOLERATION", "DRAIN", "PRIORITY", "FROM", "CHANGE", "REASON"},
		lo.Map(slices.Concat(after, removed), func(p effective.Policy, _ int) []screen.Cell {
			row := screen.Cells(p.Condition, p.Action, p.Toleration, p.TerminationGracePeriod, fmt.Sprint(p.Priority), p.Source, "", cmp.Or(p.ReasonRegex, "any"))
			row[6] = screen.Cell{Text: policyChange(p, before, after), Color: screen.Yellow}
			return row
		}))
	s.Gap()
}

func sameMatch(p effective.Policy) func(effective.Policy) bool {
	return func(q effective.Policy) bool { return p.Condition == q.Condition && p.ReasonRegex == q.ReasonRegex }
}

func policyChange(p effective.Policy, before, after []effective.Policy) string {
	// Order matters only among the policies of one condition.
	rank := func(in, also []effective.Policy) int {
		rivals := lo.Filter(in, func(q effective.Policy, _ int) bool {
			return q.Condition == p.Condition && slices.ContainsFunc(also, sameMatch(q))
		})
		return slices.IndexFunc(rivals, sameMatch(p))
	}
	old, existed := lo.Find(before, sameMatch(p))
	switch {
	case !existed:
		return "new"
	case !slices.Contains(after, p):
		return "removed"
	case old != p:
		return "was" + text.If(old.Source != p.Source, " "+old.Source) + text.If(old.Action != p.Action, " "+old.Action) +
			text.If(old.Toleration != p.Toleration, " toleration "+old.Toleration) +
			text.If(old.TerminationGracePeriod != p.TerminationGracePeriod, " drain "+old.TerminationGracePeriod) +
			text.If(old.Priority != p.Priority, fmt.Sprint(" priority ", old.Priority))
	case rank(before, after) != rank(after, before):
		return "moved"
	}
	return ""
}

func drawSettings(s *screen.Screen, before, after map[string]string) {
	s.Table([]string{"SETTING", "VALUE", "WAS"}, lo.FilterMap(slices.Sorted(maps.Keys(after)), func(field string, _ int) ([]screen.Cell, bool) {
		changed := before[field] != after[field]
		return screen.Cells(field, after[field], text.If(changed, before[field])), changed || s.Wide
	}))
	s.Gap()
}
