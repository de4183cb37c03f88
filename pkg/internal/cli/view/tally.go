package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Tally groups the incidents of a report.
type Tally struct {
	Causes    []CauseTally    `json:"causes"`
	Workloads []WorkloadTally `json:"workloads"`
	Healed    []HealedTally   `json:"healed"`
}

// CauseTally counts the incidents of one class.
type CauseTally struct {
	Class     string `json:"class"`
	Incidents int    `json:"incidents"`
	// InstanceTypes counts them by type.
	InstanceTypes map[string]int `json:"instanceTypes"`
}

// WorkloadTally counts the incidents in which one workload was down.
type WorkloadTally struct {
	Owner
	Incidents int `json:"incidents"`
	// DowntimeSeconds is the sum over those incidents, even where they overlap.
	DowntimeSeconds int64 `json:"downtimeSeconds"`
	LongestSeconds  int64 `json:"longestSeconds"`
	// Causes counts them by class.
	Causes map[string]int `json:"causes"`
}

// HealedTally describes the spells of one fault that ended by themselves. Each incident gives its longest.
type HealedTally struct {
	// Fault is the condition, or the reason where there is none.
	Fault          string `json:"fault"`
	Incidents      int    `json:"incidents"`
	MedianSeconds  int64  `json:"medianSeconds"`
	P90Seconds     int64  `json:"p90Seconds"`
	LongestSeconds int64  `json:"longestSeconds"`
	// FellDue counts those that outlasted their toleration.
	FellDue int `json:"fellDue"`
}

// TallyOf groups incidents by cause, by workload, and by the fault that healed. Each list has the worst first.
func TallyOf(incidents []Incident) Tally {
	var t Tally
	t.Causes = lo.MapToSlice(lo.GroupBy(incidents, func(i Incident) string { return i.Cause }), func(class string, all []Incident) CauseTally {
		return CauseTally{class, len(all), lo.CountValuesBy(all, func(i Incident) string { return i.InstanceType })}
	})
	slices.SortFunc(t.Causes, func(a, b CauseTally) int {
		return cmp.Or(cmp.Compare(b.Incidents, a.Incidents), cmp.Compare(a.Class, b.Class))
	})

	byOwner := map[Owner]WorkloadTally{}
	for _, i := range incidents {
		for _, w := range i.hurt() {
			sum, ok := byOwner[w.Owner]
			if !ok {
				sum = WorkloadTally{Owner: w.Owner, Causes: map[string]int{}}
			}
			sum.Causes[i.Cause]++
			sum.Incidents++
			sum.DowntimeSeconds += w.DowntimeSeconds
			sum.LongestSeconds = max(sum.LongestSeconds, w.DowntimeSeconds)
			byOwner[w.Owner] = sum
		}
	}
	t.Workloads = lo.Values(byOwner)
	slices.SortFunc(t.Workloads, func(a, b WorkloadTally) int {
		return cmp.Or(cmp.Compare(b.DowntimeSeconds, a.DowntimeSeconds), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})

	healed := lo.Filter(incidents, func(i Incident, _ int) bool { return i.LongestHealedSeconds > 0 })
	t.Healed = lo.MapToSlice(lo.GroupBy(healed, func(i Incident) string { return cmp.Or(i.Condition, i.Reason) }), healedTally)
	slices.SortFunc(t.Healed, func(a, b HealedTally) int {
		return cmp.Or(cmp.Compare(b.Incidents, a.Incidents), cmp.Compare(a.Fault, b.Fault))
	})
	return t
}

func healedTally(fault string, all []Incident) HealedTally {
	lengths := lo.Map(all, func(i Incident, _ int) int64 { return i.LongestHealedSeconds })
	slices.Sort(lengths)
	// By nearest rank, so that a toleration above it waits out at least that share.
	percentile := func(p int) int64 { return lengths[(len(lengths)*p+99)/100-1] }
	return HealedTally{fault, len(all), percentile(50), percentile(90), percentile(100), lo.CountBy(all, func(i Incident) bool { return !i.DueAt.IsZero() })}
}

func (t Tally) draw(s *screen.Screen) {
	s.Gap()
	s.Table([]string{"CAUSE", "INCIDENTS", "MOST OFTEN ON"}, lo.Map(t.Causes, func(c CauseTally, _ int) []screen.Cell {
		return screen.Cells(c.Class, fmt.Sprint(c.Incidents), commonest(c.InstanceTypes))
	}))
	shown := lo.Slice(t.Workloads, 0, s.Limit(10, len(t.Workloads)))
	s.Gap()
	s.Table([]string{"WORKLOAD", "INCIDENTS", "DOWN", "LONGEST", "MOST OFTEN OF"}, lo.Map(shown, func(w WorkloadTally, _ int) []screen.Cell {
		return screen.Cells(w.String(), fmt.Sprint(w.Incidents), seconds(w.DowntimeSeconds), seconds(w.LongestSeconds), commonest(w.Causes))
	}))
	if more := len(t.Workloads) - len(shown); more > 0 {
		s.Line("", "-o wide shows "+text.Count(more, "more workload")+".")
	}
	s.Gap()
	s.Table([]string{"HEALED BY ITSELF", "INCIDENTS", "MEDIAN", "90%", "LONGEST", "FELL DUE"}, lo.Map(t.Healed, func(h HealedTally, _ int) []screen.Cell {
		return screen.Cells(h.Fault, fmt.Sprint(h.Incidents), seconds(h.MedianSeconds), seconds(h.P90Seconds), seconds(h.LongestSeconds), fmt.Sprint(h.FellDue))
	}))
}

func commonest(counts map[string]int) string {
	most := lo.MaxBy(lo.Entries(counts), func(a, b lo.Entry[string, int]) bool { return cmp.Or(a.Value-b.Value, cmp.Compare(b.Key, a.Key)) > 0 })
	return text.If(most.Key != "", fmt.Sprintf("%s (%d)", most.Key, most.Value))
}
