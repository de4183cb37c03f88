package decide

import (
	"fmt"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Budget is a pool's Unhealthy disruption budget.
type Budget struct {
	Allowed int
	// InUse counts every disruption of the pool, whatever its reason.
	InUse int
	// Stalled counts the machines that stock takes for disruptions, and that hold no slot because the cloud will not end them.
	Stalled int
	// Binding names the entry of spec.disruption.budgets that sets Allowed.
	Binding string
	// Until is when that entry's schedule ends, if it has one.
	Until time.Time
}

// takeSlot gives the step one of the pool's slots, if it can have one.
func (d *decider) takeSlot(s *subject, t *poolTally, step *Step) bool {
	if s.verdict.Dead() {
		// It is unavailable already, so a drain or a rollout that is waiting must not keep it from its repair.
		if t.fences >= t.Budget.Allowed {
			return false
		}
		t.fences++
	} else if t.slots+d.lenders(s, t) <= 0 {
		return false
	}
	step.TakesSlot, step.Overdraws = true, s.verdict.Dead() || t.slots <= 0
	t.slots--
	return true
}

// lenders counts the drains that lend the machine their slots: those that wait for it, and those that may take weeks. A
// machine with no workload harms nothing, and may be in the way of a pod that any long drain waits for. One whose
// maintenance is near goes down anyway, and waits only for other maintenance, which is forced as soon.
func (d *decider) lenders(s *subject, t *poolTally) int {
	if !d.pressed(s) {
		return 0
	}
	lending := d.drainsWaitingFor(s)
	for _, drain := range t.overdue {
		outranked := s.planned() && !drain.planned()
		if !s.Carries().Workload || outranked || drain.endless() || !d.pressed(drain) {
			lending.Insert(drain)
		}
	}
	return len(lending)
}

// overdue reports whether the machine's drain has outlasted the pool's bound.
func (d *decider) overdue(s *subject) bool {
	if s.phase != machine.Draining || doomed(s.Machine) {
		return false
	}
	return s.Node != nil && d.reached(drainBegan(s.Machine).Add(finite(s.pool.Config.DrainBound)))
}

// endless reports whether a drain has no end in sight: its node is dead and held, or repair's drain has no deadline, as
// the node is well again or only flaps.
func (s *subject) endless() bool {
	if s.awaitsFence() && s.verdict.Dead() {
		return true
	}
	if s.repair == nil || !s.Carries().Workload || s.pool.Config.DrainBound == nodepool.Never { // which is a choice to wait
		return false
	}
	deadline, _ := drainDeadline(s.Machine, s.verdict)
	return deadline.IsZero()
}

// fencing reports whether the machine holds a slot as a dead node. One that is deleted and held is only a drain that waits.
func (s *subject) fencing() bool {
	if s.repair == nil || s.stalled() || terminating(s.Machine) {
		return false
	}
	if s.leaving() {
		return s.Cleared() && s.verdict.Dead()
	}
	return s.verdict.Dead()
}

// budgeted reports whether stock counts the machine toward its pool's size.
func (s *subject) budgeted() bool {
	return machine.Is(s.Claim, v1.ConditionTypeRebooting) || machine.LabelledInitialized(s.Node)
}

// holdsSlot reports whether the machine is being disrupted, for whatever reason.
func (s *subject) holdsSlot() bool {
	switch {
	case terminating(s.Machine), s.preservation.Parked(), s.stalled():
		return false
	case s.repair != nil, machine.Is(s.Claim, v1.ConditionTypeRebooting):
		return true
	case s.Marked, s.leaving():
		return s.budgeted()
	}
	return false
}

// frozenClock lets upstream's budget code be asked about a given instant.
type frozenClock struct {
	clock.RealClock
	now time.Time
}

func (c frozenClock) Now() time.Time { return c.now }

// budgetOf counts as stock does, and adds the repairs that stock cannot see: those of nodes that never initialized,
// and those that a restart has dropped from its memory.
func budgetOf(pool *nodepool.Pool, members []*subject, now time.Time) Budget {
	var b Budget
	total := 0
	// Maintenance is in no hurry, so its replacements do not raise a percentage while the nodes that they replace still count.
	planned := sets.New(lo.FilterMap(members, func(s *subject, _ int) (string, bool) { return s.Claim.Name, s.planned() && !terminating(s.Machine) })...)
	for _, s := range members {
		if terminating(s.Machine) || s.preservation.Parked() {
			continue
		}
		if s.budgeted() && !planned.HasAny(s.replaces...) {
			total++
		}
		switch {
		case s.stalled():
			b.Stalled++
		case s.holdsSlot():
			b.InUse++
		}
	}
	// A percentage of no nodes is zero, which would leave a pool's first node stuck for good.
	total = max(total, 1)
	clk := frozenClock{now: now}
	b.Allowed = pool.MustGetAllowedDisruptions(clk, total, v1.DisruptionReasonUnhealthy)
	b.bind(pool.Spec.Disruption.Budgets, total, clk)
	return b
}

// bind finds the entry that sets Allowed. One that cannot be read allows nothing, whatever its reasons.
func (b *Budget) bind(entries []v1.Budget, total int, clk frozenClock) {
	for i, entry := range entries {
		allowed, err := entry.GetAllowedDisruptions(clk, total)
		first := b.Binding == "" && allowed == b.Allowed && nodepool.BindsRepair(entry)
		if first || err != nil {
			b.Binding = fmt.Sprintf("spec.disruption.budgets[%d] (nodes: %s%s)", i, text.Clean(entry.Nodes, text.Quote), text.If(err != nil, ", unreadable"))
			b.Until = scheduleEnd(entry, clk.now)
		}
	}
}

func scheduleEnd(budget v1.Budget, now time.Time) time.Time {
	if budget.Schedule == nil || budget.Duration == nil {
		return time.Time{}
	}
	schedule, err := cron.ParseStandard("TZ=UTC " + *budget.Schedule)
	if err != nil {
		return time.Time{}
	}
	return schedule.Next(now.UTC().Add(-budget.Duration.Duration)).Add(budget.Duration.Duration)
}
