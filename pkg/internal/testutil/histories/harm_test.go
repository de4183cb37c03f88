package histories_test

import (
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// This file checks what repair does to a workload, at the moment that a pod is hit.

// checkForcedDeletion judges repair's deletion of a pod that may still run.
func (c *cluster) checkForcedDeletion(m *host, grace time.Duration) {
	if m.doomed || !m.endsAt.IsZero() {
		return // it was judged with its machine
	}
	if m.pod.DeletionTimestamp != nil {
		c.checkForce(m, m.leftAt, "its pod's grace period is cut")
		if c.now.Before(lo.Latest(m.leftAt.Add(drainBound), m.podDeletedAt).Add(drainBound)) {
			c.violate(protectionLasts, m.Claim.Name+" has its pod's grace period cut early")
		}
		return
	}
	c.checkForce(m, m.leftAt, "its pod is deleted")
	c.checkTaking(m)
	if grace < min(m.pool.grace(), drainBound) {
		c.violate(protectionLasts, fmt.Sprintf("the pod of %s gets only %s to stop", m.Claim.Name, grace))
	}
}

// checkForce judges the end of a drain that began then.
func (c *cluster) checkForce(m *host, began time.Time, how string) {
	if c.ruledOut(m) || !m.pool.Enabled() {
		c.violate(handsOff, m.Claim.Name+" is ruled out, and "+how)
	}
	c.checkDisk(m, how)
	dueAt, faulty := m.forcibleFrom()
	if !faulty {
		c.violate(forceNeedsFault, m.Claim.Name+" has no fault that allows force, and "+how)
	}
	if m.pool.Never || c.now.Before(lo.Latest(began, dueAt).Add(drainBound)) {
		c.violate(protectionLasts, fmt.Sprintf("%s has drained since %s, and %s", m.Claim.Name, began.Format(time.TimeOnly), how))
	}
}

// forcibleFrom returns the earliest that one of the machine's present faults can have been due.
func (m *host) forcibleFrom() (time.Time, bool) {
	if m.requested() || m.unreturned || m.initializedAt.IsZero() {
		return time.Time{}, true
	}
	var due []time.Time
	for _, condition := range m.conditions() {
		if !isBad(&condition) || condition.Type == broken && m.pool.Cordon {
			continue
		}
		prompt := condition.Type == v1alpha1.NodeInstanceHealthy || condition.Type == hung && m.rebootFailed
		if prompt || m.clock != honest {
			return time.Time{}, true
		}
		due = append(due, m.badSince[condition.Type].Add(toleration))
	}
	return lo.Earliest(due...), len(due) > 0
}

// firstAskedToEnd notes that the cloud is asked to end the machine, and reports whether that is news.
func (m *host) firstAskedToEnd() bool {
	first := !m.doomed && m.endsAt.IsZero()
	m.doomed = true
	return first
}

// checkFence judges the first time that repair asks the cloud to end the machine.
func (c *cluster) checkFence(m *host) {
	if !m.firstAskedToEnd() {
		return
	}
	if !m.condemned && m.misplaced {
		return // stock deleted it, and would end it on the cloud's word too
	}
	c.checkDisk(m, "is fenced")
	if m.pod == nil {
		return
	}
	if !m.silent() {
		c.violate(forceNeedsFault, m.Claim.Name+" is fenced under a live kubelet")
	}
	if c.ruledOut(m) || !m.pool.Enabled() {
		c.violate(handsOff, m.Claim.Name+" is fenced")
	}
	c.checkTaking(m)
}

// checkTermination judges stock's ending of a machine, if repair deleted it and still answers for it.
func (c *cluster) checkTermination(m *host) {
	first := m.firstAskedToEnd()
	if !first || !m.condemned || !m.pool.Enabled() {
		return
	}
	c.checkDisk(m, "is terminated")
	if m.pod == nil {
		return
	}
	if !m.silent() && m.pod.DeletionTimestamp.After(c.now) {
		c.violate(protectionLasts, m.Claim.Name+" is terminated within its pod's grace period")
	}
	c.checkTaking(m)
}

// checkReboot judges a reboot as it is issued.
func (c *cluster) checkReboot(m *host) {
	c.checkRate(m, m.askedAt)
	if c.lagging() {
		return // stock issues it, and does not ask the gate
	}
	if c.ruledOut(m) || !m.pool.Enabled() {
		c.violate(handsOff, m.Claim.Name+" is rebooted")
	}
	if m.pod != nil {
		c.checkForce(m, m.askedAt, "its pod is rebooted")
		c.checkTaking(m)
	}
}

// checkTaking judges the loss of a pod that no eviction has agreed to.
func (c *cluster) checkTaking(m *host) {
	p := m.pool
	if p.Spares == noPDB || !m.fills() {
		return
	}
	defer c.noteTaken(m)
	if m.confirmedDead() || c.spared(m) {
		return
	}
	if isReady(m.pod) && c.readyBeside(m) < p.pods-1 {
		c.violate(noSecondOutage, fmt.Sprintf("the Ready pod of %s is taken while only %d others are Ready", m.Claim.Name, c.readyBeside(m)))
	}
	for ordinal := range p.pods {
		if p.taken[ordinal] != "" && ordinal != ordinalOf(m.pod) && c.canReturnWithout(m, ordinal) {
			c.violate(noSecondOutage, fmt.Sprintf("the pod of %s is taken before replica %d is back", m.Claim.Name, ordinal))
		}
	}
}

func (c *cluster) noteTaken(m *host) {
	if m.pool.Spares != noPDB && m.pool.Enabled() {
		m.pool.taken[ordinalOf(m.pod)] = m.pod.UID
	}
}

// canReturnWithout reports whether a replica that repair took is still away, and can come back before this machine's does.
func (c *cluster) canReturnWithout(m *host, ordinal int) bool {
	p := m.pool
	pod, at := c.replica(p, ordinal)
	switch {
	case pod == nil:
		return p.Owner != orderedReady || ordinalOf(m.pod) > ordinal
	case at == nil:
		return true
	case at.leaving() || at.rebooting:
		// Of two pods that are deleted and do not stop, one has to go first.
		return m.pod.DeletionTimestamp == nil || pod.DeletionTimestamp == nil || pod.DeletionTimestamp.After(c.now)
	case at.faulty() || flaps(at.own, c.now):
		if p.Owner == orderedReady && ordinalOf(m.pod) < ordinal {
			return false
		}
		// One of two successors whose own machines have failed has to go first too.
		return m.pod.CreationTimestamp.Time.Before(testutil.Now) && m.rebootedAt.IsZero()
	}
	lostQuorum := at.runs(c.now) && c.now.Sub(at.podStartsAt) >= probation && c.count(p, func(o *host) bool { return isReady(o.pod) }) == 0
	return !lostQuorum
}

// checkCordon looks at a machine once the controllers have nothing left to do.
func (c *cluster) checkCordon(m *host) {
	if !m.cordoned() || m.leaving() || c.lagging() || c.lagUntil.After(c.now) {
		return
	}
	well := !m.faulty() && !m.requested() && !flaps(m.changes, c.now)
	if well || m.vetoed() || m.pool.Pause != nil || !m.pool.Enabled() {
		c.violate(cordonsLifted, m.Claim.Name)
	}
}

func (m *host) cordoned() bool {
	return m.Node != nil && lo.SomeBy(m.Node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == v1alpha1.CordonedTaintKey })
}

// onlyCordoned reports whether the machine runs something, and has no fault but one that its pool only cordons for.
func (m *host) onlyCordoned(now time.Time) bool {
	_, other := m.forcibleFrom()
	return m.pool.Cordon && m.pod != nil && m.faulty() && !other && !flaps(m.changes, now)
}
