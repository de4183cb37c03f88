package histories_test

import (
	"slices"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// This file says when a controller runs: when its watch or its requeue would have it. To save time, a poll is skipped
// while nothing has changed since the last. That can only make a controller late, which a real one may be too.

// task is one key in a work queue.
type task struct {
	// It runs from earliest if the world has changed since the version that it has seen, and at latest in any case.
	earliest, latest time.Time
	seen             int
}

type machineTasks struct{ tracking, preserving, endingNode, endingClaim task }

func (t *task) wake(at time.Time) {
	if t.earliest.IsZero() || at.Before(t.earliest) {
		t.earliest = at
	}
	if t.latest.IsZero() || at.Before(t.latest) {
		t.latest = at
	}
}

// poll takes a zero latest for never.
func (t *task) poll(now time.Time, period time.Duration, latest time.Time) {
	if t.earliest.IsZero() {
		t.earliest, t.latest = after(now, period), latest
	}
}

func (t *task) next(version int) time.Time {
	return lo.Ternary(version == t.seen, t.latest, t.earliest)
}

func (t *task) take(now time.Time, version int) bool {
	if at := t.next(version); at.IsZero() || at.After(now) {
		return false
	}
	*t = task{seen: version}
	return true
}

// after keeps the clock on whole seconds, as the API's timestamps are.
func after(now time.Time, d time.Duration) time.Time {
	return now.Add((d + time.Second - 1).Truncate(time.Second))
}

func (c *cluster) nextWake() time.Time {
	next := times.Soonest(c.now, c.planning.next(c.version), c.lagUntil)
	for _, m := range c.machines {
		next = times.Soonest(c.now, next, m.tracking.next(m.version), m.preserving.next(m.version), m.endingNode.next(m.version), m.endingClaim.next(m.version))
	}
	return next
}

// requeuePlanner never polls an unchanged cluster unless the planner is retrying, so a missing RecheckAt shows.
func (c *cluster) requeuePlanner(wait time.Duration) {
	const pollPeriod, longestSkip = 5 * time.Second, 5 * time.Minute
	if wait == 0 {
		return
	}
	latest := c.plan.RecheckAt
	repeats := slices.ContainsFunc(c.plan.Steps, func(s decide.Step) bool { return s.Drain || s.Setback != nil })
	switch {
	case repeats && !latest.IsZero() && latest.Sub(c.now) <= machine.SetbackDelay:
		latest = c.now.Add(longestSkip)
	case wait != pollPeriod:
		latest = after(c.now, wait)
	}
	c.planning.poll(c.now, wait, latest)
}

type plannerQueue struct {
	kube.Queue
	c *cluster
}

func (q plannerQueue) Add(reconcile.Request) { q.c.planning.wake(q.c.now) }

func (c *cluster) claimChanged(m *host) {
	if m.gone && c.planner != nil {
		c.planner.Changed(false) // all that the health controller does about a NodeClaim that has gone
	}
	m.tracking.wake(c.now)
	if m.Claim.Labels[v1alpha1.PreservedKey] != "" {
		m.preserving.wake(c.now)
	}
	if !m.Claim.DeletionTimestamp.IsZero() {
		m.endingClaim.wake(c.now)
	}
}

func (c *cluster) nodeChanged(m *host) {
	m.tracking.wake(c.now)
	if m.Node != nil && !m.Node.DeletionTimestamp.IsZero() {
		m.endingNode.wake(c.now)
	}
}

func (c *cluster) poolChanged(p *pool) {
	c.version++
	c.planning.wake(c.now)
	for _, m := range c.machines {
		if m.pool == p {
			m.tracking.wake(c.now)
		}
	}
}
