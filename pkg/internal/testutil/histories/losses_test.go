package histories_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// This file checks the bounds on what a wrong diagnosis can cost. It counts only what is beyond doubt.

// loss is a machine that repair took out of service.
type loss struct {
	// faultAt is no later than its fault began.
	at, faultAt time.Time
	// wanted is set if it ran a pod that has to run somewhere.
	wanted     bool
	link       int
	successors []string
}

func (c *cluster) noteLoss(m *host) {
	if m.spare() || m.ended { // a machine whose instance is gone is no loss
		return
	}
	p := m.pool
	this := loss{
		at: c.now, faultAt: lo.Earliest(lo.CoalesceOrEmpty(m.suspectSince, c.now), c.now.Add(-flappingWindow)), link: 1,
		wanted:     m.pod != nil && c.pending(p) >= 0,
		successors: machine.RepairOf.Value(m.Claim).Replacements,
	}
	for _, l := range p.losses {
		if slices.Contains(l.successors, m.Claim.Name) && c.now.Sub(l.at) < backoffMax {
			this.link = l.link + 1
		}
	}
	p.losses = append(p.losses, this)
	c.checkCredit(m)
	countedForReboot := c.now.Sub(m.countedAt) < rateWindow
	if !countedForReboot && !m.confirmedDead() {
		c.checkRate(m, c.now)
	}
	c.checkChain(m, this.link)
	if c.now.Before(m.sparedUntil) {
		c.violate(sharedExcused, m.Claim.Name+" is ended for being the last to come back")
	}
}

func (c *cluster) checkCredit(m *host) {
	p := m.pool
	debt := lo.CountBy(lo.DropRight(p.losses, 1), func(l loss) bool {
		return l.wanted && c.now.Sub(l.at) < backoffMax && p.lastBirth.Before(l.faultAt)
	})
	if total := debt + c.count(p, (*host).serving); m.faulty() && !m.confirmedDead() && debt > 0 && debt+1 > (total+4)/5 && !c.proofFor(m) {
		c.violate(onCredit, fmt.Sprintf("%s is ended after %d others of %d", m.Claim.Name, debt, total))
	}
}

func (c *cluster) noteSize(p *pool) {
	p.size = max(p.size, c.count(p, func(m *host) bool {
		old := c.find(m.replaces)
		return !m.leaving() && !m.faulty() && (old == nil || old.leaving() || !old.repairing)
	}))
}

// checkRate counts a machine that is ended or rebooted at that time, without a confirmed death.
func (c *cluster) checkRate(m *host, at time.Time) {
	p := m.pool
	p.counted, m.countedAt = append(p.counted, at), at
	n := lo.CountBy(p.counted, func(t time.Time) bool { return c.now.Sub(t) < rateWindow })
	if n > max(3, (p.size+1)/2) {
		c.violate(withinRate, fmt.Sprintf("%s has lost %d machines of %d", p.Name, n, p.size))
	}
}

func (c *cluster) checkChain(m *host, link int) {
	dueAt := m.suspectSince.Add(m.leastToleration())
	if m.requested() || lo.SomeBy(lo.Values(m.changes), func(changes []time.Time) bool { return len(changes) >= flappingTransitions }) {
		dueAt = m.initializedAt
	}
	if link >= 3 && !m.confirmedDead() && c.now.Sub(dueAt) < wait(link-1) {
		c.violate(chainsSlow, fmt.Sprintf("%s is link %d, and was due for %s", m.Claim.Name, link, c.now.Sub(dueAt)))
	}
}

// checkHold looks for what justifies a hold in a storm.
func (c *cluster) checkHold(step *decide.Step, m *host, decided decide.Plan) {
	if step.Obstacle != decide.InStorm || step.DryRun {
		return
	}
	if step.At.After(c.now.Add(probation)) {
		c.violate(neverHeldUp, m.Claim.Name+" is held until "+step.At.String())
	}
	hasTurn := func(o *host) bool {
		since := lo.CoalesceOrEmpty(machine.RepairOf.Value(o.Claim).StartedAt.Time, o.born)
		return (o.repairing || o.replaces != "" && o.initializedAt.IsZero()) && (o.pool == m.pool || o.pool.Enabled() && c.now.Sub(since) < probation)
	}
	starts := slices.ContainsFunc(decided.Steps, func(s decide.Step) bool { return s.Action == decide.Replace && !s.DryRun })
	if step.Storm == decide.TakingTurns && !starts && !slices.ContainsFunc(c.machines, hasTurn) {
		c.violate(neverHeldUp, m.Claim.Name+" waits for a turn that nobody has")
	}
}
