package histories_test

import (
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// This file is what the checks know. It watches the model and calls nothing that is under test.

type machineRecord struct {
	// changes holds every change of each condition, and own those that most nodes did not share.
	changes, own map[corev1.NodeConditionType][]time.Time
	// untracked is set while the tracker has yet to look, and seenAt is when it last had to go by its own clock.
	untracked bool
	seenAt    time.Time
	// badSince dates each condition that is bad.
	badSince map[corev1.NodeConditionType]time.Time
	// leftAt is when it was deleted or preserved, and condemned is set if repair did that.
	leftAt    time.Time
	condemned bool
	// doomed is set once the cloud has been asked to end it.
	doomed bool
	// countedAt is when the rate limit last counted it.
	countedAt time.Time
	// sparedUntil is set on the last to come back from a partition.
	sparedUntil time.Time
	// suspectSince is the first fault since the tracker last saw the node well.
	suspectSince time.Time
}

type poolRecord struct {
	// stormy is set if the pool was above the threshold at the last plan, and stormSeenAt once that plan was stored.
	stormy      bool
	stormSeenAt time.Time
	// failures are the launches given up since spellFrom, during which nothing has been done about a bad image.
	failures  []failure
	spellFrom time.Time
	// excused is set from a change to the pool until the controller has stored it.
	excused bool
	// losses are the machines that repair has ended since the pool last had cause to forget them.
	losses []loss
	// counted dates what the rate limit has counted since then.
	counted []time.Time
	// taken holds the pods that repair has taken, by ordinal, until those replicas are Ready again.
	taken map[int]types.UID
	// size is the most machines that it has had in good order, not counting both a machine and its replacement.
	size int
	// lastBirth is the latest launch that has initialized.
	watchedSince, lastBirth time.Time
}

type change struct {
	m    *host
	kind corev1.NodeConditionType
}

type failure struct {
	// zone is a pool's name, for a replacement that was launched there.
	zone        string
	born, dueAt time.Time
}

func isBad(c *corev1.NodeCondition) bool {
	goodIfTrue := c.Type == corev1.NodeReady || c.Type == v1alpha1.NodeInstanceHealthy
	return goodIfTrue != (c.Status == corev1.ConditionTrue)
}

func (m *host) faulty() bool {
	for i := range m.conditions() {
		if isBad(&m.Node.Status.Conditions[i]) {
			return true
		}
	}
	return false
}

func (c *cluster) noteChange(m *host, kind corev1.NodeConditionType) {
	if m.changes == nil {
		m.changes, m.own = map[corev1.NodeConditionType][]time.Time{}, map[corev1.NodeConditionType][]time.Time{}
		m.badSince = map[corev1.NodeConditionType]time.Time{}
	}
	if !isBad(&corev1.NodeCondition{Type: kind, Status: m.status(kind)}) {
		delete(m.badSince, kind)
	} else if m.badSince[kind].IsZero() {
		m.badSince[kind] = c.now
	}
	m.changes[kind], m.untracked = append(m.changes[kind], c.now), true
	c.posted = append(c.posted, change{m, kind})
	if m.suspectSince.IsZero() && m.faulty() {
		m.suspectSince = c.now
	}
}

// noteShared sets apart the changes that the controller saw most of the cluster go through, and slow returns from them.
func (c *cluster) noteShared(controlled bool) {
	inService := func(m *host) bool { return !m.initializedAt.IsZero() && !m.leaving() }
	for _, ch := range c.posted {
		together := lo.CountBy(c.posted, func(o change) bool { return o.kind == ch.kind && o.m.serving() && o.m.pool.OptedIn() })
		shared := together > 1 && 2*together > lo.CountBy(c.machines, inService)
		before := lo.NthOrEmpty(ch.m.changes[ch.kind], -2)
		returns := !ch.m.faulty() && c.now.Sub(before) <= slowReturn && !slices.Contains(ch.m.own[ch.kind], before)
		if seen := controlled && !c.lagging() && !c.lagUntil.After(c.now); !seen || !shared && !returns {
			ch.m.own[ch.kind] = append(ch.m.own[ch.kind], c.now)
		}
	}
	c.posted = nil
}

func (m *host) noteTracked(now time.Time) {
	if !m.pool.OptedIn() || !m.serving() || m.staleNode != nil {
		return
	}
	if m.backdated(now) {
		m.suspectSince = now.Add(-skew)
	}
	if m.untracked && (m.clock != honest || m.pool.watched(now)) {
		m.seenAt = now
	}
	if m.untracked = false; !m.faulty() {
		m.suspectSince = time.Time{}
	}
}

// watched reports whether the controller has been there for long enough to have seen a change as it came.
func (p *pool) watched(now time.Time) bool { return now.Sub(p.watchedSince) > catchUpTime }

// backdated reports whether the controller has no way to tell that the node's timestamp is too early.
func (m *host) backdated(now time.Time) bool {
	return m.clock == behind && m.untracked && !m.pool.watched(now)
}

func (c *cluster) noteStored(p *pool) {
	if p.stormy {
		p.stormSeenAt = c.now
	}
	if p.excused {
		p.excused, p.spellFrom = false, c.now
	}
}

func (c *cluster) noteEnded(m *host) {
	p := m.pool
	m.condemned = true
	// A node that launched just before the spell may be a healthy sibling.
	inSpell := !p.excused && !slices.Contains([]image{goodImage, shortLived, pestered}, p.image) && m.born.After(p.spellFrom.Add(time.Minute))
	timedOut := !m.requested() && !m.startupDeadline().After(c.now)
	switch {
	case m.preserved:
	case !m.initializedAt.IsZero():
		c.noteLoss(m)
	case p == c.spillTo && timedOut && c.guest(m) && m.born.After(c.spillFrom.spellFrom):
		c.spillFrom.failures = append(c.spillFrom.failures, failure{p.Name, m.born, m.startupDeadline()})
	case inSpell && timedOut && p.Enabled():
		p.failures = append(p.failures, failure{m.Zone(), m.born, m.startupDeadline()})
	case inSpell && m.image == unwanted && m.requested() && m.Node != nil && m.startupDeadline().After(c.now):
		p.failures = append(p.failures, failure{m.Zone(), m.born, m.Node.CreationTimestamp.Time})
	}
}

func (p *pool) excuse() {
	p.excused, p.failures = true, nil
}

func (m *host) vetoed() bool {
	return m.Claim.Annotations[v1.DoNotRepairAnnotationKey] == "true" || m.Node != nil && m.Node.Annotations[v1.DoNotRepairAnnotationKey] == "true"
}

func (m *host) spare() bool { return m.replaces != "" && m.pod == nil && m.disk == nil }

// guest reports whether repair launched the machine in a pool that does not repair, and may clear it away.
func (c *cluster) guest(m *host) bool {
	old := c.find(m.replaces)
	return m.spare() && old != nil && old.pool.Enabled() && (!m.pool.OptedIn() || m.pool.Config.Mode == v1alpha1.ModeDryRun)
}

func (m *host) requested() bool { return m.Claim.Annotations[v1alpha1.RequestedAnnotationKey] != "" }

func (m *host) startupDeadline() time.Time {
	if m.Node == nil {
		return m.born.Add(registrationTimeout)
	}
	return m.Node.CreationTimestamp.Add(initializationTimeout)
}

// surelyDue and possiblyDue bracket the truth, which depends on what the controller was there to see.
func (m *host) surelyDue(now time.Time) bool {
	switch {
	case m.rebooting || m.leaving():
		return false
	case m.requested():
		return true
	case m.initializedAt.IsZero():
		return !m.startupDeadline().After(now)
	}
	return !m.untracked && slices.ContainsFunc(m.conditions(), func(c corev1.NodeCondition) bool {
		return isBad(&c) && now.Sub(lo.Latest(lo.LastOrEmpty(m.changes[c.Type]), m.seenAt, m.initializedAt, m.rebootedAt)) >= toleration
	})
}

func (m *host) silent() bool { return m.status(corev1.NodeReady) == corev1.ConditionUnknown }

// surelyDead reports whether the machine is due for its silence.
func (m *host) surelyDead(now time.Time) bool {
	if !m.serving() || !m.silent() || m.untracked {
		return false
	}
	return m.requested() || now.Sub(lo.Latest(lo.LastOrEmpty(m.changes[corev1.NodeReady]), m.seenAt, m.rebootedAt)) >= toleration
}

func (m *host) possiblyDue(now time.Time) bool {
	return m.surelyDue(now) || m.serving() && m.faulty() && (now.Sub(m.suspectSince) >= m.leastToleration() || m.backdated(now)) || flaps(m.own, now)
}

// leastToleration is the shortest that applies to any of the machine's faults.
func (m *host) leastToleration() time.Duration {
	switch {
	case m.confirmedDead(), m.unreturned, m.rebootFailed && m.hung:
		return 0
	case m.reported != "":
		return checkToleration
	}
	return toleration
}

func flaps(all map[corev1.NodeConditionType][]time.Time, now time.Time) bool {
	for _, changes := range all {
		if n := len(changes); n >= flappingTransitions && now.Sub(changes[n-flappingTransitions]) <= flappingWindow {
			return true
		}
	}
	return false
}

// aboveThreshold reports whether an unhealthy node of the pool is among too many in its pool, its zone or the cluster.
func (c *cluster) aboveThreshold(p *pool) bool {
	// Outside the pool, a failure counts if it is recent, or came with the pool's own.
	closeInTime := func(m, own *host) bool {
		if m.pool == p {
			return true
		}
		together := maps.Equal(m.badSince, own.badSince) && m.suspectSince.Equal(own.suspectSince) && m.seenAt.Equal(own.seenAt) && own.clock == honest
		return m.clock == honest && (together || c.now.Sub(m.suspectSince) < 15*time.Minute)
	}
	exceeds := func(own *host, in func(*host) bool) bool {
		total, unhealthy := 0, 0
		for _, m := range c.machines {
			if m.serving() && in(m) {
				total++
				failing := m.pool.OptedIn() && m.faulty() || m.status(corev1.NodeReady) != corev1.ConditionTrue
				if failing && closeInTime(m, own) {
					unhealthy++
				}
			}
		}
		return unhealthy > 1 && unhealthy > (total+4)/5
	}
	return slices.ContainsFunc(c.machines, func(m *host) bool {
		return m.pool == p && m.serving() && m.faulty() && (exceeds(m, func(*host) bool { return true }) ||
			exceeds(m, func(o *host) bool { return o.pool == p }) || exceeds(m, func(o *host) bool { return o.Zone() == m.Zone() }))
	})
}

// proofFor reports whether a node launched for the machine has shown what the storm asks for.
func (c *cluster) proofFor(m *host) bool {
	return c.count(m.pool, func(r *host) bool {
		if r.replaces != m.Claim.Name || !r.serving() || r.faulty() {
			return false
		}
		return m.status(corev1.NodeReady) == corev1.ConditionUnknown || c.now.Sub(r.initializedAt) >= probation
	}) > 0
}
