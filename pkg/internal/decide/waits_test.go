package decide_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func waiting(w machine.Wait) testutil.Option {
	return func(m *machine.Machine) { machine.WaitOf.Set(m.Claim, w) }
}

func nodeless(m *machine.Machine) { m.Node = nil }

func TestWaits(t *testing.T) {
	refused, draining := machine.Wait{For: machine.AwaitCloud, Error: "protected"}, machine.WaitFor(machine.AwaitPods, []machine.Blocker{{Name: "a/b"}}, testutil.Now.Add(hour))
	stocksDeadline := testutil.Annotated(v1.NodeClaimTerminationTimestampAnnotationKey, "2030-01-07T13:00:00Z")
	missingFor := func(d time.Duration) testutil.Option {
		return testutil.Stored(machine.HistoryOf, machine.History{"Ready": {Status: "Unknown", Reason: "NodeNotFound", At: testutil.Ago(d), BadSince: testutil.Ago(d)}})
	}
	play(t, 20, []scene{
		{name: "a refusal frees the slot", pool: with(budget("1")), machines: machines{newMachine("a", dead, idle, testutil.Repairing(), testutil.Deleted, waiting(refused)), newMachine("b", sick)},
			want: "a Leave, b Replace", why: "until the cloud terminates the instance, which it refuses to do: protected"},
		{name: "a drain does not", pool: with(budget("1")), machines: machines{newMachine("a", testutil.Deleted, waiting(draining), stocksDeadline), newMachine("b", sick)},
			want: "a Leave, b Hold budget", why: "waits for the pod a/b to stop, until 2030-01-07T13:00:00Z"},
		{name: "a Node that has just gone", machines: machines{newMachine("a", nodeless)}, want: "a Wait", why: "due at 2030-01-07T12:05:00Z"},
		{name: "a Node that went long ago", machines: machines{newMachine("a", nodeless, missingFor(hour))}, want: "a Fence"},
		{name: "a Node that went with its NodeClaim", machines: machines{newMachine("a", nodeless, testutil.Deleted)}},
	})
}

func TestShiftedZone(t *testing.T) {
	g := NewWithT(t)
	w := world(with(budget("2")), append(well(30), newMachine("begun", sick, testutil.Repairing(), testutil.InZone("b")), newMachine("held", dead, testutil.InZone("b")), newMachine("other", dead)))
	w.Machines, w.Shifted = append(w.Machines, lo.Times(10, func(i int) machine.Machine { return newMachine(fmt.Sprint("b", i), testutil.InZone("b")) })...), map[string]bool{"b": true}
	decided := decide.Decide(w, testutil.Now)
	g.Expect(summary(decided)).To(Equal("begun CallOff zonal_shift, held Hold zonal_shift, other Fence"))
	g.Expect(decided.Pools["pool"].State.ShiftedZones).To(ConsistOf("b"))
}
