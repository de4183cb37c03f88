package histories_test

import (
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// This file is stock's reboot controller: it drains for a set time, and then reboots with whatever is left.

// rebootPatience is how long stock waits for a machine to come back.
const rebootPatience = 20 * time.Minute

// rebootOutcome is what a reboot will do to a machine.
type rebootOutcome int

const (
	cures rebootOutcome = iota
	changesNothing
	isRefused
	neverReturns
)

type reboot struct {
	outcome rebootOutcome
	// askedAt and issuedAt date the reboot that is under way.
	askedAt, issuedAt time.Time
	// unreturned is set from a reboot that the machine did not come back from, until it does.
	unreturned bool
	// rebootFailed is set if the last one did.
	rebootFailed bool
}

// drainsUntil is zero if the reboot's drain has no end.
func (m *host) drainsUntil() time.Time {
	bound, err := time.ParseDuration(m.Claim.Annotations[v1.RebootTerminationGracePeriodAnnotationKey])
	return lo.Ternary(err == nil, m.askedAt.Add(bound), time.Time{})
}

func (c *cluster) driveReboot(m *host) {
	switch {
	case !m.rebooting || m.Deleting():
	case m.issuedAt.IsZero():
		c.drainForReboot(m)
	case m.busyUntil.After(c.now):
	case !m.silent():
		c.endReboot(m, v1.RebootReasonSucceeded)
	case c.now.Sub(m.issuedAt) < rebootPatience:
		m.busyUntil = m.issuedAt.Add(rebootPatience)
	default:
		m.unreturned = true
		c.edit(m, func(m *machine.Machine) {
			testutil.SetClaimCondition(m.Claim, v1.ConditionTypeInitialized, metav1.ConditionUnknown, c.now)
			delete(m.Node.Labels, v1.NodeInitializedLabelKey)
		})
		c.endReboot(m, v1.RebootReasonFailed)
	}
}

func (c *cluster) drainForReboot(m *host) {
	c.evictForRepair(m)
	m.busyUntil = m.drainsUntil()
	overdue := !m.busyUntil.IsZero() && !m.busyUntil.After(c.now)
	if m.pod != nil && !overdue {
		return
	}
	c.checkReboot(m)
	if m.outcome == isRefused {
		c.endReboot(m, v1.RebootReasonFailed)
		return
	}
	m.issuedAt, m.busyUntil, m.podStartsAt = c.now, c.now.Add(bootTime), c.now.Add(bootTime+startTime)
	m.hung, m.dead = m.outcome != cures, m.dead || m.outcome == neverReturns
	c.setRebooting(m, metav1.ConditionTrue, v1.RebootReasonIssued, m.askedAt)
}

func (c *cluster) endReboot(m *host, reason string) {
	m.rebootedAt, m.rebootFailed = c.now, reason == v1.RebootReasonFailed
	c.setRebooting(m, metav1.ConditionFalse, reason, c.now)
}

func (c *cluster) setRebooting(m *host, value metav1.ConditionStatus, reason string, at time.Time) {
	claim := m.Claim.DeepCopy()
	claim.Status.Conditions = lo.Reject(claim.Status.Conditions, func(c status.Condition, _ int) bool { return c.Type == v1.ConditionTypeRebooting })
	claim.Status.Conditions = append(claim.Status.Conditions, status.Condition{
		Type: v1.ConditionTypeRebooting, Status: value, Reason: reason, LastTransitionTime: metav1.NewTime(at),
	})
	c.putClaim(m, claim)
}

// settleReturn initializes a machine again that has come back after its reboot was given up.
func (c *cluster) settleReturn(m *host) {
	if m.unreturned && !m.leaving() && m.status(corev1.NodeReady) == corev1.ConditionTrue {
		m.unreturned, m.rebootedAt = false, c.now
		c.edit(m, func(m *machine.Machine) { testutil.Initialize(m, c.now) })
	}
}
