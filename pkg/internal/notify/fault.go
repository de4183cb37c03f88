package notify

import (
	"fmt"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

// Parts of a RepairBlocked message, from which the command line reads a setback.
const (
	Held       = "Repair is held: "
	TriedAgain = "; it is tried again every "
)

// Cause gives a fault's reason, and then its evidence.
func Cause(fault *diagnosis.Fault) string {
	return fmt.Sprintf("%s: %s", fault.Reason, fault.Detail)
}

// Fault says what was detected and when repair is due. A machine that is merely booting gets no event.
func (n *Notifier) Fault(m plan.Machine, v diagnosis.Verdict) {
	switch f := v.Fault; {
	case !v.Unhealthy && !v.Due:
	case f.Requested:
		n.Warning(m, v1alpha1.EventUnhealthy, f.Detail)
	case f.Kind == diagnosis.Stuck:
		n.Warning(m, string(f.Reason), fmt.Sprintf("%s, after %s", Cause(f), text.Duration(f.DueAt.Sub(f.Since))))
	default:
		n.Warning(m, v1alpha1.EventUnhealthy, fmt.Sprintf("%s; repair is due at %s", f.Detail, text.Time(f.DueAt)))
	}
}
