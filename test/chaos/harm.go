package chaos

import (
	"slices"
	"time"

	"github.com/samber/lo"
)

// The checks in this file are about what repair costs a workload.

// checkDisks: repair ends no machine with a local volume, unless it is terminated already or a person has asked.
func checkDisks(h history) (findings []finding) {
	for _, s := range slices.Concat(h.takings(), h.steps(claim.underRemoval)) {
		c := s.claim
		kept := h.throughout(s.i, func(f frame) bool { return f.machines[c.providerID].disk && !f.claims[c.name].requested })
		if kept && !h.endedFromOutside(s.i, c) {
			findings = append(findings, found(s.at, "%s (%s) was taken with a local volume, and nobody had asked", c.name, c.node))
		}
	}
	return lo.Uniq(findings)
}

// checkReplicas: without a confirmed death, repair goes past a PodDisruptionBudget only once the pod that it took last
// is back, and takes a Ready pod that way only while the others are Ready.
func checkReplicas(h history) (findings []finding) {
	outages := h.outages()
	for _, o := range outages {
		earlier, overlaps := lo.Find(outages, func(other outage) bool {
			return other.app == o.app && other.pod != o.pod && other.from <= o.from && o.from < other.until
		})
		if overlaps && o.forced {
			findings = append(findings, found(h.frames[o.from].at, "%s was stopped while %s, which repair stopped at %s, was not back",
				o.pod, earlier.pod, clock(h.frames[earlier.from].at)))
		}
	}
	for _, o := range h.overrides() {
		_, budgeted := budgets[o.pod.app]
		if !budgeted || !o.pod.ready {
			continue
		}
		if h.throughout(o.i, func(f frame) bool { return f.readyBeside(o.name, o.pod.app) < sizes[o.pod.app]-1 }) {
			findings = append(findings, found(o.at, "%s was deleted while it was Ready and another replica was not", o.name))
		}
	}
	return findings
}

func (f frame) readyBeside(name, app string) int {
	return len(lo.PickBy(f.pods, func(other string, p pod) bool { return other != name && p.app == app && p.ready }))
}

// outage is a spell, in frames, in which a budgeted StatefulSet's pod ran nowhere because repair had stopped it.
type outage struct {
	pod, app    string
	from, until int
	// forced says that no eviction stopped it.
	forced bool
}

func (h history) outages() (outages []outage) {
	for i := 1; i < len(h.frames); i++ {
		for id, before := range h.frames[i-1].machines {
			for _, name := range lo.Without(before.pods, h.frames[i].machines[id].pods...) {
				if o, ok := h.outageOf(i, id, name); ok {
					outages = append(outages, o)
				}
			}
		}
	}
	return outages
}

// outageOf reports whether it was repair that stopped a pod on that machine in frame i.
func (h history) outageOf(i int, id, name string) (outage, bool) {
	c, p := h.lastKnown(i, id, name)
	_, budgeted := budgets[p.app]
	if !budgeted || !slices.Contains(statefulPools, p.app) {
		return outage{}, false
	}
	if !c.repairTakesPods() || h.confirmedDead(i, c) {
		return outage{}, false
	}
	m := h.frames[i].machines[id]
	withMachine := m.ending || m.reboots > h.frames[i-1].machines[id].reboots
	if !withMachine && p.disruptedBy == byTaint {
		return outage{}, false
	}
	o := outage{pod: name, app: p.app, from: i, until: len(h.frames), forced: withMachine || p.disruptedBy != byEviction}
	if back := slices.IndexFunc(h.frames[i:], func(f frame) bool { return f.runs(name) }); back >= 0 {
		o.until = i + back
	}
	return o, true
}

// lastKnown returns a machine's NodeClaim and one of its pods, which may have left the API by frame i.
func (h history) lastKnown(i int, id, name string) (claim, pod) {
	for _, f := range slices.Backward(h.frames[:i+1]) {
		c, ok := f.claimOn(f.pods[name].node)
		if ok && c.providerID == id {
			return c, f.pods[name]
		}
	}
	return claim{}, pod{}
}

// override is the deletion, with no eviction, of a protected pod that ran on a machine on its way out or in a reboot.
type override struct {
	step
	name string
	// pod is as it was until then.
	pod pod
}

// overrides leaves out the pods of machines whose death was confirmed.
func (h history) overrides() (all []override) {
	for i := 1; i < len(h.frames); i++ {
		f := h.frames[i]
		for name, p := range f.pods {
			before, existed := h.frames[i-1].pods[name]
			if !existed || before.deleting || !p.overridden() {
				continue
			}
			c, _ := f.claimOn(p.node)
			if c.draining() && !f.machines[c.providerID].ending && !h.confirmedDead(i, c) {
				all = append(all, override{step{i, f.at, c}, name, before})
			}
		}
	}
	return all
}

// checkForce: a protected pod is deleted only for a fault or a request that stands, after the whole drain period, and
// with its own grace, up to as long again.
func checkForce(h history) (findings []finding) {
	for _, o := range h.overrides() {
		c := o.claim
		why := h.outOfReach(o.step)
		switch {
		case why != "":
		case h.throughout(o.i, func(f frame) bool { return f.nodeOf(c).healthy() && !f.claims[c.name].requested }):
			why = "its node was well"
		case h.drainedFor(o.step) < drainBound-lag:
			why = "its drain had time left"
		case h.frames[o.i].pods[o.name].grace < min(o.pod.grace, drainBound):
			why = "it had a right to more grace"
		default:
			continue
		}
		findings = append(findings, found(o.at, "%s was deleted from %s (%s) although %s", o.name, c.name, c.node, why))
	}
	return findings
}

func (h history) drainedFor(s step) time.Duration {
	first := s.i
	for first > 0 && h.frames[first-1].claims[s.claim.name].draining() {
		first--
	}
	return s.at.Sub(h.frames[first].at)
}

// checkCordon: a due node that is held gets no new pods, except in a storm, in a pause or under a veto.
func checkCordon(h history) (findings []finding) {
	for _, w := range h.longWaits(frame.uncordoned) {
		findings = append(findings, found(w.to, "%s was held from %s and not cordoned", w.claim, clock(w.from)))
	}
	for _, w := range h.longWaits(frame.wronglyCordoned) {
		findings = append(findings, found(w.to, "%s stayed cordoned from %s, when it was well or out of repair's reach", w.claim, clock(w.from)))
	}
	return findings
}

func (f frame) uncordoned(c claim) (dueAt time.Time, is bool) {
	if !f.unhealthy(c) || f.nodeOf(c).cordoned || f.storms[c.pool] || f.forbidden(c) != "" {
		return time.Time{}, false
	}
	// The taint would keep a pod from the one node that has its volume.
	homeless := lo.SomeBy(lo.Values(f.pods), func(p pod) bool { return p.app == c.pool && p.node == "" })
	if homeless && f.machines[c.providerID].disk {
		return time.Time{}, false
	}
	return f.neglected(c)
}

func (f frame) wronglyCordoned(c claim) (since time.Time, is bool) {
	n := f.nodeOf(c)
	if !n.cordoned || c.leaving() {
		return time.Time{}, false
	}
	// A node that flaps is faulty while it looks well.
	return f.at.Add(flapWindow), n.healthy() || f.forbidden(c) != ""
}
