package histories_test

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func (c *cluster) apply(e event) {
	p := c.pools[e.Target%len(c.pools)]
	for _, m := range c.machines {
		c.touch(m) // a poll may find anything changed
		c.restamp(m)
	}
	switch e.Kind {
	case "refuse":
		c.refusing = !c.refusing
	case "misplace":
		c.misplacing = !c.misplacing
	case "partition":
		c.partitioned = !c.partitioned
	case "zone":
		c.downZone = zones[e.Target%len(zones)]
	case "lie":
		c.lying = !c.lying
	case "capacity":
		c.noCapacity = !c.noCapacity
	case "heal":
		c.partitioned, c.lying, c.noCapacity, c.refusing = false, false, false, false
		c.downZone, c.shiftedZone = "", ""
		for _, p := range c.pools {
			p.killsAfter = 0
			clear(p.crashing)
		}
	case "half":
		for i, m := range c.machines {
			m.dead = m.dead || (i+e.Choice)%2 == 0
		}
	case "image":
		p.image = image((e.Choice + 1) % 4)
		// Otherwise the cause lies outside the NodeClass.
		if e.Choice < 4 {
			c.editPool(p, func(p *nodepool.Pool) { p.Fingerprint += "+" })
		}
		p.excuse()
	case "rollout":
		// Long enough for several launches in a row to fail, which single events rarely add up to.
		p.image, p.pods = neverJoins+image(e.Choice%2), p.pods+2
		p.excuse()
		c.run(90*time.Minute, true)
	case "retry":
		c.editPool(p, func(p *nodepool.Pool) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, v1alpha1.RetryAnnotationKey, "") })
		p.excuse()
		p.losses, p.counted = nil, nil
	case "mode":
		c.setMode(p, e.Choice%5)
	case "budget":
		c.setBudget(p, budgets[e.Choice%len(budgets)])
	case "scale":
		p.pods += 1 + e.Choice%2
	case "lag":
		c.lagUntil = c.now.Add(time.Duration(1+e.Choice) * time.Second)
	case "restart", "jump":
		c.restart()
	case "blips":
		c.blips(e)
	case "unseen partition":
		c.unseenPartition(e)
	case "one by one":
		c.oneByOne(p, e)
	case "curse":
		c.curse(p, e)
	case "replicas":
		c.hitReplicas(p, e)
	case "crash":
		p.crashing[e.Choice%p.pods] = true
		c.hitReplicas(p, e)
	case "stock":
		c.stockDeletes(p, e)
	case "spill":
		c.spill(p, e)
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
		m.hung, m.outcome = true, rebootOutcome(e.Choice%4)
	case "recover":
		m.dead, m.notReady, m.broken, m.hung = false, false, false, false
		m.stopped, m.failsCheck, m.unheard = false, false, false
	case "cut off":
		m.unheard = true
	case "stop":
		m.stopped = true
	case "check":
		m.failsCheck, m.dead = true, m.dead || e.Choice%2 == 0
	case "interrupt":
		c.interruptDrain(m, e)
	case "pause":
		c.setPause(m.pool, m.pool.Pause == nil)
		c.maybeAil(m, e)
	case "shift":
		c.shiftedZone = m.Zone()
		c.maybeAil(m, e)
	case "flap":
		for range 2 + e.Choice%6 {
			m.notReady = !m.notReady
			c.run(20*time.Second, true)
		}
	case "veto":
		c.setVeto(m, !m.vetoed())
		c.maybeAil(m, e)
	case "request":
		c.request(m)
	case "clock":
		m.clock = behind + nodeClock(e.Choice%4)
		c.applyTo(m, event{Kind: []string{"break", "not ready", "flap"}[e.Choice/4]})
	case "squat":
		if m.pool.Owner == plain && m.pod == nil && m.Node != nil && !m.leaving() {
			c.squat(m)
		}
	case "drift":
		if m.serving() && !m.repairing {
			m.marked, m.drifting = true, true
		}
	case "delete":
		c.deleteClaim(m)
	case "lose":
		c.removeClaim(m)
	case "terminate":
		m.endsAt, m.reportsEnd = c.now, e.Choice%2 == 1
	case "stale":
		c.changeBehindCache(m, e)
	default:
		panic(fmt.Sprintf("unknown event %q", e.Kind))
	}
}

// maybeAil mostly adds a fault, without which ruling a repair out shows nothing.
func (c *cluster) maybeAil(m *host, e event) {
	if e.Choice >= len(ailments) {
		c.applyTo(m, event{Kind: ailments[e.Choice%len(ailments)]})
	}
}

// changeBehindCache rules a repair out shortly before it would end the machine, and keeps that from the cache.
func (c *cluster) changeBehindCache(m *host, e event) {
	c.applyTo(m, event{Kind: []string{"die", "break", "hang"}[e.Choice%3]})
	c.run(toleration+[]time.Duration{-bootTime / 2, bootTime / 2}[e.Target%2], true)
	if m.gone || m.Node == nil {
		return
	}
	switch e.Choice / 3 {
	case 0:
		m.staleNode = m.Node
		c.applyTo(m, event{Kind: "recover"})
	case 1:
		m.staleNode = m.Node
		c.editNode(m, func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, v1.DoNotRepairAnnotationKey, "true")
		})
	default:
		m.pool.stale = m.pool.Pool
		if e.Target%4 < 2 {
			c.setMode(m.pool, []int{0, 3}[e.Choice/3%2])
		} else {
			c.setPause(m.pool, true)
		}
	}
	c.run(2*bootTime, true)
	c.catchUp()
}

// setMode picks DryRun, an invalid block, no block, Disabled or Enabled.
func (c *cluster) setMode(p *pool, choice int) {
	mode := []v1alpha1.Mode{v1alpha1.ModeDryRun, v1alpha1.ModeDisabled, "", v1alpha1.ModeDisabled, v1alpha1.ModeEnabled}[choice]
	config := p.compile(v1alpha1.Repair{Mode: mode})
	c.editPool(p, func(p *nodepool.Pool) {
		p.Config, p.Invalid = config, nil
		switch choice {
		case 1:
			p.Invalid = errors.New("bad regex")
		case 2:
			p.Config = nil
		}
	})
	c.watch(p)
	clear(p.taken)
	p.stormSeenAt, p.losses, p.counted = time.Time{}, nil, nil
	p.excuse()
}

func (c *cluster) request(m *host) {
	if !m.requested() {
		c.edit(m, testutil.Annotated(v1alpha1.RequestedAnnotationKey, "model"))
	}
}

func (c *cluster) setBudget(p *pool, nodes string) {
	c.editPool(p, func(p *nodepool.Pool) { p.Spec.Disruption.Budgets[0].Nodes = nodes })
}

func (c *cluster) setVeto(m *host, vetoed bool) {
	c.edit(m, func(m *machine.Machine) {
		testutil.Annotated(v1.DoNotRepairAnnotationKey, strconv.FormatBool(vetoed))(m)
		if m.Node != nil {
			delete(m.Node.Annotations, v1.DoNotRepairAnnotationKey)
		}
	})
}

// stopFaults ends every shared cause and lifts every hold. Broken machines stay broken, and pools that are invalid or
// have no block stay so: the others must heal around them.
func (c *cluster) stopFaults() {
	c.apply(event{Kind: "heal"})
	c.restart()
	for _, p := range c.pools {
		if p.OptedIn() && p.Invalid == nil && !p.Enabled() {
			c.setMode(p, 4)
		}
		if p.Spec.Disruption.Budgets[0].Nodes == "0" {
			c.setBudget(p, "1")
		}
		if p.Pause != nil {
			c.setPause(p, false)
		}
		p.image = goodImage
		p.excuse()
	}
	for _, m := range c.machines {
		if m.vetoed() {
			c.setVeto(m, false)
		}
	}
}
