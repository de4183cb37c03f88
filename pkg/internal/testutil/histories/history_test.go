package histories_test

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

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
		return history{rapid.SliceOfN(pools, 1, 3).Draw(t, "pools"), rapid.SliceOfN(events, 2, 10).Draw(t, "events")}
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

func newCluster(specs []poolSpec, under decisions) *cluster {
	c := &cluster{now: testutil.Now.Add(-48 * time.Hour), controller: controller{decisions: under}}
	for i, spec := range specs {
		p := &pool{Pool: testutil.Pool("p"+strconv.Itoa(i), spec.Budget, v1alpha1.Repair{}), pods: spec.Nodes}
		p.Config = testutil.Config(v1alpha1.Repair{Prewarm: spec.Prewarm, Preserve: &v1alpha1.Preserve{Nodes: int32(spec.Preserve), Duration: "20m"}}, providerPolicies...)
		c.pools = append(c.pools, p)
		for range spec.Nodes {
			c.create(p, zones[c.launched%len(zones)])
		}
	}
	c.run(48*time.Hour, false)
	return c
}

// play returns the first violation in the history and its aftermath, or nil.
func play(h history, under decisions) *violation {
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

func (c *cluster) apply(e event) {
	p := c.pools[e.Target%len(c.pools)]
	switch e.Kind {
	case "partition":
		c.partitioned = !c.partitioned
	case "zone":
		c.downZone = zones[e.Target%len(zones)]
	case "lie":
		c.lying = !c.lying
	case "capacity":
		c.noCapacity = !c.noCapacity
	case "heal":
		c.partitioned, c.lying, c.noCapacity, c.downZone = false, false, false, ""
	case "half":
		for i, m := range c.machines {
			m.dead = m.dead || (i+e.Choice)%2 == 0
		}
	case "image":
		p.image = image((e.Choice + 1) % 4)
		// Otherwise the cause lies outside the NodeClass.
		if e.Choice < 4 {
			p.Fingerprint += "+"
		}
		p.excuse()
	case "rollout":
		// Long enough for several launches in a row to fail, which single events rarely add up to.
		p.image, p.pods = neverJoins+image(e.Choice%2), p.pods+2
		p.excuse()
		c.run(90*time.Minute, true)
	case "retry":
		metav1.SetMetaDataAnnotation(&p.ObjectMeta, v1alpha1.RetryAnnotationKey, "")
		p.excuse()
	case "mode":
		p.setMode(e.Choice % 5)
	case "budget":
		p.Spec.Disruption.Budgets[0].Nodes = budgets[e.Choice%len(budgets)]
	case "scale":
		p.pods += 1 + e.Choice%2
	case "lag":
		c.lag = 1 + e.Choice
	case "restart", "jump":
		c.restart()
	default:
		if n := len(c.machines); n > 0 {
			c.applyTo(c.machines[n-1-e.Target%n], e)
		}
	}
}

func (c *cluster) applyTo(m *host, e event) {
	switch e.Kind {
	case "die":
		m.dead = true
	case "not ready":
		m.notReady = true
	case "break":
		m.broken = true
	case "hang":
		m.hung, m.incurable = true, e.Choice%2 == 1
	case "recover":
		m.dead, m.notReady, m.broken, m.hung = false, false, false, false
	case "flap":
		for range 2 + e.Choice%6 {
			m.notReady = !m.notReady
			c.run(20*time.Second, true)
		}
	case "veto":
		testutil.Annotated(v1.DoNotRepairAnnotationKey, strconv.FormatBool(!m.vetoed()))(&m.Machine)
	case "request":
		testutil.Annotated(v1alpha1.RequestedAnnotationKey, "model")(&m.Machine)
	case "squat":
		m.workload = m.workload || m.Node != nil && !m.leaving()
	case "drift":
		if m.serving() && !m.repairing {
			m.Marked, m.drifting = true, true
		}
	case "delete":
		if !m.Deleting() {
			c.remove(m)
		}
	case "lose":
		m.terminating, m.busyUntil = true, c.now
	default:
		panic(fmt.Sprintf("unknown event %q", e.Kind))
	}
}

// setMode picks DryRun, an invalid block, no block, Disabled or Enabled.
func (p *pool) setMode(choice int) {
	mode := []v1alpha1.Mode{v1alpha1.ModeDryRun, v1alpha1.ModeDisabled, "", v1alpha1.ModeDisabled, v1alpha1.ModeEnabled}[choice]
	p.Config, p.Invalid, p.stormSeenAt = testutil.Config(v1alpha1.Repair{Mode: mode}, providerPolicies...), nil, time.Time{}
	switch choice {
	case 1:
		p.Invalid = errors.New("bad regex")
	case 2:
		p.Config = nil
	}
	p.excuse()
}

// stopFaults ends every shared cause and lifts every hold. Broken machines stay broken, and pools that are invalid or
// have no block stay so: the others must heal around them.
func (c *cluster) stopFaults() {
	c.apply(event{Kind: "heal"})
	c.restart()
	for _, p := range c.pools {
		if p.OptedIn() && p.Invalid == nil && !p.Enabled() {
			p.setMode(4)
		}
		if budget := &p.Spec.Disruption.Budgets[0]; budget.Nodes == "0" {
			budget.Nodes = "1"
		}
		p.image = goodImage
		p.excuse()
	}
	for _, m := range c.machines {
		delete(m.Claim.Annotations, v1.DoNotRepairAnnotationKey)
	}
}
