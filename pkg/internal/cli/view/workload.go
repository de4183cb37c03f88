package view

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Owner identifies a workload.
type Owner struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// OwnerOf identifies a recorded workload.
func OwnerOf(w v1alpha1.Workload) Owner {
	return Owner{word(w.Kind), word(w.Namespace), objectName(w.Name, 0)}
}

func objectName(s string, _ int) string { return text.Clean(s, validation.DNS1123SubdomainMaxLength) }

func (o Owner) String() string { return o.Kind + " " + o.Namespace + "/" + o.Name }

// Workload is what an incident cost one owner of pods.
type Workload struct {
	Owner
	Pods     []string `json:"pods,omitempty"`
	PodCount int32    `json:"podCount"`
	// DownAt is unset if its pods went on serving.
	DownAt time.Time `json:"downAt,omitzero"`
	BackAt time.Time `json:"backAt,omitzero"`
	// DowntimeSeconds includes an outage that still lasts.
	DowntimeSeconds int64  `json:"downtimeSeconds"`
	StillDown       bool   `json:"stillDown,omitempty"`
	WaitingFor      string `json:"waitingFor,omitempty"`
	// Gone is set if no pod was made in place of the lost ones.
	Gone bool `json:"gone,omitempty"`
}

func workloadOf(w v1alpha1.Workload, now time.Time) Workload {
	downtime := w.Downtime.Duration + max(now.Sub(cmp.Or(w.DownSince.Time, now)), 0)
	return Workload{
		Owner: OwnerOf(w), Pods: lo.Map(w.Pods, objectName), PodCount: w.PodCount, DownAt: instant(w.DownAt.Time), BackAt: instant(w.BackAt.Time),
		DowntimeSeconds: int64(downtime.Seconds()), StillDown: !w.DownSince.IsZero(), WaitingFor: text.Clean(w.WaitingFor, 2*text.Quote), Gone: w.Gone,
	}
}

// fate says how the workload fared. It names the pods, since the owner may have had others elsewhere.
func (w Workload) fate() string {
	who := fmt.Sprintf("%s (%s)", w.Owner, text.Count(int(w.PodCount), "pod"))
	if w.PodCount == 1 && len(w.Pods) == 1 {
		who = w.String() + text.If(w.Kind != "Pod", " (pod "+w.Pods[0]+")")
	}
	switch {
	case w.StillDown:
		return fmt.Sprintf("%s has been down for %s, and waits for %s", who, seconds(w.DowntimeSeconds), cmp.Or(w.WaitingFor, "its pods"))
	case w.Gone:
		return fmt.Sprintf("%s went down at %s, and no pod was made in its place.", who, text.Time(w.DownAt))
	case w.DownAt.IsZero():
		return who + " was not down."
	}
	return fmt.Sprintf("%s was down for %s.", who, seconds(w.DowntimeSeconds))
}

func (i Incident) hurt() []Workload {
	return lo.Filter(i.Workloads, func(w Workload, _ int) bool { return !w.DownAt.IsZero() })
}

// toll says in at most so many lines who was down for how long. The workload that was asked about, if any, comes first.
func (i Incident) toll(asked *Owner, room int) []string {
	wanted := lo.Filter(i.Workloads, func(w Workload, _ int) bool { return w.Owner == lo.FromPtr(asked) })
	all := lo.UniqBy(slices.Concat(wanted, i.hurt()), func(w Workload) Owner { return w.Owner })
	lines := lo.Map(all, func(w Workload, _ int) string { return w.fate() })
	switch {
	case len(lines) == 0:
		return []string{lo.Ternary(i.Outcome == "", "No workload has been down.", "No workload was down.")}
	case len(lines) > room:
		return append(lines[:room-1], fmt.Sprintf("%d more workloads were down; -o json lists them.", len(lines)-room+1))
	}
	return lines
}

// worst names the workload that was down for longest, and counts the rest.
func (i Incident) worst() string {
	hurt := i.hurt()
	if len(hurt) == 0 {
		return ""
	}
	w := hurt[0]
	return w.Namespace + "/" + w.Name + " " + lo.Ternary(w.Gone, "for good", seconds(w.DowntimeSeconds)) + text.If(w.StillDown, " so far") +
		text.If(len(hurt) > 1, fmt.Sprintf(", and %d more", len(hurt)-1))
}

// Recovering is a workload that is still down, with the machine that it lost.
type Recovering struct {
	Machine
	Outcome  string   `json:"outcome"`
	Workload Workload `json:"workload"`
}

// RecoveringOf picks them from the incidents that have ended. The others' nodes are in `status` already.
func RecoveringOf(incidents []Incident) []Recovering {
	return lo.FlatMap(incidents, func(i Incident, _ int) []Recovering {
		return lo.FilterMap(i.Workloads, func(w Workload, _ int) (Recovering, bool) {
			return Recovering{i.Machine, i.Outcome, w}, w.StillDown && i.Outcome != ""
		})
	})
}

func drawRecovering(s *screen.Screen, all []Recovering) {
	if len(all) == 0 {
		return
	}
	s.Gap()
	s.Table([]string{"NOT RECOVERED", "DOWN", "NODE", "OUTCOME", "WAITS FOR"}, lo.Map(all, func(r Recovering, _ int) []screen.Cell {
		row := screen.Cells(r.Workload.String(), seconds(r.Workload.DowntimeSeconds), r.Name(), r.Outcome, r.Workload.WaitingFor)
		row[0].Color = screen.Red
		return row
	}))
}
