package decide_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestChains(t *testing.T) {
	after := func(links int, ago time.Duration) []poolEdit {
		return with(lost(loss(1, ago, of("gone"), inChain(links))))
	}
	// successor was launched when the machine before it was ended.
	successor := func(ago time.Duration, fault testutil.Option) machines {
		return machines{newMachine("m", testutil.Healthy(ago-minute), testutil.Replacing("gone"), fault)}
	}
	justDue, flapping := testutil.Silent(5*minute), changed(6*minute, 5*minute, 4*minute, 3*minute, 2*minute, minute)
	play(t, 9, []scene{
		{"the second link goes at once", after(1, 20*minute), successor(20*minute, justDue), "m Fence", ""},
		{"the third waits", after(2, 20*minute), successor(20*minute, justDue), "m Hold chain", "until 2030-01-07T12:02:00Z"},
		{"and then goes", after(2, 20*minute), successor(20*minute, testutil.Silent(7*minute)), "m Fence", ""},
		{"the wait doubles", after(4, 20*minute), successor(20*minute, justDue), "m Hold chain", "until 2030-01-07T12:08:00Z"},
		{"up to backoff.max", after(90, 20*minute), successor(20*minute, justDue), "m Hold chain", "until 2030-01-07T13:00:00Z"},
		{"a long life ends the chain", after(9, 66*minute), successor(66*minute, justDue), "m Fence", ""},
		{"an older machine is no link", after(9, 20*minute), machines{newMachine("m", justDue)}, "m Fence", ""},
		{"nor is one that only came soon after", after(9, 20*minute), machines{newMachine("m", testutil.Healthy(19*minute), justDue)}, "m Fence", ""},
		{"a confirmed death does not wait", after(9, 20*minute), successor(20*minute, stopped), "m Fence", ""},
		{"a loss from before the ledger", with(lost(loss(1, 20*minute, of(""), inChain(2)))), successor(22*minute, justDue), "m Hold chain", ""},
		{"retry", append(after(9, 20*minute), retried), successor(20*minute, justDue), "m Fence", ""},
		{"a request waits from the machine's start", after(6, 20*minute), successor(20*minute, flagged), "m Hold chain", "until 2030-01-07T12:13:00Z"},
		{"so does flapping, which is always fresh", after(6, 20*minute), successor(20*minute, flapping), "m Hold chain", "until 2030-01-07T12:13:00Z"},
		{"the longest wait keeps its chain", after(9, hour+second), successor(hour+second, flagged), "m Hold chain", "10 machines in a row"},
	})
}

func TestTwoLinesThatFailTogetherAreNotOneChain(t *testing.T) {
	second := func(name, after string) machine.Machine {
		return newMachine(name, testutil.Healthy(19*minute), testutil.Replacing(after), testutil.Silent(5*minute))
	}
	firsts := lost(loss(1, 25*minute, of("a1")), loss(1, 20*minute, of("b1")))
	play(t, 18, []scene{{"both go at once", with(firsts), machines{second("a2", "a1"), second("b2", "b1")}, "a2 Fence, b2 Fence", ""}})
}

func TestAChainStaysOutOfOtherPools(t *testing.T) {
	w := world(with(lost(loss(1, 20*minute, inChain(9)))), append(well(9, testutil.InPool("other")),
		newMachine("m", testutil.InPool("other"), testutil.Healthy(19*minute), testutil.Replacing("own"), testutil.Silent(5*minute))))
	w.Pools["other"] = testutil.Pool("other", "100%", v1alpha1.Repair{}).WithState(nodepool.State{Ledger: loss(1, 20*minute, of("own"))})
	NewWithT(t).Expect(decide.Decide(w, testutil.Now).Steps).To(ConsistOf(And(HaveField("Action", decide.Fence), HaveField("Chain.Links", 2))))
}

func TestAChainFollowsAWorkloadThatOnlyItsLinksRun(t *testing.T) {
	killedTwice := func(p *nodepool.Pool) {
		p.State.Strikes = nodepool.Strikes{Rows: map[nodepool.Key][]nodepool.Strike{nodepool.ByWorkload.Key("killer"): {strike(hour, 30*minute), strike(25*minute, 15*minute)}}}
	}
	for name, tc := range map[string]struct {
		received, elsewhere machine.Pod
		held                bool
	}{
		"only here":                    {podOf("killer", 9*minute), podOf("web", hour), true},
		"elsewhere, but only just":     {podOf("killer", 9*minute), podOf("killer", minute), true},
		"on a healthy node too":        {podOf("killer", 9*minute), podOf("killer", hour), false},
		"here before the earlier loss": {podOf("killer", hour), podOf("web", hour), false},
		"another workload":             {podOf("batch", 9*minute), podOf("web", hour), false},
	} {
		t.Run(name, func(t *testing.T) {
			w := world(with(killedTwice), append(machines{newMachine("m", testutil.Silent(5*minute))}, well(9)...))
			w.Machines[0].Load = &machine.Load{Workload: true, Pods: []machine.Pod{tc.received}}
			w.Machines[1].Load = &machine.Load{Workload: true, Pods: []machine.Pod{tc.elsewhere}}
			g, decided := NewWithT(t), decide.Decide(w, testutil.Now)
			g.Expect(summary(decided)).To(Equal(lo.Ternary(tc.held, "m Hold chain", "m Fence")))
			g.Expect(decided.Pools["pool"].Backoff.Closed(testutil.Now, nodepool.ByWorkload.Key("killer"))).To(Equal(tc.held))
		})
	}
}

func TestUnrelatedFailuresDoNotStopAWorkload(t *testing.T) {
	for name, elsewhere := range map[string]machine.Pod{"that has run for long": podOf("web", hour), "whose pods are short-lived": podOf("web", minute)} {
		t.Run(name, func(t *testing.T) {
			failed := func(name string, ago time.Duration) machine.Machine {
				return newMachine(name, vetoed, testutil.Silent(ago))
			}
			g, w := NewWithT(t), world(nil, append(machines{failed("a", 50*minute), failed("b", 30*minute), failed("c", 5*minute)}, well(30)...))
			for i, age := range []time.Duration{55 * minute, 35 * minute, 10 * minute} {
				w.Machines[i].Load = &machine.Load{Workload: true, Pods: []machine.Pod{podOf("web", age)}}
			}
			for i := range 4 {
				w.Machines[3+i].Load = &machine.Load{Workload: true, Pods: []machine.Pod{elsewhere}}
			}
			first := decide.Decide(w, testutil.Now).Pools["pool"].State
			w.Pools["pool"].State = first
			again := decide.Decide(w, testutil.Now).Pools["pool"]
			g.Expect(again.Backoff.Delays).To(BeEmpty())
			g.Expect(again.State.Equal(first)).To(BeTrue(), "or it would be written on every pass")
		})
	}
}

func TestReplacementsThatTheCloudFindsDeadSlowTheLaunches(t *testing.T) {
	w := world(with(lost(loss(1, 20*minute, of("gone")))), append(well(9), newMachine("m", testutil.Healthy(19*minute), testutil.Replacing("gone"), stopped)))
	NewWithT(t).Expect(decide.Decide(w, testutil.Now).Pools["pool"].State.Strikes.Rows[nodepool.WholePool]).To(ConsistOf(HaveField("Late", true)))
}

func TestARequestBeforeAMachineHasServedIsAFailedLaunch(t *testing.T) {
	failures := func(options ...testutil.Option) []nodepool.Strike {
		return decide.Decide(world(nil, machines{newMachine("m", options...)}), testutil.Now).Pools["pool"].State.Strikes.Rows[nodepool.WholePool]
	}
	g := NewWithT(t)
	g.Expect(failures(testutil.Uninitialized(minute), flagged)).To(ConsistOf(HaveField("FailedAt", testutil.Ago(minute))))
	g.Expect(failures(testutil.Uninitialized(minute))).To(BeEmpty())
	g.Expect(failures(testutil.Healthy(minute), flagged)).To(BeEmpty())
}
