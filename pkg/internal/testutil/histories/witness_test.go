package histories_test

import (
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// This file is what the checks know. It watches the model and calls nothing that is under test.

type machineRecord struct {
	// changes holds every change of each condition.
	changes map[corev1.NodeConditionType][]time.Time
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
}

type failure struct {
	zone        string
	born, dueAt time.Time
}

func isBad(c *corev1.NodeCondition) bool {
	return (c.Type == corev1.NodeReady) != (c.Status == corev1.ConditionTrue)
}

func (m *host) faulty() bool {
	for i := range m.conditions() {
		if isBad(&m.Node.Status.Conditions[i]) {
			return true
		}
	}
	return false
}

func (m *host) noteChange(kind corev1.NodeConditionType, now time.Time) {
	if m.changes == nil {
		m.changes = map[corev1.NodeConditionType][]time.Time{}
	}
	m.changes[kind] = append(m.changes[kind], now)
	if m.suspectSince.IsZero() && m.faulty() {
		m.suspectSince = now
	}
}

func (m *host) noteTracked() {
	if m.pool.OptedIn() && m.serving() && m.staleNode == nil && !m.faulty() {
		m.suspectSince = time.Time{}
	}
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
	// A node that launched just before the spell may be a healthy sibling.
	inSpell := !p.excused && p.image != goodImage && m.born.After(p.spellFrom.Add(time.Minute))
	if inSpell && m.initializedAt.IsZero() && !m.requested() && !m.preserved && !m.startupDeadline().After(c.now) {
		p.failures = append(p.failures, failure{m.Zone(), m.born, m.startupDeadline()})
	}
}

func (p *pool) excuse() {
	p.excused, p.failures = true, nil
}

func (m *host) vetoed() bool {
	return m.Claim.Annotations[v1.DoNotRepairAnnotationKey] == "true" || m.Node != nil && m.Node.Annotations[v1.DoNotRepairAnnotationKey] == "true"
}

func (m *host) spare() bool { return m.replaces != "" && m.pod == nil }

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
	return slices.ContainsFunc(m.conditions(), func(c corev1.NodeCondition) bool {
		return isBad(&c) && min(now.Sub(c.LastTransitionTime.Time), now.Sub(m.initializedAt), now.Sub(m.rebootedAt)) >= toleration
	})
}

func (m *host) possiblyDue(now time.Time) bool {
	if m.surelyDue(now) || m.serving() && m.faulty() && now.Sub(m.suspectSince) >= toleration {
		return true
	}
	for _, changes := range m.changes {
		if n := len(changes); n >= flappingTransitions && now.Sub(changes[n-flappingTransitions]) <= flappingWindow {
			return true
		}
	}
	return false
}

// aboveThreshold reports whether an unhealthy node of the pool is among too many in its pool, its zone or the cluster.
func (c *cluster) aboveThreshold(p *pool) bool {
	exceeds := func(in func(*host) bool) bool {
		total, unhealthy := 0, 0
		for _, m := range c.machines {
			if m.serving() && in(m) {
				total++
				if m.pool.OptedIn() && m.faulty() || m.status(corev1.NodeReady) != corev1.ConditionTrue {
					unhealthy++
				}
			}
		}
		return unhealthy > 1 && unhealthy > (total+4)/5
	}
	return slices.ContainsFunc(c.machines, func(m *host) bool {
		return m.pool == p && m.serving() && m.faulty() && (exceeds(func(*host) bool { return true }) ||
			exceeds(func(o *host) bool { return o.pool == p }) || exceeds(func(o *host) bool { return o.Zone() == m.Zone() }))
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

func (m *host) holdsSlot() bool {
	disrupted := m.rebooting || m.drifting || m.leaving()
	return !m.terminating && !m.parked && !m.stalled && (m.repairing || disrupted && !m.initializedAt.IsZero())
}

func (c *cluster) allowance(p *pool) int {
	number, percent := strings.CutSuffix(p.Spec.Disruption.Budgets[0].Nodes, "%")
	n, _ := strconv.Atoi(number)
	if !percent {
		return n
	}
	total := c.count(p, func(m *host) bool { return !m.initializedAt.IsZero() && !m.terminating && !m.parked })
	return (n*max(total, 1) + 99) / 100
}
