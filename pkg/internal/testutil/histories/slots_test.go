package histories_test

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
)

// This file checks the budget. A dead node is unavailable already, so only other dead nodes keep it from its slot.

// slots is what one pool has in flight, as a plan's steps add to it.
type slots struct{ all, fences int }

func (c *cluster) slotsOf(p *pool) *slots {
	return &slots{
		all:    c.count(p, (*host).holdsSlot),
		fences: c.count(p, func(m *host) bool { return m.holdsSlot() && m.repairing && !m.leaving() && m.surelyDead(c.now) }),
	}
}

// checkSlot judges a step that adds a disruption.
func (c *cluster) checkSlot(used *slots, action decide.Action, m *host) {
	dead := action == decide.Fence || m.surelyDead(c.now)
	allowed := c.allowance(m.pool)
	free := used.all < allowed+c.lendersTo(m) && !dead || used.fences < allowed && m.silent()
	if !free {
		c.violate(withinBudget, fmt.Sprintf("%s starts with %+v in flight, and %s allows %d", m.Claim.Name, *used, m.pool.Name, allowed))
	}
	used.all++
	if dead {
		used.fences++
	}
}

// lendersTo counts the drains that lend the machine their slots: those that may wait for its pod, or have no end.
func (c *cluster) lendersTo(m *host) int {
	awaited := m.pool.Spares != noPDB && !isReady(m.pod) && (m.pod != nil || m.disk != nil)
	return c.count(m.pool, func(o *host) bool {
		overdue := (o.condemned && !m.pool.Never || o.silent() || o.confirmedDead() || m.pod == nil) && c.now.Sub(o.leftAt) >= drainBound
		return o.leaving() && (awaited && o.pod != nil || overdue)
	})
}

// checkBudgetHold looks for the other dead nodes that alone may keep a dead one from its slot.
func (c *cluster) checkBudgetHold(step *decide.Step, m *host, decided decide.Plan) {
	if step.Obstacle != decide.NoBudget || !m.surelyDead(c.now) {
		return
	}
	ahead := c.count(m.pool, func(o *host) bool {
		other := stepOf(decided, o)
		starts := other != nil && other.TakesSlot
		return o.silent() && (starts || o.repairing && o.holdsSlot())
	})
	if ahead < c.allowance(m.pool) {
		c.violate(deadGoFirst, m.Claim.Name+" waits for a slot that no dead node has")
	}
}

func (m *host) holdsSlot() bool {
	disrupted := m.rebooting || m.drifting || m.leaving()
	return !m.terminating && !m.parked && !m.stalled && (m.repairing || disrupted && !m.initializedAt.IsZero() && !m.unreturned)
}

func (c *cluster) allowance(p *pool) int {
	number, percent := strings.CutSuffix(p.Spec.Disruption.Budgets[0].Nodes, "%")
	n, _ := strconv.Atoi(number)
	if !percent {
		return n
	}
	total := c.count(p, func(m *host) bool { return !m.initializedAt.IsZero() && !m.unreturned && !m.terminating && !m.parked })
	return (n*max(total, 1) + 99) / 100
}
