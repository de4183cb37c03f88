package decide_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestStorms(t *testing.T) {
	a, b, c := newMachine("a", dead), newMachine("b", dead), newMachine("c", dead)
	proof := storming(nodepool.Storm{Proofs: map[string]metav1.Time{"gone": testutil.Ago(minute)}})
	late := func(m *machine.Machine) { m.Claim.CreationTimestamp = testutil.Ago(10 * minute) }
	returned := func(ago time.Duration) machine.Machine {
		return newMachine("back", testutil.Condition("Ready", "True", "", ago),
			testutil.Stored(machine.HistoryOf, machine.History{"Ready": {Status: "Unknown", At: testutil.Ago(hour), BadSince: testutil.Ago(hour)}}))
	}
	play(t, 1, []scene{
		{"one at a time", nil, machines{a, b}, "a Replace on proof, b Hold storm", ""},
		{"the tolerated count", nil, machines{a, newMachine("b", testutil.Silent(0))}, "a Replace on proof, b Wait", ""},
		{"the booting do not", nil, machines{a, newMachine("b", testutil.Uninitialized(minute), testutil.Silent(0))}, "a Fence", ""},
		{"nor the leaving", nil, machines{a, newMachine("b", dead, idle, testutil.Deleted)}, "b Leave, a Fence", ""},
		{"unless it has pods to lose", nil, machines{a, newMachine("b", dead, testutil.Deleted)}, "b Leave storm, a Replace on proof", "until the pool has made a healthy node"},
		{"which go on proof", nil, machines{a, newMachine("b", dead, testutil.Deleted), newMachine("new", testutil.Healthy(minute))}, "b Fence, a Replace on proof", ""},
		{"or on the cloud's word", nil, machines{a, newMachine("b", hung, testutil.Deleted)}, "b Fence, a Replace on proof", ""},
		{"all expire in a partition", nil, machines{newMachine("a", dead, testutil.Deleted), newMachine("b", dead, testutil.Deleted)}, "a Leave storm, b Leave storm", ""},
		{"a held one lends its slot to the proof", with(budget("1")), machines{newMachine("a", sick), newMachine("b", dead, draining(10*minute))}, "b Leave storm, a Replace on proof", ""},
		{"a drain has no turn", nil, machines{a, b, old(sick, testutil.Deleted)}, "old Leave, a Replace on proof, b Hold storm", ""},
		{"no reboots", with(rebootWhenSick), machines{newMachine("a", sick), newMachine("b", sick)}, "a Replace on proof, b Hold storm", ""},
		{"a proof doubles", with(proof), machines{a, b, c}, "a Replace on proof, b Replace on proof, c Hold storm", ""},
		{"up to the budget", with(proof, budget("1")), machines{a, b}, "a Replace on proof, b Hold budget", ""},
		{"failed launches back off", with(failedTwice(2*minute-second), storming(nodepool.Storm{})), machines{a, b}, "a Hold backoff, b Hold backoff", "12:00:01Z"},
		{"the dead wait for a new node", nil, machines{old(dead), replacement(testutil.Uninitialized(0)), b}, "old Await, b Hold storm", ""},
		{"and go once it is up", nil, machines{old(dead), replacement(testutil.Healthy(0)), b}, "old Commit, b Hold storm", ""},
		{"unless it joined late", nil, machines{old(dead), replacement(testutil.Healthy(0), late), b}, "old Await, b Hold storm", "12:05:00Z"},
		{"the sick wait for probation", nil, machines{old(sick), replacement(testutil.Healthy(5*minute - second)), b}, "old Await, b Hold storm", ""},
		{"and go after it", nil, machines{old(sick), replacement(testutil.Healthy(5 * minute)), b}, "old Commit, b Hold storm", ""},
		{"another pool is no proof", nil, machines{old(dead), replacement(testutil.InPool("other")), b}, "old CallOff, b Hold storm", "on proof"},
		{"a fence overtaken by a storm", nil, machines{newMachine("a", dead, testutil.Repairing()), b}, "a CallOff, b Hold storm", ""},
		{"while nodes come back", with(storming(nodepool.Storm{})), machines{a, b, returned(5*minute - second)}, "a Hold storm, b Hold storm", "coming back"},
		{"unless a person asks", with(storming(nodepool.Storm{})), machines{newMachine("a", dead, flagged), b, returned(minute)}, "a Replace on proof, b Hold storm", ""},
		{"once they have stopped", with(storming(nodepool.Storm{})), machines{a, b, returned(5 * minute)}, "a Replace on proof, b Hold storm", ""},
		{"cooling down", with(storming(nodepool.Storm{CalmSince: testutil.Ago(5*minute - second)})), machines{a}, "a Replace on proof", ""},
		{"over", with(storming(nodepool.Storm{CalmSince: testutil.Ago(5 * minute)})), machines{a}, "a Fence", ""},
	})
}

func TestOneNodePoolsTakeTurns(t *testing.T) {
	for first, want := range map[v1alpha1.Mode]string{
		v1alpha1.ModeEnabled:  "a Replace on proof, b Hold storm, c Hold storm",
		v1alpha1.ModeDryRun:   "a Replace on proof dry, b Replace on proof, c Hold storm",
		v1alpha1.ModeDisabled: "a Hold disabled, b Replace on proof, c Hold storm",
	} {
		w := world(nil, nil)
		for _, name := range []string{"a", "b", "c"} {
			w.Pools[name] = testutil.Pool(name, "10%", v1alpha1.Repair{})
			w.Machines = append(w.Machines, newMachine(name, dead, testutil.InPool(name), testutil.InZone(name)))
		}
		mode(first)(w.Pools["a"])
		NewWithT(t).Expect(summary(decide.Decide(w, testutil.Now))).To(Equal(want))
	}
}

func TestOnlyFailuresCloseInTimeMakeAStorm(t *testing.T) {
	paused := testutil.Pool("paused", "10%", v1alpha1.Repair{})
	paused.Pause = &nodepool.Pause{}
	for ago, want := range map[time.Duration]decide.Action{6 * minute: decide.Replace, 48 * hour: decide.Fence} {
		g, w := NewWithT(t), world(nil, append(well(3), newMachine("m", testutil.Silent(5*minute)), newMachine("idle", testutil.Silent(ago), testutil.InPool("paused"))))
		w.Pools["paused"], w.OtherNodes = paused, []*corev1.Node{newMachine("bare-metal", testutil.Silent(ago)).Node}
		decided := decide.Decide(w, testutil.Now)
		g.Expect(decided.Steps).To(ContainElement(And(HaveField("Claim.Name", "m"), HaveField("Action", want))))
		if want == decide.Replace {
			g.Expect(decided.Pools["pool"].DescribeStorm()).To(ContainSubstring("outside the pool: bare-metal, idle"))
		}
	}
}

func TestAZoneThatIsDown(t *testing.T) {
	g := NewWithT(t)
	down := testutil.InZone("down")
	pool := decide.Decide(world(nil, append(well(20), newMachine("a", dead, down), newMachine("b", dead, down))), testutil.Now).Pools["pool"]
	g.Expect(pool.FailingZones).To(ConsistOf("down"))
	g.Expect(pool.DescribeStorm()).To(HavePrefix("Unhealthy nodes: 2 of 2 in zone down. Repairing 1 at a time"))
	g.Expect(pool.DescribeStorm()).To(HaveSuffix("avoid down"))
}

func TestNodesThatAreNotOursCount(t *testing.T) {
	g := NewWithT(t)
	w := world(nil, machines{newMachine("m", dead), newMachine("stock", dead, testutil.InPool("stock"))})
	g.Expect(summary(decide.Decide(w, testutil.Now))).To(Equal("m Replace on proof"))
	w.Machines, w.OtherNodes = w.Machines[:1], []*corev1.Node{newMachine("other", dead).Node}
	g.Expect(summary(decide.Decide(w, testutil.Now))).To(Equal("m Replace on proof"))
	w.OtherNodes = []*corev1.Node{newMachine("booting", testutil.Uninitialized(0), testutil.NotReady(0)).Node}
	g.Expect(summary(decide.Decide(w, testutil.Now))).To(Equal("m Fence"))
}

func TestAZoneStaysDownForAsLongAsItsStorm(t *testing.T) {
	g := NewWithT(t)
	down := testutil.InZone("down")
	w := world(nil, append(well(20), newMachine("a", dead, down), newMachine("b", dead, down)))
	decide := func(after time.Duration) []string {
		pool := decide.Decide(w, testutil.Now.Add(after)).Pools["pool"]
		w.Pools["pool"].State = pool.State
		return pool.FailingZones
	}
	g.Expect(decide(0)).To(ConsistOf("down"))
	w.Machines = w.Machines[:21]
	g.Expect(decide(minute)).To(ConsistOf("down"), "one dead node is left")
	w.Machines = w.Machines[:20]
	g.Expect(decide(2*minute)).To(ConsistOf("down"), "none is")
	w.Machines = well(20, dead)
	decide(3 * minute)
	w.Machines = well(20)
	g.Expect(decide(4*minute)).To(ConsistOf("down"), "every other node has been silent for a moment")
	decide(9 * minute)
	g.Expect(decide(9 * minute)).To(BeEmpty())
}
