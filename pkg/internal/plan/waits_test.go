package plan_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

func waiting(w stored.Wait) model.Option {
	return func(m *plan.Machine) { stored.WaitOf.Set(m.Claim, w) }
}

func nodeless(m *plan.Machine) { m.Node = nil }

func TestWaits(t *testing.T) {
	refused, draining := stored.Wait{For: stored.AwaitCloud, Error: "protected"}, stored.WaitFor(stored.AwaitPods, []stored.Blocker{{Name: "a/b"}}, model.Now.Add(hour))
	missingFor := func(d time.Duration) model.Option {
		return model.Stored(stored.HistoryOf, stored.History{"Ready": {Status: "Unknown", Reason: "NodeNotFound", At: model.Ago(d), BadSince: model.Ago(d)}})
	}
	play(t, 20, []scene{
		{name: "a refusal frees the slot", pool: with(budget("1")), machines: machines{machine("a", dead, model.Repairing(), model.Deleted, waiting(refused)), machine("b", dead)},
			want: "a Leave, b Fence", why: "until the cloud terminates the instance, which it refuses to do: protected"},
		{name: "a drain does not", pool: with(budget("1")), machines: machines{machine("a", model.Deleted, waiting(draining)), machine("b", dead)},
			want: "a Leave, b Hold budget", why: "waits for the pod a/b to stop, until 2030-01-07T13:00:00Z"},
		{name: "a Node that has just gone", machines: machines{machine("a", nodeless)}, want: "a Wait", why: "due at 2030-01-07T12:05:00Z"},
		{name: "a Node that went long ago", machines: machines{machine("a", nodeless, missingFor(hour))}, want: "a Fence"},
		{name: "a Node that went with its NodeClaim", machines: machines{machine("a", nodeless, model.Deleted)}},
	})
}

func TestShiftedZone(t *testing.T) {
	g := NewWithT(t)
	w := world(with(budget("2")), append(well(30), machine("begun", sick, model.Repairing(), model.InZone("b")), machine("held", dead, model.InZone("b")), machine("other", dead)))
	w.Machines, w.Shifted = append(w.Machines, lo.Times(10, func(i int) plan.Machine { return machine(fmt.Sprint("b", i), model.InZone("b")) })...), map[string]bool{"b": true}
	decided := plan.Decide(w, model.Now)
	g.Expect(summary(decided)).To(Equal("begun CallOff, held Hold zonal_shift, other Fence"))
	g.Expect(decided.Pools["pool"].State.ShiftedZones).To(ConsistOf("b"))
}
