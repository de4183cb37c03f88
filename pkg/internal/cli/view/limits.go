package view

import (
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// RateLimit is how many of a pool's machines repair may end within the window.
type RateLimit struct {
	Allowed int `json:"allowed"`
	// Used counts the machines that were ended within the window, and those whose repair is under way.
	Used   int    `json:"used"`
	Window string `json:"window"`
	// Until is when a reached limit lets one more go. It is unset if that depends on repairs under way.
	Until time.Time `json:"until,omitzero"`
}

// Chain is a run of short-lived machines whose next repair has to wait.
type Chain struct {
	NodeClaim string `json:"nodeClaim"`
	Node      string `json:"node,omitempty"`
	Links     int    `json:"links"`
	// Workload ran on the links and runs on no healthy node. It is unset if there is no such workload.
	Workload string    `json:"workload,omitempty"`
	Until    time.Time `json:"until"`
}

func rateLimitOf(planned *decide.PoolPlan) *RateLimit {
	r := planned.RateLimit
	return &RateLimit{Allowed: r.Allowed, Used: r.Used, Window: text.Duration(planned.Config.RateWindow), Until: instant(r.Until)}
}

func chainsOf(steps []decide.Step) []Chain {
	return lo.FilterMap(steps, func(s decide.Step, _ int) (Chain, bool) {
		m := Live(s.Machine)
		return Chain{NodeClaim: m.NodeClaim, Node: m.Node, Links: s.Chain.Links, Workload: clean(s.Chain.Suspect), Until: instant(s.At)}, s.Obstacle == decide.Chained
	})
}

// drawLimits says nothing of a pool that none of them holds back.
func drawLimits(s *screen.Screen, p Pool) {
	if r := p.RateLimit; r != nil && r.Used >= r.Allowed {
		next := lo.Ternary(r.Until.IsZero(), "", " The next may go "+s.Relative(r.Until)+".")
		s.Line(screen.Yellow, fmt.Sprintf("%s has reached its rate limit of %s within %s.%s", p.Name, text.Count(r.Allowed, "node"), r.Window, next))
	}
	if p.Unproven > 0 {
		s.Line("", fmt.Sprintf("%s has %s with no healthy replacement yet. Each counts toward a storm until it has one, or for an hour.", p.Name, text.Count(p.Unproven, "repair")))
	}
	// A chain with no workload has nothing to add to its node's row.
	for _, c := range lo.UniqBy(p.Chains, func(c Chain) string { return c.Workload }) {
		if c.Workload != "" {
			s.Line(screen.Yellow, fmt.Sprintf("%s has a slowed chain: %d machines in a row failed with %s on them. Its next repair is %s.", p.Name, c.Links, c.Workload, s.Relative(c.Until)))
		}
	}
}
