package decide_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestChains(t *testing.T) {
	after := func(links int, ago time.Duration) []poolEdit { return with(lost(loss(1, ago, proven, inChain(links)))) }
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
		{"retry", append(after(9, 20*minute), retried), successor(20*minute, justDue), "m Fence", ""},
		{"a request waits from the machine's start", after(6, 20*minute), successor(20*minute, flagged), "m Hold chain", "until 2030-01-07T12:13:00Z"},
		{"so does flapping, which is always fresh", after(6, 20*minute), successor(20*minute, flapping), "m Hold chain", "until 2030-01-07T12:13:00Z"},
		{"the longest wait keeps its chain", after(9, hour+second), successor(hour+second, flagged), "m Hold chain", "10 machines in a row"},
	})
}

func TestAChainFollowsAWorkloadThatOnlyItsLinksRun(t *testing.T) {
	for name, tc := range map[string]struct {
		received, elsewhere machine.Pod
		suspects            []string
	}{
		"only here":                    {podOf("killer", 9*minute), podOf("web", hour), []string{"killer"}},
		"elsewhere, but only just":     {podOf("killer", 9*minute), podOf("killer", minute), []string{"killer"}},
		"on a healthy node too":        {podOf("killer", 9*minute), podOf("killer", hour), nil},
		"here before the earlier loss": {podOf("killer", hour), podOf("web", hour), nil},
		"another workload":             {podOf("batch", 9*minute), podOf("web", hour), nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := world(with(lost(loss(1, 10*minute, proven, inChain(2, "killer")))), append(machines{newMachine("m", testutil.Silent(5*minute))}, well(9)...))
			w.Machines[0].Load = &machine.Load{Workload: true, Pods: []machine.Pod{tc.received}}
			w.Machines[1].Load = &machine.Load{Workload: true, Pods: []machine.Pod{tc.elsewhere}}
			g, decided := NewWithT(t), decide.Decide(w, testutil.Now)
			g.Expect(summary(decided)).To(Equal(lo.Ternary(tc.suspects == nil, "m Fence", "m Hold chain")))
			g.Expect(decided.Pools["pool"].Backoff.Workloads).To(Equal(tc.suspects))
		})
	}
}

func TestARequestBeforeAMachineHasServedIsAFailedLaunch(t *testing.T) {
	failures := func(options ...testutil.Option) []nodepool.Failure {
		return decide.Decide(world(nil, machines{newMachine("m", options...)}), testutil.Now).Pools["pool"].State.Launches.Failures
	}
	g := NewWithT(t)
	g.Expect(failures(testutil.Uninitialized(minute), flagged)).To(ConsistOf(HaveField("FailedAt", testutil.Ago(minute))))
	g.Expect(failures(testutil.Uninitialized(minute))).To(BeEmpty())
	g.Expect(failures(testutil.Healthy(minute), flagged)).To(BeEmpty())
}
