package kubelet

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Stamping is how a detector fills in a condition's lastTransitionTime.
type Stamping int

// The ways of stamping a condition.
const (
	// StampOnChange is right, and the default: the time at which the status changed.
	StampOnChange Stamping = iota
	// StampNever leaves the time out.
	StampNever
	// StampOld dates each change a day back.
	StampOld
	// StampAlways writes the condition again with each renewal of the lease, with the time of that write.
	StampAlways
)

// SetClock puts the machine's clock ahead of the true time, or behind it. It shows in the Node's later transitions.
func (m *Machine) SetClock(offset time.Duration) {
	m.note("its clock is off by " + offset.String())
	m.update(func() { m.clockOffset = offset })
}

// SetStamping says how one condition is stamped from now on.
func (m *Machine) SetStamping(t corev1.NodeConditionType, how Stamping) {
	m.update(func() { m.stamping[t] = how })
}

// stamp returns the lastTransitionTime of a condition that is about to be posted with that status.
func (v view) stamp(posted corev1.NodeCondition, status corev1.ConditionStatus) metav1.Time {
	now := time.Now().Add(v.clockOffset).Truncate(time.Second)
	switch how := v.stamping[posted.Type]; {
	case how == StampNever:
		return metav1.Time{}
	case how != StampAlways && posted.Status == status:
		return posted.LastTransitionTime
	case how == StampOld:
		return metav1.NewTime(now.Add(-24 * time.Hour))
	}
	return metav1.NewTime(now)
}
