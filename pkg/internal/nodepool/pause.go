package nodepool

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Pause is a RepairPause that is in force.
type Pause struct {
	// NodePool is empty if the whole cluster is paused.
	NodePool string    `json:"nodePool,omitempty"`
	Reason   string    `json:"reason"`
	By       string    `json:"by,omitempty"`
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until,omitzero"`
}

// Pauses are those that are in force.
type Pauses []Pause

// PausesOf leaves out those that have expired.
func PausesOf(objects []v1alpha1.RepairPause, now time.Time) Pauses {
	return lo.FilterMap(objects, func(o v1alpha1.RepairPause, _ int) (Pause, bool) {
		return Pause{
			NodePool: text.Clean(o.Spec.NodePool, text.Message), Reason: text.Clean(o.Spec.Reason, text.Quote), By: text.Clean(o.Spec.By, text.Quote),
			Since: lo.FromPtrOr(o.Spec.Since, o.CreationTimestamp).UTC(), Until: lo.FromPtr(o.Spec.Until).UTC(),
		}, o.Spec.Until == nil || o.Spec.Until.After(now)
	})
}

// Of returns the pause that holds the pool the longest, or nil.
func (ps Pauses) Of(pool string) *Pause {
	covering := lo.Filter(lo.ToSlicePtr(slices.Clone(ps)), func(p *Pause, _ int) bool { return p.NodePool == "" || p.NodePool == pool })
	if endless, found := lo.Find(covering, func(p *Pause) bool { return p.Until.IsZero() }); found {
		return endless
	}
	return lo.LatestBy(covering, func(p *Pause) time.Time { return p.Until })
}

// Scope completes "repair is paused in".
func (p Pause) Scope() string {
	return lo.Ternary(p.NodePool == "", "the whole cluster", "NodePool "+p.NodePool)
}

// ResumeCommand lifts the pause.
func (p Pause) ResumeCommand() string {
	return "`kubectl repair resume" + lo.Ternary(p.NodePool == "", "", " --pool "+p.NodePool) + "`"
}

// String says who paused what, why and until when.
func (p Pause) String() string {
	return fmt.Sprintf("repair is paused in %s%s (%s), until %s", p.Scope(), lo.Ternary(p.By == "", "", " by "+p.By), p.Reason,
		lo.Ternary(p.Until.IsZero(), "", text.Time(p.Until)+" or ")+p.ResumeCommand())
}
