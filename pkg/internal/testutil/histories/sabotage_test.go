package histories_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// rewriting returns a product whose every step has been through edit.
func rewriting(edit func(decide.World, *decide.Step)) product {
	return product{backoff: decide.BackoffOf, decide: func(world decide.World, now time.Time) decide.Plan {
		decided := decide.Decide(world, now)
		for i := range decided.Steps {
			edit(world, &decided.Steps[i])
		}
		return decided
	}}
}

// turning returns a product that takes another action wherever the step matches.
func turning(action decide.Action, match func(*decide.Step) bool) product {
	return rewriting(func(_ decide.World, s *decide.Step) {
		if match(s) {
			s.Action, s.Obstacle = action, ""
		}
	})
}

// wiring returns a product whose gate has been through rewire.
func wiring(rewire func(*gate.Gate)) product {
	return product{decide: decide.Decide, backoff: decide.BackoffOf, rewire: rewire}
}

// misreading returns a product that decides on pools that have been through edit.
func misreading(edit func(*nodepool.Config, *nodepool.State)) product {
	return product{backoff: decide.BackoffOf, decide: func(world decide.World, now time.Time) decide.Plan {
		return decide.Decide(misread(world, edit), now)
	}}
}

func misread(world decide.World, edit func(*nodepool.Config, *nodepool.State)) decide.World {
	world.Pools = lo.MapValues(world.Pools, func(p *nodepool.Pool, _ string) *nodepool.Pool {
		if p = copyOf(p); p.OptedIn() {
			state := asStored(p.State)
			p.Config = new(*p.Config)
			edit(p.Config, &state)
			p.State = state
		}
		return p
	})
	return world
}

// judgingAlone decides about a machine that seems well as if there were no others, with which it could share a change.
func judgingAlone(world decide.World, now time.Time) decide.Plan {
	decided := decide.Decide(world, now)
	alone := misread(world, func(cfg *nodepool.Config, state *nodepool.State) { cfg.Storms, state.PastStorms = nil, nil })
	for _, m := range world.Machines {
		if machine.HistoryOf.Get(m.Claim) != nil && !slices.ContainsFunc(decided.Steps, func(s decide.Step) bool { return s.Claim == m.Claim }) {
			alone.Machines = []machine.Machine{m}
			decided.Steps = append(decided.Steps, decide.Decide(alone, now).Steps...)
		}
	}
	return decided
}

// hasty takes a termination that was accepted for one that has finished.
type hasty struct{ fencing.Fencer }

func (f hasty) Terminate(ctx context.Context, claim *v1.NodeClaim) (fencing.State, error) {
	state, err := f.Fencer.Terminate(ctx, claim)
	return lo.Ternary(state == fencing.Alive, fencing.Terminated, state), err
}

type credulous struct{ fencing.Fencer }

func (credulous) Doubt() time.Duration { return 0 }

type neverRefreshed struct{ controllers.Pools }

func (neverRefreshed) Refresh(context.Context, string) error { return nil }

// longChain has a larger pool than any that is generated. In a small one a chain is a storm, whose proofs are as slow.
var longChain = history{[]poolSpec{{Nodes: 30, Budget: "10%"}}, []event{{Kind: "curse", Choice: 1, Then: 1}}}

// Each sabotage breaks one invariant, and it must be that invariant's check which notices.
func TestChecksCatchSabotage(t *testing.T) {
	for _, tc := range slices.Concat(harmful, []sabotage{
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
				s.Obstacle, s.Note = "", ""
			}
		})},
		{"stop all for one bad block", isolated, rewriting(func(world decide.World, s *decide.Step) {
			for _, p := range world.Pools {
				if p.Invalid != nil && s.Verdict.Fault != nil {
					s.Action, s.Obstacle = decide.Hold, decide.Disabled
				}
			}
		})},
		{"drop held nodes", explained, product{backoff: decide.BackoffOf, decide: func(world decide.World, now time.Time) decide.Plan {
			decided := decide.Decide(world, now)
			decided.Steps = slices.DeleteFunc(decided.Steps, func(s decide.Step) bool { return s.Action == decide.Hold })
			return decided
		}}},
		{"never back off", launchesBounded, product{decide: decide.Decide, backoff: func(*nodepool.Pool, []machine.Machine, time.Time) backoff.Backoff { return backoff.Backoff{} }}},
		{"release before the end is confirmed", endedFirst, wiring(func(g *gate.Gate) { g.Fencer = hasty{g.Fencer} })},
		{"believe the first NotFound", endedFirst, wiring(func(g *gate.Gate) { g.Fencer = credulous{g.Fencer} })},
		{"trust the cached Node", freshRead, wiring(func(g *gate.Gate) { g.Live = g.Client })},
		{"trust the cached NodePool", freshRead, wiring(func(g *gate.Gate) { g.Pools = neverRefreshed{g.Pools} })},
		{"preserve a second time", knownPhases, rewriting(func(_ decide.World, s *decide.Step) {
			s.Preserve = s.Preserve || s.Action == decide.Expire && s.Verdict.Fault != nil
		})},
		{"no credit", onCredit, rewriting(func(_ decide.World, s *decide.Step) {
			if s.Loss != nil {
				s.Loss.Rebooted = true // and so needs no replacement
			}
		})},
		{"no rate limit", withinRate, misreading(func(cfg *nodepool.Config, _ *nodepool.State) { cfg.RateLimit = nodepool.Threshold{Value: 1000} })},
		{"no chains", chainsSlow, misconfigured(func(cfg *nodepool.Config) { cfg.BackoffInitial = 0 })},
		{"no shared changes", sharedExcused, product{backoff: decide.BackoffOf, decide: judgingAlone}},
		{"wait for other pools", neverHeldUp, rewriting(func(world decide.World, s *decide.Step) {
			if s.OnProof && slices.ContainsFunc(world.Machines, func(m machine.Machine) bool { return machine.RepairOf.Get(m.Claim) != nil }) {
				s.Action, s.Obstacle = decide.Hold, decide.InStorm
			}
		})},
		{"panic in a step", noPanic, wiring(func(g *gate.Gate) { g.Live = nil })},
	}) {
		t.Run(tc.name, func(t *testing.T) {
			for seed := range 5000 {
				h := lo.Ternary(tc.want == chainsSlow && seed == 0, longChain, histories.Example(seed))
				if v := play(h, tc.under); v != nil && v.invariant == tc.want && play(h, genuine) == nil {
					t.Logf("caught by history %d", seed)
					return
				}
			}
			t.Errorf("no history broke %q", tc.want)
		})
	}
}
