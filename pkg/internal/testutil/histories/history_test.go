package histories_test

import (
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// history is plain data, so that rapid can shrink and print it.
type history struct {
	Pools  []poolSpec
	Events []event
}

type poolSpec struct {
	Nodes, Preserve int
	Budget          string
	Prewarm         bool
}

type event struct {
	Kind string
	// Target picks the machine, pool or zone, and Choice the variant.
	Target, Choice int
	// CrashIn is the write at which the controller next dies, if above zero.
	CrashIn int
	// Then is how many seconds pass afterwards.
	Then int
}

var (
	budgets = []string{"1", "10%", "50%", "100%", "2", "0"}
	pauses  = []int{301, 1, 2, 30, 61, 90, 299, 302, 330, 365, 400, 700, 1000, 2000}
	kinds   = []string{
		"die", "not ready", "break", "image", "hang", "recover", "partition", "zone", "lie", "flap", "half", "heal", "lose",
		"veto", "request", "mode", "budget", "retry", "capacity", "scale", "squat", "drift", "delete", "jump", "lag", "restart", "rollout",
		"refuse", "misplace", "terminate", "stale", "clock", "blips", "unseen partition", "one by one", "curse", "spill",
	}
	pools = rapid.Custom(func(t *rapid.T) poolSpec {
		return poolSpec{rapid.IntRange(1, 6).Draw(t, "nodes"), rapid.IntRange(0, 1).Draw(t, "preserve"), rapid.SampledFrom(budgets).Draw(t, "budget"), rapid.Bool().Draw(t, "prewarm")}
	})
	events = rapid.Custom(func(t *rapid.T) event {
		return event{
			Kind: kinds[evenly(t, len(kinds))], Target: rapid.IntRange(0, 17).Draw(t, "target"),
			Choice: evenly(t, 12), CrashIn: rapid.IntRange(0, 8).Draw(t, "crash"),
			Then: pauses[evenly(t, len(pauses))],
		}
	})
	histories = rapid.Custom(func(t *rapid.T) history {
		return history{rapid.SliceOfN(pools, 1, 3).Draw(t, "pools"), rapid.SliceOfN(events, 2, 8).Draw(t, "events")}
	})
)

// evenly draws a number below n without rapid's taste for small ones, which would starve the end of a list.
func evenly(t *rapid.T, n int) int {
	bits := 0
	for range 7 {
		bits *= 2
		if rapid.Bool().Draw(t, "bit") {
			bits++
		}
	}
	return bits % n
}

func newCluster(specs []poolSpec, under product) *cluster {
	c := &cluster{now: testutil.Now.Add(-48 * time.Hour), process: process{product: under}}
	for i, spec := range specs {
		p := &pool{Pool: testutil.Pool("p"+strconv.Itoa(i), spec.Budget, v1alpha1.Repair{}), pods: spec.Nodes}
		p.Config = testutil.Config(v1alpha1.Repair{Prewarm: spec.Prewarm, Preserve: &v1alpha1.Preserve{Nodes: int32(spec.Preserve), Duration: "20m"}}, providerPolicies...)
		p.UID, p.ResourceVersion = types.UID(p.Name), "1"
		c.pools = append(c.pools, p)
		for range spec.Nodes {
			c.create(c.newName(), p, zones[c.launched%len(zones)], "")
		}
	}
	c.run(48*time.Hour, false)
	c.restart()
	return c
}

// play returns the first violation in the history and its aftermath, or nil.
func play(h history, under product) *violation {
	c := newCluster(h.Pools, under)
	for _, e := range h.Events {
		c.apply(e)
		c.audit, c.crashIn = true, e.CrashIn
		c.run(time.Duration(e.Then)*time.Second, e.Kind != "jump")
	}
	c.stopFaults()
	for range 24 {
		c.run(30*time.Minute, true)
		if broken, _ := c.unfinished(); broken == "" {
			return c.violation
		}
	}
	c.violate(c.unfinished())
	return c.violation
}
