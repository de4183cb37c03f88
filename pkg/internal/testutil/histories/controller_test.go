package histories_test

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// decisions is the code under test, which a test may swap for a sabotaged copy.
type decisions struct {
	decide func(decide.World, time.Time) decide.Plan
	gate   func(*nodepool.Pool, []machine.Machine, time.Time) backoff.Backoff
}

var genuine = decisions{decide.Decide, decide.BackoffOf}

type controller struct {
	decisions
	// crashIn counts down the writes to a crash, if it is above zero.
	crashIn        int
	crashed, wrote bool
	// lag is for how many passes the history tracker stays behind.
	lag int
	// audit asks the next pass for the checks that cost further decisions.
	audit bool
}

// write reports whether the controller lives to make one more write.
func (c *cluster) write() bool {
	if c.crashIn > 0 {
		c.crashIn--
		c.crashed = c.crashIn == 0
	}
	c.wrote = true
	return !c.crashed
}

func (c *cluster) restart() {
	c.crashed, c.audit = false, true
	for _, m := range c.machines {
		m.Marked, m.Setback, m.drifting = false, nil, false
	}
}

func (c *cluster) world() decide.World {
	w := decide.World{Pools: make(map[string]*nodepool.Pool, len(c.pools)), Machines: make([]machine.Machine, len(c.machines))}
	for _, p := range c.pools {
		w.Pools[p.Name] = p.Pool
	}
	for i, m := range c.machines {
		w.Machines[i] = m.Machine
	}
	w.Load = func(name string) machine.Load { return machine.Load{Workload: c.find(name).workload} }
	return w
}

// pass decides and acts once, and returns when to do so again.
func (c *cluster) pass() time.Time {
	decided := c.decide(c.world(), c.now)
	c.checkPlan(decided)
	c.storeStates(decided)
	c.track()
	if c.audit && !c.crashed {
		c.audit = false
		c.checkRestart(decided)
		c.checkIsolation()
	}
	// Only steps and launches change what the next pass decides.
	c.wrote = c.lag > 0
	for i := range decided.Steps {
		if step := &decided.Steps[i]; !step.DryRun && !c.crashed {
			c.take(step, c.find(step.Claim.Name), decided.Pools[step.PoolName()])
		}
	}
	for _, p := range c.pools {
		c.provision(p)
	}
	if c.crashed {
		c.restart()
		c.wrote = true
	}
	if c.wrote {
		return c.now.Add(time.Second)
	}
	return decided.RecheckAt
}

func (c *cluster) storeStates(decided decide.Plan) {
	for _, p := range c.pools {
		poolPlan := decided.Pools[p.Name]
		if poolPlan == nil || c.crashed {
			continue
		}
		if _, retry := p.Annotations[v1alpha1.RetryAnnotationKey]; retry || !nodepool.StateOf.Holds(p, poolPlan.State) {
			if !c.write() {
				return
			}
			nodepool.StateOf.Set(p, poolPlan.State)
			delete(p.Annotations, v1alpha1.RetryAnnotationKey)
		}
		c.noteStored(p)
	}
}

func (c *cluster) track() {
	if c.lag > 0 {
		c.lag--
		return
	}
	for _, m := range c.machines {
		if !m.pool.OptedIn() || c.crashed || m.trackAt.IsZero() || m.trackAt.After(c.now) || !m.serving() {
			continue
		}
		verdict := diagnosis.Diagnose(m.pool.Config, m.Claim, m.Node, c.now)
		if !machine.HistoryOf.Holds(m.Claim, verdict.History) {
			if !c.write() {
				return
			}
			machine.HistoryOf.Set(m.Claim, verdict.History)
		}
		m.noteTracked(verdict.RecheckAt)
	}
}

func (c *cluster) take(step *decide.Step, m *host, poolPlan *decide.PoolPlan) {
	switch step.Action {
	case decide.Fence, decide.Replace, decide.Prewarm:
		c.start(step, m, poolPlan)
	case decide.Commit, decide.Discard, decide.GiveBack, decide.Expire:
		c.end(step, m)
	case decide.CallOff:
		if c.write() {
			machine.RepairOf.Remove(m.Claim)
			m.repairing, m.Marked, m.drifting = false, false, false
			if step.Obstacle == decide.NoReplacement {
				m.Setback = &machine.Setback{Why: step.Why, RetryAt: c.now.Add(10 * time.Second), Due: step.Verdict.Due}
			}
		}
	case decide.Reboot:
		if c.write() {
			machine.Reboots.Set(m.Claim, append(diagnosis.RecentReboots(m.Claim, c.now), metav1.NewTime(c.now)))
		}
		if c.write() {
			m.rebooting, m.busyUntil = true, c.now.Add(bootTime)
			testutil.SetClaimCondition(m.Claim, v1.ConditionTypeRebooting, metav1.ConditionTrue, c.now)
		}
	case decide.Keep:
		if !m.parked && !m.busyUntil.After(c.now) && c.write() {
			preservation := machine.PreservationOf.Value(m.Claim)
			preservation.DrainBy = metav1.Time{}
			machine.PreservationOf.Set(m.Claim, preservation)
			machine.RepairOf.Remove(m.Claim)
			m.parked, m.repairing, m.Marked, m.workload = true, false, false, false
		}
	}
}

func (c *cluster) start(step *decide.Step, m *host, poolPlan *decide.PoolPlan) {
	fits := !m.workload || c.count(m.pool, func(o *host) bool { return !o.workload && o.room() && !o.faulty() }) > 0
	repair := machine.Repair{StartedAt: metav1.NewTime(c.now), Prewarm: step.Action == decide.Prewarm, Silent: step.Verdict.Fault.Kind == diagnosis.Dead}
	zone := ""
	if repair.Prewarm && fits {
		m.Setback, c.wrote = &machine.Setback{Why: "there is nothing to launch", RetryAt: c.now.Add(5 * time.Minute)}, true
		return
	}
	if step.OnProof || !fits {
		if zone = c.place(m.pool, poolPlan.FailingZones); zone != "" {
			repair.Replacements = []string{c.nextName()}
		} else if step.Action != decide.Fence {
			m.Setback, c.wrote = &machine.Setback{Why: "no replacement can be had", RetryAt: c.now.Add(5 * time.Minute), Due: step.Verdict.Due}, true
			return
		}
	}
	if !c.write() {
		return
	}
	machine.RepairOf.Set(m.Claim, repair)
	m.repairing = true
	if zone != "" && c.write() {
		replacement := c.launch(m.pool, zone)
		replacement.replaces = m.Claim.Name
		machine.Replaces.Set(replacement.Claim, []string{m.Claim.Name})
	}
	m.Marked, m.drifting = true, false
}

func (c *cluster) end(step *decide.Step, m *host) {
	if !c.write() {
		return
	}
	c.noteEnded(m)
	if !step.Preserve {
		c.remove(m)
		return
	}
	m.preserved, m.busyUntil = true, c.now.Add(shutdownTime)
	machine.PreservationOf.Set(m.Claim, machine.Preservation{
		Reason: step.Verdict.Fault.Reason, DrainBy: metav1.NewTime(m.busyUntil), Until: metav1.NewTime(c.now.Add(m.pool.Config.PreserveFor)),
	})
}

// provision launches for pending pods. Like upstream, it takes a machine that is still booting for room.
func (c *cluster) provision(p *pool) {
	room := c.count(p, func(m *host) bool { return !m.workload && !m.leaving() && (m.initializedAt.IsZero() || m.room()) })
	for range c.pending(p) - room {
		zone := c.place(p, nil)
		if zone == "" || c.crashed || !c.write() {
			return
		}
		c.launch(p, zone)
	}
}

// place returns the zone for a launch, which is empty if there can be none.
func (c *cluster) place(p *pool, avoid []string) string {
	if c.noCapacity {
		return ""
	}
	var gate backoff.Backoff
	if p.Enabled() {
		var members []machine.Machine
		for _, m := range c.machines {
			if m.pool == p {
				members = append(members, m.Machine)
			}
		}
		gate = c.gate(p.Pool, members, c.now)
	}
	best := ""
	for i := range zones {
		zone := zones[(c.launched+i)%len(zones)]
		if !gate.Closed(c.now) && gate.Allows(zone, "large", c.now) && (best == "" || slices.Contains(avoid, best)) {
			best = zone
		}
	}
	return best
}

func (c *cluster) launch(p *pool, zone string) *machine {
	c.checkLaunch(p, zone)
	return c.create(p, zone)
}
