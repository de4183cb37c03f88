package model_test

import (
	"slices"
	"testing"
	"time"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
)

// rewriting returns decisions whose every step has been through edit.
func rewriting(edit func(plan.World, *plan.Step)) decisions {
	return decisions{gate: plan.GateOf, decide: func(world plan.World, now time.Time) plan.Plan {
		decided := plan.Decide(world, now)
		for i := range decided.Steps {
			edit(world, &decided.Steps[i])
		}
		return decided
	}}
}

// turning returns decisions that take another action wherever the step matches.
func turning(action plan.Action, match func(*plan.Step) bool) decisions {
	return rewriting(func(_ plan.World, s *plan.Step) {
		if match(s) {
			s.Action, s.Obstacle = action, ""
		}
	})
}

// Each sabotage breaks one invariant, and it must be that invariant's check which notices.
func TestChecksCatchSabotage(t *testing.T) {
	for _, tc := range []struct {
		name  string
		want  invariant
		under decisions
	}{
		{"ignore the budget", withinBudget, turning(plan.Replace, func(s *plan.Step) bool { return s.Obstacle == plan.NoBudget })},
		{"do not wait for proof", onProof, turning(plan.Commit, func(s *plan.Step) bool { return s.Action == plan.Await })},
		{"trust a mark in memory", restartSafe, turning(plan.CallOff, func(s *plan.Step) bool { return s.Action == plan.Await && !s.Marked })},
		{"never call off", noLeak, turning(plan.Await, func(s *plan.Step) bool { return s.Action == plan.CallOff && !s.Verdict.Due })},
		{"never expire", noLeak, turning(plan.Keep, func(s *plan.Step) bool { return s.Action == plan.Expire })},
		{"ignore the veto", handsOff, turning(plan.Replace, func(s *plan.Step) bool { return s.Obstacle == plan.Veto })},
		{"act in a dry run", handsOff, rewriting(func(_ plan.World, s *plan.Step) { s.DryRun = false })},
		{"skip the toleration", healthyKept, turning(plan.Replace, func(s *plan.Step) bool { return s.Action == plan.Wait })},
		{"never fence", converges, turning(plan.Await, func(s *plan.Step) bool { return s.Action == plan.Fence })},
		{"hold in silence", explained, rewriting(func(_ plan.World, s *plan.Step) {
			if s.Action == plan.Hold {
				s.Why = ""
			}
		})},
		{"stop all for one bad block", isolated, rewriting(func(world plan.World, s *plan.Step) {
			for _, p := range world.Pools {
				if p.Invalid != nil {
					s.Action, s.Obstacle, s.Why = plan.Hold, plan.Invalid, "until every pool is valid"
				}
			}
		})},
		{"drop held nodes", explained, decisions{gate: plan.GateOf, decide: func(world plan.World, now time.Time) plan.Plan {
			decided := plan.Decide(world, now)
			decided.Steps = slices.DeleteFunc(decided.Steps, func(s plan.Step) bool { return s.Action == plan.Hold })
			return decided
		}}},
		{"never back off", launchesBounded, decisions{plan.Decide, func(*plan.Pool, []plan.Machine, time.Time) backoff.Gate { return backoff.Gate{} }}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			for seed := range 5000 {
				h := histories.Example(seed)
				if v := play(h, tc.under); v != nil && v.invariant == tc.want && play(h, genuine) == nil {
					t.Logf("caught by history %d", seed)
					return
				}
			}
			t.Errorf("no history broke %q", tc.want)
		})
	}
}
