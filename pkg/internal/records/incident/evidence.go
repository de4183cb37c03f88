package incident

import (
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/cause"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	maxWarnings = 10
	// longestSilence is the most by which a kubelet's last word may precede its fault. Beyond it, its clock is wrong.
	longestSilence = 5 * time.Minute
)

// Observe begins an observation with what is known without asking anyone.
func Observe(m machine.Machine, instance string, now time.Time) *v1alpha1.Observation {
	return &v1alpha1.Observation{Time: at(now), Instance: instance, Conditions: record.EvidenceOf(m)}
}

// Warnings picks the latest of each reason from the Warning events under the Node's name, which an earlier machine may have had.
func Warnings(spec Spec, events []corev1.Event) []v1alpha1.Warning {
	var all []v1alpha1.Warning
	for i := range events {
		e := &events[i]
		if last := lo.Latest(e.LastTimestamp.Time, e.EventTime.Time, lo.FromPtr(e.Series).LastObservedTime.Time, e.CreationTimestamp.Time); !last.Before(spec.CreatedAt.Time) {
			all = append(all, v1alpha1.Warning{Reason: e.Reason, Message: e.Message, Time: at(last)})
		}
	}
	slices.SortStableFunc(all, func(a, b v1alpha1.Warning) int { return b.Time.Compare(a.Time.Time) })
	all = lo.Slice(lo.UniqBy(all, func(w v1alpha1.Warning) string { return w.Reason }), 0, maxWarnings)
	slices.Reverse(all)
	return lo.Map(all, func(w v1alpha1.Warning, _ int) v1alpha1.Warning {
		return v1alpha1.Warning{Reason: text.Clean(w.Reason, text.Quote), Message: text.Outside(w.Message, text.Quote), Time: w.Time}
	})
}

// Heard notes when a silent kubelet last renewed its lease, if that is plausible.
func Heard(spec Spec, renewed time.Time) Spec {
	if silence := spec.BeganAt.Sub(renewed); silence >= 0 && silence <= longestSilence {
		spec.LastHeardAt = at(renewed)
	}
	return spec
}

// Explain returns the probable cause by all the evidence so far. The console may be empty.
func Explain(spec Spec, console string, volumesImpaired bool) v1alpha1.ProbableCause {
	return cause.Of(cause.Evidence{
		Observations: lo.FromSlicePtr(lo.Compact([]*v1alpha1.Observation{spec.First, spec.Last})), Console: console, VolumesImpaired: volumesImpaired,
		Starting: Starting(spec), Joined: spec.Node != "", BareMetal: strings.Contains(spec.InstanceType, "metal"),
		CreatedAt: spec.CreatedAt.Time, BeganAt: spec.BeganAt.Time, RepairedAt: interruptedAt(spec),
	})
}

// interruptedAt is when the machine's repair or deletion began, after which a shutdown may be our own doing.
func interruptedAt(spec Spec) time.Time {
	return lo.CoalesceOrEmpty(spec.RepairStartedAt.Time, lo.Ternary(record.Fatal(spec.Outcome), spec.EndedAt.Time, time.Time{}))
}
