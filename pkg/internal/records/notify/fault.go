package notify

import (
	"fmt"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Fault says what was detected and when repair is due. A machine that is merely booting gets no event.
func (n *Notifier) Fault(m machine.Machine, v diagnosis.Verdict) {
	switch f := v.Fault; {
	case !v.Unhealthy && !v.Due:
	case f.Requested:
		n.Warning(m, v1alpha1.EventUnhealthy, f.Detail)
	case f.Kind == diagnosis.Stuck:
		n.Warning(m, string(f.Reason), fmt.Sprintf("%s: %s, after %s", f.Reason, f.Detail, text.Duration(f.DueAt.Sub(f.Since))))
	default:
		n.Warning(m, v1alpha1.EventUnhealthy, fmt.Sprintf("%s; repair is due at %s", f.Detail, text.Time(f.DueAt)))
	}
}
