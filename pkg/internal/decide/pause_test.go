package decide_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func paused(p *nodepool.Pool) { p.Pause = &nodepool.Pause{Reason: "network work", By: "admin"} }

func TestAPauseHoldsEveryWayToEndAMachine(t *testing.T) {
	over := testutil.Annotated(v1alpha1.PreservedKey, `{"until":"2020-01-01T00:00:00Z"}`)
	scenes := []scene{
		{"dead", nil, machines{newMachine("m", dead)}, "m Fence", ""},
		{"sick", nil, machines{newMachine("m", sick)}, "m Replace", ""},
		{"never joined", nil, machines{newMachine("m", testutil.Unregistered(hour), idle)}, "m Discard", ""},
		{"under way", nil, machines{old(sick), replacement(testutil.Healthy(minute))}, "old Commit", ""},
		{"spare", nil, machines{newMachine("old"), replacement(testutil.Healthy(minute), idle)}, "new GiveBack", ""},
		{"preserved", nil, machines{newMachine("m", over)}, "m Expire", ""},
	}
	play(t, 20, scenes)
	for i, want := range []string{"m Hold paused", "m Hold paused", "m Hold paused", "old CallOff paused", "", "m Keep"} {
		scenes[i].pool, scenes[i].want = with(paused), want
		if want != "" {
			scenes[i].why = "paused in the whole cluster by admin (network work), until `kubectl repair resume`"
		}
	}
	play(t, 20, scenes)
}

func TestAPauseKeepsTheBackoff(t *testing.T) {
	g := NewWithT(t)
	g.Expect(decide.Decide(world(with(failedTwice(0), paused), well(3)), testutil.Now).Pools["pool"].Backoff.Delays).NotTo(BeEmpty())
	play(t, 20, []scene{{"dry run", with(mode(v1alpha1.ModeDryRun), paused), machines{newMachine("m", dead)}, "m Hold paused dry", ""}})
}

func TestAPauseOfEitherPoolKeepsAFailedReplacement(t *testing.T) {
	for _, name := range []string{"none", "pool", "host"} {
		w := world(nil, append(well(20), newMachine("old"), replacement(testutil.InPool("host"), testutil.Unregistered(hour), idle)))
		w.Pools["host"] = testutil.Pool("host", "1", v1alpha1.Repair{})
		noBlock(w.Pools["host"])
		want := ContainSubstring("new Discard")
		if pool := w.Pools[name]; pool != nil {
			paused(pool)
			want = Not(want)
		}
		NewWithT(t).Expect(summary(decide.Decide(w, testutil.Now))).To(want, name)
	}
}
