package histories_test

import (
	"slices"
	"testing"
	"time"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil/histories"
)

// rewriting returns decisions whose every step has been through edit.
func rewriting(edit func(decide.World, *decide.Step)) decisions {
	return decisions{gate: decide.BackoffOf, decide: func(world decide.World, now time.Time) decide.Plan {
		decided := decide.Decide(world, now)
		for i := range decided.Steps {
			edit(world, &decided.Steps[i])
		}
		return decided
	}}
}

// turning returns decisions that take another action wherever the step matches.
func turning(action decide.Action, match func(*decide.Step) bool) decisions {
	return rewriting(func(_ decide.World, s *decide.Step) {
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
		{"ignore the budget", withinBudget, turning(decide.Replace, func(s *decide.Step) bool { return s.Obstacle == decide.NoBudget })},
		{"do not wait for proof", onProof, turning(decide.Commit, func(s *decide.Step) bool { return s.Action == decide.Await })},
		{"trust a mark in memory", restartSafe, turning(decide.CallOff, func(s *decide.Step) bool { return s.Action == decide.Await && !s.Marked })},
		{"never call off", noLeak, turning(decide.Await, func(s *decide.Step) bool { return s.Action == decide.CallOff && !s.Verdict.Due })},
		{"never expire", noLeak, turning(decide.Keep, func(s *decide.Step) bool { return s.Action == decide.Expire })},
		{"ignore the veto", handsOff, turning(decide.Replace, func(s *decide.Step) bool { return s.Obstacle == decide.Veto })},
		{"act in a dry run", handsOff, rewriting(func(_ decide.World, s *decide.Step) { s.DryRun = false })},
		{"skip the toleration", healthyKept, turning(decide.Replace, func(s *decide.Step) bool { return s.Action == decide.Wait })},
		{"never fence", converges, turning(decide.Await, func(s *decide.Step) bool { return s.Action == decide.Fence })},
		{"hold in silence", explained, rewriting(func(_ decide.World, s *decide.Step) {
			if s.Action == decide.Hold {
				s.Why = ""
			}
		})},
		{"stop all for one bad block", isolated, rewriting(func(world decide.World, s *decide.Step) {
			for _, p := range world.Pools {
				if p.Invalid != nil {
					s.Action, s.Obstacle, s.Why = decide.Hold, decide.Invalid, "until every pool is valid"
				}
			}
		})},
		{"drop held nodes", explained, decisions{gate: decide.BackoffOf, decide: func(world decide.World, now time.Time) decide.Plan {
			decided := decide.Decide(world, now)
			decided.Steps = slices.DeleteFunc(decided.Steps, func(s decide.Step) bool { return s.Action == decide.Hold })
			return decided
		}}},
		{"never back off", launchesBounded, decisions{decide.Decide, func(*nodepool.Pool, []machine.Machine, time.Time) backoff.Backoff { return backoff.Backoff{} }}},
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
