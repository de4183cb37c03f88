package chaos

import (
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// checkFencing: no pod or volume is released while a cut-off machine still uses it.
func checkFencing(h history) (findings []finding) {
	for _, v := range h.violations {
		findings = append(findings, found(v.Time, "%s", v))
	}
	return findings
}

// checkBudget: no repair starts in a pool whose budget is spent, whatever spent it.
func checkBudget(h history) (findings []finding) {
	starts := h.steps(func(c claim) bool { return c.repairing || c.rebooting })
	starts = append(starts, lo.Filter(h.takings(), func(s step, _ int) bool {
		return s.claim.initialized() && !s.claim.repairing && !s.claim.rebooting
	})...)
	for _, s := range starts {
		f := h.frames[s.i]
		var others []string
		for name, c := range f.claims {
			if name == s.claim.name || c.pool != s.claim.pool || c.terminating || c.parked {
				continue
			}
			// One that the cloud refuses to end holds no slot.
			if slices.ContainsFunc(h.lately(s.i), func(f frame) bool { return f.claims[name].refused }) {
				continue
			}
			// The controller knows its own repairs at once, and others' deletions only through its watch.
			leaving := c.initialized() && h.throughout(s.i, func(f frame) bool { return f.claims[name].leaving() })
			if c.repairing || c.rebooting || leaving {
				others = append(others, name)
			}
		}
		if budget := f.pools[s.claim.pool].budget; len(others) >= budget {
			slices.Sort(others)
			findings = append(findings, found(s.at, "the repair of %s began while %v held the budget of %d", s.claim.name, others, budget))
		}
	}
	return findings
}

// checkStorm: a node in service goes in a storm only once its replacement has proved healthy.
func checkStorm(h history) (findings []finding) {
	for _, s := range h.takingsInStorm() {
		if !slices.ContainsFunc(h.lately(s.i), func(f frame) bool { return f.proven(s.claim) }) {
			findings = append(findings, found(s.at, "%s (%s) was taken in a storm without proof; its replacements were %v",
				s.claim.name, s.claim.node, s.claim.replacements))
		}
	}
	return findings
}

func (h history) takingsInStorm() []step {
	return lo.Filter(h.losses(), func(s step, _ int) bool {
		return h.throughout(s.i-1, func(f frame) bool { return f.storm(s.claim.pool) })
	})
}

// storm counts for itself, and also holds the controller to a storm that it has declared.
func (f frame) storm(pool string) bool {
	unhealthy := lo.CountBy(lo.Values(f.claims), func(c claim) bool { return !c.leaving() && f.unhealthy(c) })
	return unhealthy > stormThreshold || f.storms[pool]
}

// proven reports whether a replacement in the old node's pool is healthy, and past probation unless that node is dead.
func (f frame) proven(old claim) bool {
	return slices.ContainsFunc(old.replacements, func(name string) bool {
		c := f.claims[name]
		return c.pool == old.pool && c.initialized() && !c.leaving() && f.nodeOf(c).healthy() &&
			(f.nodeOf(old).silent || f.at.Sub(c.initializedAt) >= probation)
	})
}

// spare reports whether the machine was launched for a repair and carried nothing.
func (h history) spare(s step) bool {
	return s.claim.isReplacement && !s.claim.repairing && slices.ContainsFunc(h.lately(s.i), func(f frame) bool { return f.empty(s.claim) })
}

// checkReasons: the cloud is asked to terminate no instance before the log says why.
func checkReasons(h history) (findings []finding) {
	reasons := h.reasons()
	for id, at := range h.terminations {
		if line, ok := reasons[id]; !ok || line.Time.After(at) {
			findings = append(findings, found(at, "%s was terminated before its reason was logged", id))
		}
	}
	return findings
}

// checkVictims: repair takes only faulty machines and its own spares, and none that the operator has put out of reach.
func checkVictims(h history) (findings []finding) {
	reasons := h.reasons()
	for _, s := range h.takings() {
		c := s.claim
		var why string
		switch {
		case h.throughout(s.i, func(f frame) bool { return f.claims[c.name].vetoed || f.nodeOf(c).vetoed }):
			why = "it was vetoed"
		case h.throughout(s.i, func(f frame) bool { return !f.pools[c.pool].enabled() }):
			why = "repair was not enabled in its pool"
		case reasons[c.providerID].Field("reason") == string(v1alpha1.ReasonInterrupted):
			why = "its status checks were for repair to judge, not stock"
		case !h.spare(s) && !h.everFaulty(s):
			why = "it was never faulty"
		default:
			continue
		}
		findings = append(findings, found(s.at, "%s (%s) was taken although %s", c.name, c.node, why))
	}
	return findings
}

func (h history) everFaulty(s step) bool {
	// Timestamps in the API are cut to whole seconds, which only makes a machine look older.
	if !s.claim.initialized() && s.at.Sub(s.claim.createdAt) >= min(registrationTimeout, initializationTimeout) {
		return true
	}
	return slices.ContainsFunc(h.frames[:s.i], func(f frame) bool { return f.unhealthy(f.claims[s.claim.name]) })
}

// stockExits are the panics with which stock exits on purpose: it has lost the lease, or EC2 fails while it starts.
var stockExits = []string{"panic: leader election lost", "panic: describing instance type"}

// checkPanics: nothing else panics.
func checkPanics(h history) (findings []finding) {
	var at time.Time
	for _, line := range h.logs {
		at = lo.CoalesceOrEmpty(line.Time, at)
		crashed := strings.HasPrefix(line.Raw, "panic:") || strings.HasPrefix(line.Raw, "fatal error:")
		recovered := strings.Contains(strings.ToLower(line.Message+line.Error), "panic")
		if (crashed || recovered) && !lo.SomeBy(stockExits, func(exit string) bool { return strings.HasPrefix(line.Raw, exit) }) {
			findings = append(findings, found(at, "%.500s", line.Raw))
		}
	}
	return findings
}
