package plan_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

// The model's machines take a minute to boot, and the toleration is five.
func TestPrewarm(t *testing.T) {
	const early = 5*time.Minute - 62*time.Second
	warm := model.Stored(stored.RepairOf, stored.Repair{StartedAt: model.Ago(0), Replacements: []string{"new"}, Prewarm: true})
	spare := model.Machine("new", model.Healthy(0), model.Replacing("old"))
	type options = []model.Option
	for name, tc := range map[string]struct {
		old    options
		others []plan.Machine
		off    bool
		want   plan.Action
	}{
		"just too early":        {old: options{model.Silent(early - time.Second)}, want: plan.Wait},
		"one boot ahead":        {old: options{model.Silent(early)}, want: plan.Prewarm},
		"not asked for":         {old: options{model.Silent(early)}, off: true, want: plan.Wait},
		"vetoed":                {old: options{model.Silent(early), model.Annotated("karpenter.sh/do-not-repair", "true")}, want: plan.Wait},
		"behind one that's due": {old: options{model.Silent(early)}, others: []plan.Machine{model.Machine("due", model.NotReady(time.Hour))}, want: plan.Wait},
		"in a storm": {old: options{model.Silent(early)}, want: plan.Wait,
			others: []plan.Machine{model.Machine("x", model.Silent(0)), model.Machine("y", model.Silent(0)), model.Machine("z", model.Silent(0))}},
		"spare ready, not due": {old: options{model.Silent(5*time.Minute - time.Second), warm}, others: []plan.Machine{spare}, want: plan.Await},
		"spare ready, and due": {old: options{model.NotReady(5 * time.Minute), warm}, others: []plan.Machine{spare}, want: plan.Commit},
		"recovered":            {old: options{warm}, others: []plan.Machine{spare}, want: plan.CallOff},
		"switched off":         {old: options{model.Silent(early), warm}, others: []plan.Machine{spare}, off: true, want: plan.CallOff},
		"due much later now":   {old: options{model.Silent(0), warm}, others: []plan.Machine{spare}, want: plan.CallOff},
	} {
		machines := append(lo.Times(10, func(i int) plan.Machine { return model.Machine(string(rune('a' + i))) }), model.Machine("old", tc.old...))
		decided := plan.Decide(plan.World{
			Pools:    map[string]*plan.Pool{"pool": model.Pool("pool", "1", v1alpha1.Repair{Prewarm: !tc.off})},
			Machines: append(machines, tc.others...), Load: func(string) plan.Load { return plan.Load{Workload: true} },
		}, model.Now)
		step, _ := lo.Find(decided.Steps, func(s plan.Step) bool { return s.Claim.Name == "old" })
		g := NewWithT(t)
		g.Expect(step.Action).To(Equal(tc.want), name)
		g.Expect(step.TakesSlot).To(Equal(tc.want == plan.Prewarm), name)
		if name == "just too early" {
			g.Expect(decided.RecheckAt).To(BeTemporally("==", model.Now.Add(time.Second)))
		}
	}
}
