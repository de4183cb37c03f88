package view

import (
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/utils/pretty"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

func drawPauses(s *screen.Screen, pauses nodepool.Pauses) {
	for _, p := range pauses {
		s.Line(screen.Red, "PAUSED "+s.Relative(p.Since)+": "+p.String()+".")
	}
	s.Gap()
}

// Paused answers `pause`.
type Paused struct {
	nodepool.Pause
	// NodePools are those in which the controller has confirmed it.
	NodePools []string `json:"nodePools"`
}

// Draw confirms the pause.
func (p Paused) Draw(s *screen.Screen) {
	s.Line("", pretty.Sentence(p.String())+".")
	if len(p.NodePools) > 0 {
		s.Line("", "The controller has confirmed it for "+text.List(p.NodePools)+". A fence or a drain that has begun still finishes.")
	}
}

// Resumed answers `resume`.
type Resumed struct {
	Lifted    nodepool.Pauses `json:"lifted"`
	Remaining nodepool.Pauses `json:"remaining,omitempty"`
	// Due are the nodes that the pause held, with what happens to them now.
	Due []Node `json:"due"`
}

// Draw says what fell due.
func (r Resumed) Draw(s *screen.Screen) {
	for _, p := range r.Lifted {
		s.Line("", "Lifted the pause of "+p.Scope()+", set "+s.Relative(p.Since)+text.If(p.By != "", " by "+p.By)+" ("+p.Reason+").")
	}
	if len(r.Lifted) == 0 {
		s.Line("", "There was no pause to lift.")
	} else if r.Due != nil {
		s.Line("", text.Count(len(r.Due), "node")+" fell due meanwhile"+lo.Ternary(len(r.Due) > 0, ":", "."))
	}
	s.Gap()
	if len(r.Due) > 0 {
		drawNodes(s, r.Due)
		s.Gap()
	}
	for _, p := range r.Remaining {
		s.Line(screen.Yellow, "Still, "+p.String()+".")
	}
}
