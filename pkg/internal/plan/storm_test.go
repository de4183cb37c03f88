package plan_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

func TestStorms(t *testing.T) {
	a, b, c := machine("a", dead), machine("b", dead), machine("c", dead)
	proof := storming(stored.Storm{Proofs: map[string]metav1.Time{"gone": model.Ago(minute)}})
	late := func(m *plan.Machine) { m.Claim.CreationTimestamp = model.Ago(10 * minute) }
	returned := func(ago time.Duration) plan.Machine {
		return machine("back", model.Condition("Ready", "True", "", ago),
			model.Stored(stored.HistoryOf, stored.History{"Ready": {Status: "Unknown", At: model.Ago(hour), BadSince: model.Ago(hour)}}))
	}
	play(t, 1, []scene{
		{"one at a time", nil, machines{a, b}, "a Replace on proof, b Hold storm", ""},
		{"the tolerated count", nil, machines{a, machine("b", model.Silent(0))}, "a Replace on proof, b Wait", ""},
		{"the booting do not", nil, machines{a, machine("b", model.Uninitialized(minute), model.Silent(0))}, "a Fence", ""},
		{"nor the leaving", nil, machines{a, machine("b", dead, model.Deleted)}, "b Leave, a Fence", ""},
		{"no reboots", with(rebootWhenSick), machines{machine("a", sick), machine("b", sick)}, "a Replace on proof, b Hold storm", ""},
		{"a proof doubles", with(proof), machines{a, b, c}, "a Replace on proof, b Replace on proof, c Hold storm", ""},
		{"up to the budget", with(proof, budget("1")), machines{a, b}, "a Replace on proof, b Hold budget", ""},
		{"a failure backs off", with(storming(stored.Storm{FailedAt: model.Ago(2*minute - second)})), machines{a, b}, "a Hold storm, b Hold storm", "12:00:01Z"},
		{"and then goes on", with(storming(stored.Storm{FailedAt: model.Ago(2 * minute)})), machines{a, b}, "a Replace on proof, b Hold storm", ""},
		{"the dead wait for a new node", nil, machines{old(dead), replacement(model.Uninitialized(0)), b}, "old Await, b Hold storm", ""},
		{"and go once it is up", nil, machines{old(dead), replacement(model.Healthy(0)), b}, "old Commit, b Hold storm", ""},
		{"unless it joined late", nil, machines{old(dead), replacement(model.Healthy(0), late), b}, "old Await, b Hold storm", "12:05:00Z"},
		{"the sick wait for probation", nil, machines{old(sick), replacement(model.Healthy(5*minute - second)), b}, "old Await, b Hold storm", ""},
		{"and go after it", nil, machines{old(sick), replacement(model.Healthy(5 * minute)), b}, "old Commit, b Hold storm", ""},
		{"another pool is no proof", nil, machines{old(dead), replacement(model.InPool("other")), b}, "old CallOff, b Hold storm", "on proof"},
		{"a fence overtaken by a storm", nil, machines{machine("a", dead, model.Repairing()), b}, "a CallOff, b Hold storm", ""},
		{"while nodes come back", with(storming(stored.Storm{})), machines{a, b, returned(5*minute - second)}, "a Hold storm, b Hold storm", "coming back"},
		{"once they have stopped", with(storming(stored.Storm{})), machines{a, b, returned(5 * minute)}, "a Replace on proof, b Hold storm", ""},
		{"cooling down", with(storming(stored.Storm{CalmSince: model.Ago(5*minute - second)})), machines{a}, "a Replace on proof", ""},
		{"over", with(storming(stored.Storm{CalmSince: model.Ago(5 * minute)})), machines{a}, "a Fence", ""},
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
			w.Pools[name] = model.Pool(name, "10%", v1alpha1.Repair{})
			w.Machines = append(w.Machines, machine(name, dead, model.InPool(name), model.InZone(name)))
		}
		mode(first)(w.Pools["a"])
		NewWithT(t).Expect(summary(plan.Decide(w, model.Now))).To(Equal(want))
	}
}

func TestAZoneThatIsDown(t *testing.T) {
	g := NewWithT(t)
	down := model.InZone("down")
	pool := plan.Decide(world(nil, append(well(20), machine("a", dead, down), machine("b", dead, down))), model.Now).Pools["pool"]
	g.Expect(pool.FailingZones).To(ConsistOf("down"))
	g.Expect(pool.Storm).To(HavePrefix("Unhealthy nodes: 2 of 2 in zone down. Repairing 1 at a time"))
	g.Expect(pool.Storm).To(HaveSuffix("avoid down"))
}

func TestNodesThatAreNotOursCount(t *testing.T) {
	g := NewWithT(t)
	w := world(nil, machines{machine("m", dead), machine("stock", dead, model.InPool("stock"))})
	g.Expect(summary(plan.Decide(w, model.Now))).To(Equal("m Replace on proof"))
	w.Machines, w.OtherNodes = w.Machines[:1], []*corev1.Node{machine("other", dead).Node}
	g.Expect(summary(plan.Decide(w, model.Now))).To(Equal("m Replace on proof"))
	w.OtherNodes = []*corev1.Node{machine("booting", model.Uninitialized(0), model.NotReady(0)).Node}
	g.Expect(summary(plan.Decide(w, model.Now))).To(Equal("m Fence"))
}

func TestAZoneStaysDownForAsLongAsItsStorm(t *testing.T) {
	g := NewWithT(t)
	down := model.InZone("down")
	w := world(nil, append(well(20), machine("a", dead, down), machine("b", dead, down)))
	decide := func(after time.Duration) []string {
		pool := plan.Decide(w, model.Now.Add(after)).Pools["pool"]
		stored.StateOf.Set(w.Pools["pool"], pool.State)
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
