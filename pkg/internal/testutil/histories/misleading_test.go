package histories_test

import (
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file has the events whose evidence misleads: it is shared, slow, misdated, or comes back with each new machine.

const (
	skew = 8 * time.Hour
	// slowReturn is the longest that a node takes to come back from a blip.
	slowReturn = 90 * time.Second
)

// nodeClock is how a node dates its conditions.
type nodeClock int

const (
	honest nodeClock = iota
	behind
	ahead
	undated
	restamping
)

func (m *host) stamp(status corev1.ConditionStatus, now time.Time) time.Time {
	if status == corev1.ConditionUnknown { // Kubernetes writes that, and not the node
		return now
	}
	return []time.Time{honest: now, behind: now.Add(-skew), ahead: now.Add(skew), undated: {}, restamping: now}[m.clock]
}

func (c *cluster) restamp(m *host) {
	if m.clock != restamping || m.status(broken) == "" {
		return
	}
	m.untracked = m.untracked || !m.pool.watched(c.now)
	c.editNode(m, func(node *corev1.Node) {
		i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == broken })
		node.Status.Conditions[i].LastTransitionTime = metav1.NewTime(c.now)
	})
}

func (c *cluster) settleFate(m *host) {
	if !m.killedAt.IsZero() && !m.killedAt.After(c.now) {
		m.killedAt, m.dead = time.Time{}, m.dead || m.pool.killsAfter > 0 && kills(m.pod)
	}
	if !m.agesAt.IsZero() && !m.agesAt.After(c.now) {
		m.agesAt = time.Time{}
		if m.image == pestered {
			c.request(m)
		} else {
			m.broken = true
		}
	}
}

// well returns the machines that serve, and have nothing wrong with them.
func (c *cluster) well() []*host {
	return lo.Filter(c.machines, func(m *host, _ int) bool {
		return m.serving() && !m.faulty() && !m.down() && !m.unheard && !m.requested()
	})
}

// blips cuts the cluster off briefly, again and again. One node may be slow to come back each time.
func (c *cluster) blips(e event) {
	slow := lo.Slice(c.well(), 0, e.Choice/6)
	for range 3 + 3*len(slow) {
		c.partitioned = true
		c.run(12*time.Second, true)
		c.partitioned = false
		c.keepSilent(slow, slowReturn-12*time.Second)
		c.run(time.Minute, true)
	}
}

func (c *cluster) keepSilent(machines []*host, d time.Duration) {
	for _, m := range machines {
		m.dead = true
	}
	c.run(d, true)
	for _, m := range machines {
		m.dead = false
	}
}

// unseenPartition has the controller down through a partition, and back before the last node is.
func (c *cluster) unseenPartition(e event) {
	c.restart()
	c.partitioned = true
	last := lo.Subset(c.well(), -1, 1)
	c.run(2*toleration, false)
	c.partitioned = false
	for _, m := range last {
		m.dead = true
	}
	c.run(time.Duration(e.Choice)*time.Second, false)
	back := lo.CountBy(c.well(), func(m *host) bool {
		return m.clock == honest && c.now.Sub(m.initializedAt) > 2*toleration && m.rebootedAt.IsZero()
	})
	for _, m := range last {
		if back > 1 && 2*back > len(c.machines) {
			m.sparedUntil = c.now.Add(3 * time.Minute)
		}
	}
	c.keepSilent(last, 3*time.Minute)
}

// oneByOne goes through the pool too slowly for a storm. It cuts nodes off while no new one joins, or is a detector that
// lies about old nodes alone.
func (c *cluster) oneByOne(p *pool, e event) {
	cuts := e.Choice%2 == 0
	if cuts {
		p.image = neverJoins
		p.excuse()
	}
	for _, m := range c.well() {
		if m.pool == p {
			m.dead, m.broken = cuts, !cuts
			c.run(toleration+3*bootTime, true)
		}
	}
}

// curse makes each of the pool's new machines need repair in its turn, for its image or for a pod that it gets.
func (c *cluster) curse(p *pool, e event) {
	if p.pods++; e.Choice%2 == 0 {
		p.killsAfter = []time.Duration{time.Minute, probation + time.Minute}[e.Choice/6]
	} else {
		p.image = shortLived + image(e.Choice/4)
		p.excuse()
	}
	c.run(45*time.Minute, true)
}

// spill sends the pool's replacements to a pool that does not repair, and whose image may be bad.
func (c *cluster) spill(p *pool, e event) {
	other := c.pools[(e.Target+1)%len(c.pools)]
	sick, found := lo.Find(c.well(), func(m *host) bool { return m.pool == p })
	if other == p || !found {
		return
	}
	c.setMode(other, e.Choice%2*2)
	p.excuse()
	other.image, sick.broken, c.spillFrom, c.spillTo = image(e.Choice/3), true, p, other
	c.run(time.Hour, true)
	c.spillFrom, c.spillTo = nil, nil
}
