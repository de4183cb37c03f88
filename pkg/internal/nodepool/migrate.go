package nodepool

import (
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
)

// MigratedKeys are the annotations of a NodePool that its RepairState takes over.
var MigratedKeys = []string{v1alpha1.StateAnnotationKey, v1alpha1.StrandedAnnotationKey}

// annotated is the state that earlier releases kept on the NodePool.
type annotated struct {
	Storm    *Storm
	Launches struct {
		Fingerprint, LastCause string
		ResetAt                metav1.Time
		Failures               []annotatedFailure
	}
	Losses        struct{ Batches []annotatedLoss }
	SharedChanges map[string][]metav1.Time
	ShiftedZones  []string
}

type annotatedFailure struct {
	Zone, InstanceType, Resource, Host string
	Reason                             v1alpha1.TerminationReason
	LaunchedAt, FailedAt, LastFailedAt metav1.Time
	PoolWorks, ZoneWorks, TypeWorks    bool
}

type annotatedLoss struct {
	Through, FaultAt metav1.Time
	Nodes, Ready     int
	Chain            struct {
		Links   int
		Suspect string
	}
}

// migrated returns what an earlier release stored on the NodePool, which stands until the pool has a RepairState.
func migrated(pool metav1.Object) State {
	old := annotation.Key[annotated](v1alpha1.StateAnnotationKey).Value(pool)
	state := State{
		Storm: old.Storm, ShiftedZones: old.ShiftedZones,
		Strikes: Strikes{Fingerprint: old.Launches.Fingerprint, ResetAt: old.Launches.ResetAt, LastCause: old.Launches.LastCause},
	}
	// A NodePool that was copied from another has that one's stranded claims too.
	state.Stranded = slices.DeleteFunc(annotation.Key[[]machine.Stranded](v1alpha1.StrandedAnnotationKey).Value(pool),
		func(s machine.Stranded) bool { return s.Pool != pool.GetName() })
	for _, f := range old.Launches.Failures {
		strike := Strike{BeganAt: f.LaunchedAt, FailedAt: f.FailedAt, LastAt: lo.CoalesceOrEmpty(f.LastFailedAt, f.FailedAt), Reason: f.Reason}
		for _, key := range f.keys() {
			state.Strikes.Add(key, strike)
		}
	}
	for _, b := range old.Losses.Batches {
		// The machines were not named, and only the Ready ones counted toward the rate limit.
		for i := range b.Nodes {
			state.Ledger = append(state.Ledger, Loss{At: b.Through, FaultAt: b.FaultAt, Confirmed: i >= b.Ready, Links: b.Chain.Links})
		}
		if b.Chain.Suspect != "" {
			strike := Strike{BeganAt: metav1.NewTime(b.FaultAt.Add(-time.Second)), FailedAt: b.FaultAt, LastAt: b.FaultAt, Reason: v1alpha1.ReasonUnhealthy}
			state.Strikes.Rows = lo.CoalesceMapOrEmpty(state.Strikes.Rows)
			state.Strikes.Rows[ByWorkload.Key(b.Chain.Suspect)] = slices.Repeat([]Strike{strike}, lo.Clamp(b.Chain.Links, 1, maxStrikes))
		}
	}
	for _, at := range lo.Flatten(lo.Values(old.SharedChanges)) {
		state.PastStorms = append(state.PastStorms, Span{Since: at, Until: metav1.NewTime(at.Add(Together))})
	}
	slices.SortFunc(state.PastStorms, func(a, b Span) int { return a.Since.Compare(b.Since.Time) })
	return state
}

// keys returns what no success had cleared of the failure.
func (f annotatedFailure) keys() []Key {
	if f.Host != "" {
		return []Key{ByHost.Key(f.Host)}
	}
	if f.Resource != "" {
		return []Key{ByResource.Key(f.Resource)}
	}
	cleared := map[Key]bool{WholePool: f.PoolWorks, ByZone.Key(f.Zone): f.ZoneWorks, ByInstanceType.Key(f.InstanceType): f.TypeWorks}
	return lo.Keys(lo.OmitByValues(cleared, []bool{true}))
}
