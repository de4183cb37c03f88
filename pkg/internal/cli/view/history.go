package view

import (
	"fmt"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// History answers `history`.
type History struct {
	Terminations []Termination `json:"terminations"`
}

// Termination sums up one record.
type Termination struct {
	Machine
	Ending
	AgeSeconds int64 `json:"ageSeconds"`
	PodCount   int32 `json:"podCount"`
}

// Terminations sums up records, in their order.
func Terminations(records []*v1alpha1.NodeTermination) []Termination {
	return lo.Map(records, func(r *v1alpha1.NodeTermination, _ int) Termination {
		return Termination{Machine: Recorded(r), Ending: endingOf(r), AgeSeconds: int64(r.Spec.Age.Seconds()), PodCount: r.Spec.PodCount}
	})
}

// Draw writes the history for people.
func (h History) Draw(s *screen.Screen) {
	if len(h.Terminations) == 0 {
		s.Line("", "No recorded termination matches.")
		return
	}
	header := []string{"TIME", "NODE", "NODEPOOL", "REASON", "LIVED"}
	if s.Wide {
		header = append(header, "INITIATOR", "PODS", "NODECLAIM", "INSTANCE", "TYPE", "ZONE", "IMAGE")
	}
	s.Table(append(header, "DETAIL"), lo.Map(h.Terminations, func(t Termination, _ int) []screen.Cell {
		row := screen.Cells(text.Time(t.Time), t.Name(), t.NodePool, t.Reason, duration.HumanDuration(time.Duration(t.AgeSeconds)*time.Second),
			t.Initiator, fmt.Sprint(t.PodCount), t.NodeClaim, record.InstanceID(t.ProviderID), t.InstanceType, t.Zone, t.ImageID)
		return append(row[:len(header)], screen.Cell{Text: text.Clean(t.Detail, lo.Ternary(s.Wide, text.Message, 80))})
	}))
}
