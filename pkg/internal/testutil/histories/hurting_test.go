package histories_test

import (
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// This file has the events that put a workload at risk: faults on several of its nodes, and changes in the middle of a drain.

// ailments are the ways in which one machine can seem to fail.
var ailments = []string{"die", "not ready", "break", "hang", "cut off"}

func (c *cluster) loaded(p *pool) []*host {
	return lo.Filter(c.well(), func(m *host, _ int) bool { return m.pool == p && m.pod != nil })
}

// hitReplicas makes two or three of the pool's machines fail, together or one soon after another.
func (c *cluster) hitReplicas(p *pool, e event) {
	machines := c.loaded(p)
	for i := range min(2+e.Target%2, len(machines)) {
		m := machines[lo.Ternary(e.Target < 4, len(machines)-1-i, i)]
		c.applyTo(m, event{Kind: ailments[(e.Choice+i*(e.Choice/4))%len(ailments)]})
		c.run([]time.Duration{0, bootTime, toleration}[e.Target%3], true)
	}
}

// interruptDrain changes something while a sick machine is being drained.
func (c *cluster) interruptDrain(m *host, e event) {
	ailment := event{Kind: ailments[1+e.Target%3]}
	c.applyTo(m, ailment)
	c.run(toleration+3*bootTime, true)
	if m.gone {
		return
	}
	change := []string{"recover", "recover", "veto", "pause", "die", "stop"}[e.Choice%6]
	c.applyTo(m, event{Kind: change})
	c.misplacing = c.misplacing || change == "die" && e.Target%2 == 0
	if e.Choice >= 6 {
		c.run(drainBound, true)
		c.applyTo(m, event{Kind: "recover"})
		c.applyTo(m, ailment)
	}
	c.run(drainBound, true)
}

// stockDeletes is expiry, which takes every machine at once, or a drift that has its replacement first.
func (c *cluster) stockDeletes(p *pool, e event) {
	machines := c.loaded(p)
	if e.Choice%3 > 0 && len(machines) > 0 {
		m := machines[e.Target%len(machines)]
		if m.repairing || c.launch(c.newName, p, nil, "") != nil {
			return
		}
		m.marked, m.drifting = true, true
		c.run(bootTime, true)
		machines = lo.Ternary(m.drifting && !m.gone, []*host{m}, nil)
	}
	for _, m := range machines {
		c.deleteClaim(m)
	}
	if e.Choice >= 4 && len(machines) > 0 {
		c.applyTo(machines[0], event{Kind: ailments[e.Choice%3]})
	}
}

func (c *cluster) setPause(p *pool, paused bool) {
	pause := lo.Ternary(paused, &nodepool.Pause{NodePool: p.Name, Reason: "model", Since: c.now}, nil)
	c.editPool(p, func(p *nodepool.Pool) { p.Pause = pause })
}

// ruledOut reports whether a person or the cloud has said to leave the machine alone.
func (c *cluster) ruledOut(m *host) bool {
	return m.vetoed() || m.pool.Pause != nil || m.Zone() == c.shiftedZone
}
