package histories_test

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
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
	// Static is how far a static pool's limit lies above its size, plus one. It is zero for any other pool.
	Static   int
	Settings settings
	Workload workload
}

// settings are the parts of a repair block that bear on a workload.
type settings struct {
	// Cordon is the action for a broken node, Never the bound of a drain, and Release what becomes of local volumes.
	Cordon, Never, Release bool
}

func (s settings) compile(block v1alpha1.Repair) *nodepool.Config {
	if s.Cordon {
		block.Policies = []v1alpha1.Policy{{ConditionType: broken, ConditionStatus: corev1.ConditionTrue, Action: v1alpha1.ActionCordon}}
	}
	if s.Never {
		block.TerminationGracePeriod = v1alpha1.Never
	}
	if s.Release {
		block.LocalVolumes = v1alpha1.LocalVolumesRelease
	}
	return testutil.Config(block, providerPolicies...)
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
		"pause", "shift", "stop", "check", "stock", "stock", "replicas", "replicas", "crash", "interrupt", "interrupt",
	}
	pools = rapid.Custom(func(t *rapid.T) poolSpec {
		return poolSpec{
			Nodes: rapid.IntRange(1, 6).Draw(t, "nodes"), Preserve: rapid.IntRange(0, 1).Draw(t, "preserve"),
			Budget: rapid.SampledFrom(budgets).Draw(t, "budget"), Prewarm: rapid.Bool().Draw(t, "prewarm"),
			Static:   max(evenly(t, 16)-12, 0),
			Settings: settings{Cordon: oneIn(t, 8), Never: oneIn(t, 8), Release: oneIn(t, 4)},
			Workload: workloads.Draw(t, "workload"),
		}
	})
	workloads = rapid.Custom(func(t *rapid.T) workload {
		w := workload{Owner: []owner{plain, plain, plain, deployment, parallel, quorum, orderedReady, orderedReady}[evenly(t, 8)]}
		w.Protected, w.Slow, w.Stubborn = oneIn(t, 8), oneIn(t, 8), oneIn(t, 8)
		if w.Owner != plain {
			w.Spares = []spares{noPDB, one, one, one, minority, minority, none, none}[evenly(t, 8)]
			w.Local, w.Evicted = w.stateful() && oneIn(t, 4), oneIn(t, 2)
		}
		return w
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

func oneIn(t *rapid.T, n int) bool { return evenly(t, n) == n-1 }

func newCluster(specs []poolSpec, under product) *cluster {
	c := &cluster{now: testutil.Now.Add(-48 * time.Hour), process: process{product: under}}
	for i, spec := range specs {
		p := &pool{Pool: testutil.Pool("p"+strconv.Itoa(i), spec.Budget, v1alpha1.Repair{}), pods: spec.Nodes}
		p.workload, p.settings, p.crashing, p.taken = spec.Workload, spec.Settings, map[int]bool{}, map[int]types.UID{}
		p.Config = p.compile(v1alpha1.Repair{Prewarm: spec.Prewarm, Preserve: &v1alpha1.Preserve{Nodes: int32(spec.Preserve), Duration: "20m"}})
		p.UID, p.ResourceVersion = types.UID(p.Name), "1"
		c.pools = append(c.pools, p)
		if spec.Static > 0 {
			p.headroom = spec.Static - 1
			c.resize(p)
		}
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
		c.attend()
	}
	c.violate(c.unfinished())
	return c.violation
}
