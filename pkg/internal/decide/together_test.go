package decide_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// changed makes it a Ready machine that was seen to fall silent and come back that long ago, in turns.
func changed(agos ...time.Duration) testutil.Option {
	changes := lo.Map(agos, func(ago time.Duration, _ int) metav1.Time { return testutil.Ago(ago) })
	last := changes[len(changes)-1]
	return func(m *machine.Machine) {
		testutil.SetNodeCondition(m.Node, corev1.NodeReady, corev1.ConditionTrue, "", last.Time)
		machine.HistoryOf.Set(m.Claim, machine.History{corev1.NodeReady: {Status: corev1.ConditionTrue, At: last, ReturnedAt: last, Changes: changes}})
	}
}

func several(prefix string, n int, options ...testutil.Option) machines {
	return lo.Times(n, func(i int) machine.Machine { return newMachine(fmt.Sprint(prefix, i), options...) })
}

func TestAChangeInAStormIsNoFlap(t *testing.T) {
	minutes := func(all ...time.Duration) testutil.Option {
		return changed(lo.Map(all, func(n time.Duration, _ int) time.Duration { return n * minute })...)
	}
	storm := func(since, until time.Duration) []poolEdit {
		return with(func(p *nodepool.Pool) {
			*p = *p.WithState(nodepool.State{PastStorms: []nodepool.Span{{Since: testutil.Ago(since), Until: testutil.Ago(until)}}})
		})
	}
	thrice := minutes(20, 19, 15, 14, 10, 9)
	play(t, 9, []scene{
		{"with no storm", nil, several("m", 1, thrice), "m0 Replace", ""},
		{"in one", storm(20*minute, 4*minute), several("m", 4, thrice), "", ""},
		{"just before it was seen", storm(9*minute-30*second, minute), several("m", 1, thrice), "", ""},
		{"its own changes still count", storm(3*minute, minute), several("m", 1, minutes(20, 19, 15, 14, 10, 9, 3, 2)), "m0 Replace", ""},
	})
}

func TestAStormIsRememberedForTheFlappingWindow(t *testing.T) {
	g, w := NewWithT(t), world(with(storming(nodepool.Storm{CalmSince: testutil.Ago(5 * minute)})), well(3))
	after := func(d time.Duration) []nodepool.Span {
		w.Pools["pool"] = w.Pools["pool"].WithState(decide.Decide(w, testutil.Now.Add(d)).Pools["pool"].State)
		return w.Pools["pool"].Config.Storms
	}
	g.Expect(after(0)).To(HaveLen(1))
	g.Expect(after(w.Pools["pool"].Config.FlappingWindow - second)).To(HaveLen(1))
	g.Expect(after(w.Pools["pool"].Config.FlappingWindow)).To(BeEmpty())
}

func TestTheEndOfAStormThatWasMissed(t *testing.T) {
	back := func(ago time.Duration) testutil.Option {
		return testutil.Condition(corev1.NodeReady, corev1.ConditionTrue, "", ago)
	}
	last, foreign := several("m", 1, dead), testutil.InPool("stock")
	play(t, 0, []scene{
		{"the others are just back", nil, slices.Concat(last, several("back", 9, back(minute))), "m0 Hold storm", "coming back"},
		{"in another pool", nil, slices.Concat(last, several("back", 9, back(minute), foreign)), "m0 Hold storm", "coming back"},
		{"after a partition that was seen", nil, slices.Concat(last, several("back", 9, changed(20*minute, 19*minute), back(minute))), "m0 Hold storm", "coming back"},
		{"they have been for the probation", nil, slices.Concat(last, several("back", 9, back(5*minute))), "m0 Fence", ""},
		{"a new node is not one that is back", nil, append(last, newMachine("new", back(0), testutil.ClaimCondition("Initialized", "Unknown", minute))), "m0 Fence", ""},
		{"their clocks are ahead", nil, slices.Concat(last, several("back", 9, back(-8*hour))), "m0 Fence", ""},
		{"one stranger that keeps flapping", nil, append(several("m", 2, dead), newMachine("flaps", back(minute), foreign)), "m0 Replace on proof, m1 Hold storm", ""},
	})
}
