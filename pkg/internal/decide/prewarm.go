package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	// bootSamples is how many of the pool's newest machines tell how long it takes to boot one.
	bootSamples = 10
	// bootMargin covers the two roundings to whole seconds in each sample.
	bootMargin = 2 * time.Second
)

// notYetDue waits, or launches the replacement one boot ahead if the pool asks for that and nothing speaks against it.
func (d *decider) notYetDue(s *subject, t *poolTally) Step {
	fault := s.verdict.Fault
	step := s.step(Wait, "repair is due at "+text.Time(fault.DueAt))
	step.At = fault.DueAt
	if !prewarms(s, t) || s.Marked || d.veto(s) != "" {
		return step
	}
	if len(t.Backoff.Delays) > 0 || s.chain.Links >= firstSlowLink || t.RateLimit.Reached() {
		return step
	}
	startAt := fault.DueAt.Add(-t.bootTime())
	if s.Setback != nil {
		startAt = lo.Latest(startAt, s.Setback.RetryAt)
	}
	if !d.reached(startAt) || t.slots <= 0 {
		return step
	}
	t.slots--
	t.RateLimit.UnderWay++
	step.Action, step.TakesSlot = Prewarm, true
	step.Note = fmt.Sprintf("%s, and the pool's machines take about %s to boot", step.Note, text.Duration(t.bootTime()))
	return step
}

func prewarms(s *subject, t *poolTally) bool {
	return t.Config.Prewarm && !t.InStorm() && !s.verdict.Fault.Reboot && !s.verdict.Fault.Cordon && !s.planned()
}

// early reports whether the machine's replacement was launched ahead of a fault that has yet to fall due.
func (s *subject) early() bool {
	return s.repair != nil && s.repair.Prewarm && s.verdict.Unhealthy && !s.verdict.Due
}

// tooEarly says why such a replacement is no longer wanted, if it is not.
func (d *decider) tooEarly(s *subject, t *poolTally) string {
	if t.InStorm() {
		return "a storm has begun, in which no replacement is launched early"
	}
	distant := s.verdict.Fault.DueAt.Sub(d.now) > 2*t.bootTime()+time.Minute
	return text.If(distant || !prewarms(s, t), "its replacement is no longer wanted early")
}

// bootTime is the upper quartile, from NodeClaim to initialized node: being early costs less than being late, and one
// freak must not set the pace.
func (t *poolTally) bootTime() time.Duration {
	if t.boot != 0 {
		return t.boot
	}
	booted := lo.Filter(t.members, func(s *subject, _ int) bool {
		// A reboot initializes a machine a second time.
		return machine.Is(s.Claim, v1.ConditionTypeInitialized) && !s.rebooted()
	})
	slices.SortFunc(booted, func(a, b *subject) int { return b.Claim.CreationTimestamp.Compare(a.Claim.CreationTimestamp.Time) })
	samples := lo.Map(lo.Slice(booted, 0, bootSamples), func(s *subject, _ int) time.Duration {
		return max(machine.Since(s.Claim, v1.ConditionTypeInitialized).Sub(s.Claim.CreationTimestamp.Time), 0)
	})
	slices.Sort(samples)
	t.boot = lo.NthOrEmpty(samples, len(samples)*3/4) + bootMargin
	return t.boot
}
