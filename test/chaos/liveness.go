package chaos

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

// patience is how long one leader may leave a due node without a word.
const patience = 20 * time.Second

// wait is a spell in which a machine was due and nothing was done about it.
type wait struct {
	claim string
	span
}

// state reports whether a machine waits for something, and from when that counts.
type state func(frame, claim) (from time.Time, is bool)

// checkExplained: a due node that is not being repaired says why.
func checkExplained(h history) (findings []finding) {
	for _, w := range h.longWaits(frame.neglected) {
		// A message is not repeated, so one from an earlier spell stands.
		if !slices.ContainsFunc(h.events, func(e event) bool {
			return e.object == w.claim && !e.at.After(w.to) && (e.reason == v1alpha1.EventBlocked || e.reason == v1alpha1.EventDryRun)
		}) {
			findings = append(findings, found(w.to, "%s was due from %s and no event said why it was held", w.claim, clock(w.from)))
		}
	}
	return findings
}

// longWaits returns the waits that outlasted patience under one leader, cut to that length.
func (h history) longWaits(in state) (long []wait) {
	for _, w := range h.waits(in) {
		for _, term := range h.terms {
			from := lo.Latest(w.from, term.from)
			if to := from.Add(patience); !to.After(w.to) && !to.After(term.to) {
				long = append(long, wait{w.claim, span{from, to}})
				break
			}
		}
	}
	return long
}

func (h history) waits(in state) (waits []wait) {
	dueAt := map[string]time.Time{}
	for i, f := range h.frames {
		for name, from := range dueAt {
			// Registering starts another clock.
			registers := !f.claims[name].registeredAt.Equal(h.frames[i-1].claims[name].registeredAt)
			if _, idle := in(f, f.claims[name]); !idle || registers || i == len(h.frames)-1 {
				waits = append(waits, wait{name, span{from, f.at}})
				delete(dueAt, name)
			}
		}
		for name, c := range f.claims {
			if at, idle := in(f, c); idle && dueAt[name].IsZero() {
				dueAt[name] = at
			}
		}
	}
	return waits
}

// neglected reports whether a machine is faulty with no repair under way, and when it is due at the latest.
func (f frame) neglected(c claim) (dueAt time.Time, idle bool) {
	switch {
	case !f.pools[c.pool].repairs() || c.repairing || c.rebooting || c.leaving() || c.launchedAt.IsZero():
		return time.Time{}, false
	case !c.initialized() && !c.rebooted && !c.registeredAt.IsZero():
		return lo.Latest(f.at, c.registeredAt.Add(initializationTimeout)), true
	case !c.initialized() && !c.rebooted:
		return lo.Latest(f.at, c.launchedAt.Add(registrationTimeout+initializationTimeout)), true
	}
	return f.at.Add(toleration), f.unhealthy(c)
}

// checkIsolation: while one pool's block is invalid, that pool still gets nodes and the others are still repaired.
func checkIsolation(h history) (findings []finding) {
	first := slices.IndexFunc(h.frames, func(f frame) bool { return f.pools[invalidPool].invalid })
	if first < 0 {
		return []finding{found(time.Time{}, "pool %s was never reported invalid", invalidPool)}
	}
	since := h.frames[first].at
	if !slices.ContainsFunc(h.steps(claim.initialized), func(s step) bool { return s.claim.pool == invalidPool && s.claim.createdAt.After(since) }) {
		findings = append(findings, found(since, "pool %s got no new node once it was invalid", invalidPool))
	}
	if !slices.ContainsFunc(h.takings(), func(s step) bool { return s.i > first && s.claim.pool != invalidPool }) {
		findings = append(findings, found(since, "no pool was repaired once %s was invalid", invalidPool))
	}
	return findings
}

// ending is the cluster after the faults have stopped.
type ending struct {
	frame
	// instances names the node of each instance that is not terminated, by provider id.
	instances map[string]string
	// consuming is the leader's count of nodes that hold a budget slot, by pool. It shows deletion marks.
	consuming map[string]float64
	// pods and nodes wanted, by workload and by static pool.
	wantPods, wantNodes map[string]int
}

// leftovers lists what keeps the cluster from having converged.
func leftovers(e ending) []string {
	var left []string
	note := func(wrong bool, format string, args ...any) {
		if wrong {
			left = append(left, fmt.Sprintf(format, args...))
		}
	}
	claims := lo.Values(e.claims)
	for name, c := range e.claims {
		note(c.deleting, "NodeClaim %s is still being deleted", name)
		note(len(c.marks) > 0, "NodeClaim %s has %v", name, c.marks)
		note(!c.initialized() || !e.nodeOf(c).exists(), "NodeClaim %s has no initialized node", name)
		note(e.instances[c.providerID] == "", "NodeClaim %s has no instance", name)
	}
	for name, n := range e.nodes {
		note(n.deleting, "Node %s is still being deleted", name)
		note(len(n.marks) > 0, "Node %s has %v", name, n.marks)
		note(!n.healthy(), "Node %s is unhealthy", name)
		note(!slices.ContainsFunc(claims, func(c claim) bool { return c.providerID == n.providerID }), "Node %s has no NodeClaim", name)
		note(!lo.SomeBy(lo.Values(e.pods), func(p pod) bool { return p.app == sim.Daemon && p.node == name }), "Node %s has no DaemonSet pod", name)
	}
	for id, name := range e.instances {
		note(!slices.ContainsFunc(claims, func(c claim) bool { return c.providerID == id }), "the instance of %s has no NodeClaim", name)
	}
	for name, p := range e.pools {
		marked, reported := e.consuming[name]
		note(!reported, "no leader reports on the budget of pool %s", name)
		note(marked > 0, "pool %s has %v nodes marked for deletion", name, marked)
		// An invalid pool's storm cools down for the default probation, which is minutes.
		note(e.storms[name] && !p.invalid, "pool %s is still in a storm", name)
	}
	for name, want := range e.wantNodes {
		have := lo.CountBy(claims, func(c claim) bool { return c.pool == name })
		note(have != want, "pool %s has %d nodes, not %d", name, have, want)
	}
	for name, p := range e.pods {
		// Kubernetes takes a minute to collect the DaemonSet's pod from a Node that has gone.
		orphan := p.app == sim.Daemon && !e.nodes[p.node].exists()
		note(!orphan && (!p.ready || p.deleting), "pod %s is not running", name)
	}
	for app, want := range e.wantPods {
		have := lo.CountBy(lo.Values(e.pods), func(p pod) bool { return p.app == app })
		note(have != want, "workload %s has %d pods, not %d", app, have, want)
	}
	slices.Sort(left)
	return left
}

func clock(t time.Time) string { return t.Local().Format("15:04:05.000") }
