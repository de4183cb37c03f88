package decide

import (
	"time"

	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// judgeReplacement holds a machine that was launched for a repair, and has yet to take over, to the standard of the pool
// that launched it. Otherwise one that never becomes fit would hold a slot for ever, or be launched again without end.
func (d *decider) judgeReplacement(s *subject) {
	if len(s.replaces) == 0 || s.leaving() || !d.predecessorsKept(s) {
		return
	}
	if home := d.byName[s.replaces[0]].pool; home.Enabled() && !s.pool.Enabled() {
		cfg := *home.Config
		cfg.WatchedSince = time.Time{} // we may keep no history of it
		verdict := diagnosis.Diagnose(&cfg, s.Claim, s.Node, d.now)
		s.guest = &subject{Machine: s.Machine, pool: home, verdict: verdict, replaces: s.replaces}
		s = s.guest
		d.recheck(verdict.RecheckAt)
	}
	v := &s.verdict
	if !v.Unhealthy || v.Due || !s.pool.Enabled() || !v.Fault.Since.Before(machine.Since(s.Claim, v1.ConditionTypeInitialized).Add(s.pool.Config.Probation)) {
		return
	}
	// However long its fault is tolerated, it has failed as a replacement. It goes only if it runs nothing.
	failedAt := v.Fault.Since.Add(s.pool.Config.Probation)
	if d.recheck(failedAt); !failedAt.After(d.now) {
		fault := *v.Fault
		if v.LaunchFailed, s.unfitAt = true, failedAt; !s.Carries().Workload {
			fault.DueAt, v.Due, v.Fault = failedAt, true, &fault
		}
	}
}

// discardGuest removes a failed replacement from a pool that does not repair. Repair launched it, so repair clears it
// away, unless the operator has said to touch nothing there.
func (d *decider) discardGuest(s *subject) (Step, bool) {
	guest := s.guest
	if guest == nil || !guest.verdict.LaunchFailed || !s.Carries().Idle() {
		return Step{}, false
	}
	if d.veto(s) != "" || d.veto(guest) != "" {
		return Step{}, false
	}
	return guest.step(Discard, "it was launched for a repair in NodePool "+guest.pool.Name+", and runs no workload"), true
}
