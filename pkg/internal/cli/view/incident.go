package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Incident sums up a NodeIncident.
type Incident struct {
	Machine
	// Record names the NodeIncident.
	Record string `json:"record"`
	Reason string `json:"reason"`
	// Condition is the one behind the fault, such as Ready=Unknown.
	Condition string `json:"condition,omitempty"`
	Detail    string `json:"detail,omitempty"`
	// Cause is the class of the probable cause.
	Cause   string    `json:"cause"`
	BeganAt time.Time `json:"beganAt"`
	DueAt   time.Time `json:"dueAt,omitzero"`
	// HeldBy lists the obstacles that the repair met.
	HeldBy []string `json:"heldBy,omitempty"`
	// EndedAt and Outcome are unset while it lasts.
	EndedAt              time.Time  `json:"endedAt,omitzero"`
	Outcome              string     `json:"outcome,omitempty"`
	WouldHaveBeen        string     `json:"wouldHaveBeen,omitempty"`
	Spells               int32      `json:"spells"`
	LongestHealedSeconds int64      `json:"longestHealedSeconds,omitempty"`
	Workloads            []Workload `json:"workloads,omitempty"`
	// Draining is set while a machine that is out of service still has pods, and DrainedAt is when the last had left.
	Draining  bool      `json:"draining,omitempty"`
	DrainedAt time.Time `json:"drainedAt,omitzero"`
}

// Afflicted identifies the machine of an incident.
func Afflicted(i *v1alpha1.NodeIncident) Machine {
	s := &i.Spec
	return Machine{
		Node: clean(s.Node), NodeClaim: clean(s.NodeClaim), NodePool: clean(s.NodePool), ProviderID: clean(s.ProviderID),
		ImageID: clean(s.ImageID), InstanceType: clean(s.InstanceType), Zone: clean(s.Zone), CapacityType: clean(s.CapacityType),
	}
}

// IncidentOf sums up an incident. Its workloads come longest down first.
func IncidentOf(i *v1alpha1.NodeIncident, now time.Time) Incident {
	s := &i.Spec
	workloads := lo.Map(s.Workloads, func(w v1alpha1.Workload, _ int) Workload { return workloadOf(w, now) })
	slices.SortStableFunc(workloads, func(a, b Workload) int { return cmp.Compare(b.DowntimeSeconds, a.DowntimeSeconds) })
	return Incident{
		Machine: Afflicted(i), Record: i.Name, Reason: word(s.Reason), Detail: quote(s.Detail),
		Condition: word(strings.TrimSuffix(s.Condition+"="+s.ConditionStatus, "=")),
		Cause:     word(cmp.Or(lo.FromPtr(s.ProbableCause).Class, v1alpha1.CauseUnknown)),
		BeganAt:   instant(s.BeganAt.Time), DueAt: instant(s.DueAt.Time), EndedAt: instant(s.EndedAt.Time),
		HeldBy:  lo.Map(s.Holds, func(h v1alpha1.Hold, _ int) string { return word(h.Obstacle) }),
		Outcome: word(s.Outcome), WouldHaveBeen: word(s.WouldHaveBeen), Spells: s.Spells,
		LongestHealedSeconds: int64(s.LongestHealed.Seconds()), Workloads: workloads,
		Draining: s.Draining && lo.HasKey(i.Labels, v1alpha1.OpenLabelKey), DrainedAt: instant(s.DrainedAt.Time),
	}
}

// IncidentsOf sums up incidents, in their order.
func IncidentsOf(all []*v1alpha1.NodeIncident, now time.Time) []Incident {
	return lo.Map(all, func(i *v1alpha1.NodeIncident, _ int) Incident { return IncidentOf(i, now) })
}

func word[S ~string](s S) string { return text.Clean(string(s), text.Quote) }

func cleanCause(c *v1alpha1.ProbableCause) *v1alpha1.ProbableCause {
	if c == nil {
		return nil
	}
	excerpts := lo.Map(c.Excerpts, func(s string, _ int) string { return quote(s) })
	return &v1alpha1.ProbableCause{Class: v1alpha1.CauseClass(word(c.Class)), Summary: clean(c.Summary), Excerpts: excerpts}
}

func span(d time.Duration) string { return duration.HumanDuration(max(d, 0)) }

func seconds(n int64) string { return span(time.Duration(n) * time.Second) }

var outcomeMeanings = map[v1alpha1.Outcome]string{
	v1alpha1.OutcomeRecovered: "it recovered by itself",
	v1alpha1.OutcomeRebooted:  "it was well after a reboot",
	v1alpha1.OutcomeReplaced:  "it was replaced",
	v1alpha1.OutcomeRemoved:   "something other than repair removed it",
	v1alpha1.OutcomeUnwatched: "its pool lost the repair block",
}

// course tells the incident in one line.
func (i Incident) course(s *screen.Screen) string {
	line := "It turned unhealthy " + s.Relative(i.BeganAt)
	if i.Spells > 1 {
		line += fmt.Sprintf(", and %s since", text.Count(int(i.Spells-1), "more time"))
	}
	if !i.DueAt.IsZero() {
		line += ". Repair fell due " + after(i.DueAt.Sub(i.BeganAt))
	}
	if len(i.HeldBy) > 0 {
		line += ", and was held (" + text.List(i.HeldBy) + ")"
	}
	if i.WouldHaveBeen != "" {
		line += ". But for DryRun it would have been " + strings.ToLower(i.WouldHaveBeen)
	}
	if i.Draining {
		line += ". It was taken out of service " + s.Relative(i.EndedAt) + ", and still has pods"
	} else if i.Outcome != "" {
		line += ". After " + i.lasted(s.Now) + " " + cmp.Or(outcomeMeanings[v1alpha1.Outcome(i.Outcome)], "it ended as "+i.Outcome)
	}
	return line + "."
}

// lasted runs until the machine was well, or its last pod had left.
func (i Incident) lasted(now time.Time) string {
	if i.Draining {
		return span(now.Sub(i.BeganAt))
	}
	return span(cmp.Or(i.DrainedAt, i.EndedAt, now).Sub(i.BeganAt))
}

func after(d time.Duration) string { return lo.Ternary(d < time.Second, "at once", "after "+span(d)) }

// Incidents answers `incidents`.
type Incidents struct {
	Incidents []Incident `json:"incidents"`
}

// ByNode brings each machine's incidents together, and otherwise keeps their order.
func ByNode(all []Incident) Incidents {
	return Incidents{lo.Flatten(lo.PartitionBy(all, func(i Incident) [2]string { return [2]string{i.NodeClaim, i.ProviderID} }))}
}

// Draw writes the incidents for people.
func (list Incidents) Draw(s *screen.Screen) {
	if len(list.Incidents) == 0 {
		s.Line("", "No recorded incident matches.")
	}
	drawIncidents(s, list.Incidents)
}

func drawIncidents(s *screen.Screen, all []Incident) {
	header := []string{"NODE", "NODEPOOL", "BEGAN", "LASTED", "SPELLS", "DUE", "HELD", "CAUSE", "OUTCOME", "DOWN", "+INSTANCE", "+TYPE", "+ZONE", "+RECORD", "+DETAIL"}
	s.Table(header, lo.Map(all, func(i Incident, _ int) []screen.Cell {
		outcome := cmp.Or(i.Outcome, "Ongoing") + text.If(i.Draining, " (still has pods)") +
			text.If(i.WouldHaveBeen != "", " (DryRun: would have been "+strings.ToLower(i.WouldHaveBeen)+")")
		row := screen.Cells(i.Name(), i.NodePool, text.Time(i.BeganAt), i.lasted(s.Now), fmt.Sprint(i.Spells),
			text.If(!i.DueAt.IsZero(), after(i.DueAt.Sub(i.BeganAt))), strings.Join(i.HeldBy, ","), i.Cause, outcome, i.worst(),
			record.InstanceID(i.ProviderID), i.InstanceType, i.Zone, i.Record, i.Detail)
		row[8].Color = lo.Ternary(i.Outcome == "", screen.Yellow, "")
		return row
	}))
}
