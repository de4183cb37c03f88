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

// The model's machines take a minute to boot, and the toleration is five.
func TestPrewarm(t *testing.T) {
	const early = 5*time.Minute - 62*time.Second
	warm := testutil.Stored(machine.RepairOf, machine.Repair{StartedAt: testutil.Ago(0), Replacements: []string{"new"}, Prewarm: true})
	spare := testutil.Machine("new", testutil.Healthy(0), testutil.Replacing("old"))
	type options = []testutil.Option
	for name, tc := range map[string]struct {
		old    options
		others []machine.Machine
		off    bool
		want   decide.Action
	}{
		"just too early":        {old: options{testutil.Silent(early - time.Second)}, want: decide.Wait},
		"one boot ahead":        {old: options{testutil.Silent(early)}, want: decide.Prewarm},
		"not asked for":         {old: options{testutil.Silent(early)}, off: true, want: decide.Wait},
		"vetoed":                {old: options{testutil.Silent(early), testutil.Annotated("karpenter.sh/do-not-repair", "true")}, want: decide.Wait},
		"behind one that's due": {old: options{testutil.Silent(early)}, others: []machine.Machine{testutil.Machine("due", testutil.NotReady(time.Hour))}, want: decide.Wait},
		"in a storm": {old: options{testutil.Silent(early)}, want: decide.Wait,
			others: []machine.Machine{testutil.Machine("x", testutil.Silent(0)), testutil.Machine("y", testutil.Silent(0)), testutil.Machine("z", testutil.Silent(0))}},
		"spare ready, not due": {old: options{testutil.Silent(5*time.Minute - time.Second), warm}, others: []machine.Machine{spare}, want: decide.Await},
		"spare ready, and due": {old: options{testutil.NotReady(5 * time.Minute), warm}, others: []machine.Machine{spare}, want: decide.Commit},
		"recovered":            {old: options{warm}, others: []machine.Machine{spare}, want: decide.CallOff},
		"switched off":         {old: options{testutil.Silent(early), warm}, others: []machine.Machine{spare}, off: true, want: decide.CallOff},
		"due much later now":   {old: options{testutil.Silent(0), warm}, others: []machine.Machine{spare}, want: decide.CallOff},
	} {
		machines := append(lo.Times(10, func(i int) machine.Machine { return testutil.Machine(string(rune('a' + i))) }), testutil.Machine("old", tc.old...))
		decided := decide.Decide(decide.World{
			Pools:    map[string]*nodepool.Pool{"pool": testutil.Pool("pool", "1", v1alpha1.Repair{Prewarm: !tc.off})},
			Machines: append(machines, tc.others...),
		}, testutil.Now)
		step, _ := lo.Find(decided.Steps, func(s decide.Step) bool { return s.Claim.Name == "old" })
		g := NewWithT(t)
		g.Expect(step.Action).To(Equal(tc.want), name)
		g.Expect(step.TakesSlot).To(Equal(tc.want == decide.Prewarm), name)
		if name == "just too early" {
			g.Expect(decided.RecheckAt).To(BeTemporally("==", testutil.Now.Add(time.Second)))
		}
	}
}
