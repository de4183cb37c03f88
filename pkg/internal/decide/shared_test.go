package decide_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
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

func TestASharedChangeIsNoEvidence(t *testing.T) {
	minutes := func(all ...time.Duration) testutil.Option {
		return changed(lo.Map(all, func(n time.Duration, _ int) time.Duration { return n * minute })...)
	}
	thrice := minutes(20, 19, 15, 14, 10, 9)
	play(t, 3, []scene{
		{"most of the cluster", nil, several("m", 4, thrice), "", ""},
		{"most of a zone", nil, several("m", 2, thrice, testutil.InZone("b")), "", ""},
		{"one node is never most", nil, several("m", 1, thrice, testutil.InZone("b")), "m0 Replace", ""},
		{"nor is half", nil, several("m", 3, thrice), "m0 Replace on proof, m1 Hold storm, m2 Hold storm", ""},
		{"always the last to come back", nil, append(several("m", 4, minutes(24, 23, 20, 19, 16, 15, 12, 11, 8, 7, 4, 3)),
			newMachine("slow", minutes(24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2))), "", ""},
		{"its own changes still count", nil, append(several("m", 4, minutes(3, 2)),
			newMachine("own", minutes(20, 19, 15, 14, 10, 9, 3, 2))), "own Replace", ""},
	})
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
		{"their clocks are ahead", nil, slices.Concat(last, several("back", 9, back(-8*hour))), "m0 Fence", ""},
		{"one stranger that keeps flapping", nil, append(several("m", 2, dead), newMachine("flaps", back(minute), foreign)), "m0 Replace on proof, m1 Hold storm", ""},
	})
}
