package chaos

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/test/sim/journal"
)

// checks are judged on the whole history. What is left behind is judged on the ending.
var checks = map[string]func(history) []finding{
	"fencing":    checkFencing,
	"budget":     checkBudget,
	"storm":      checkStorm,
	"credit":     checkCredit,
	"rate-limit": checkRateLimit,
	"disks":      checkDisks,
	"replicas":   checkReplicas,
	"force":      checkForce,
	"cordon":     checkCordon,
	"reasons":    checkReasons,
	"explained":  checkExplained,
	"isolation":  checkIsolation,
	"victims":    checkVictims,
	"panics":     checkPanics,
}

// judge runs every check, and returns the findings in order of time.
func judge(h history) (entries []journal.Entry) {
	for name, check := range checks {
		for _, f := range check(h) {
			entries = append(entries, journal.Entry{Time: f.at.Local(), Source: "FAILED", Message: name + ": " + f.what})
		}
	}
	return byTime(entries)
}

// summary says how much the checks had to judge.
func summary(h history) string {
	return fmt.Sprintf("%d writes, %d repairs begun, %d reboots, %d machines taken (%d in a storm, %d preserved), %d counted by the rate limit, "+
		"%d replicas stopped, %d protected pods deleted, %d nodes cordoned, %d deletions by stock or by hand, "+
		"%d instances terminated, %d long holds, %d leader terms",
		len(h.frames), len(h.steps(func(c claim) bool { return c.repairing })), len(h.steps(func(c claim) bool { return c.rebooting })),
		len(h.takings()), len(h.takingsInStorm()), len(h.steps(func(c claim) bool { return c.preserved })),
		len(h.unconfirmed()), len(h.outages()), len(h.overrides()), h.cordoned(), len(h.steps(claim.leaving))-len(h.takings()),
		len(h.terminations), len(h.longWaits(frame.neglected)), len(h.terms))
}

func (h history) cordoned() int {
	ids := map[string]bool{}
	for _, f := range h.frames {
		for _, n := range f.nodes {
			ids[n.providerID] = ids[n.providerID] || n.cordoned
		}
	}
	return lo.Count(lo.Values(ids), true)
}

// timeline merges the simulator's journal with the controller's events and its reasons for terminating.
func timeline(h history, entries []journal.Entry) string {
	for _, e := range h.events {
		entries = append(entries, journal.Entry{Time: e.at, Source: "event", Message: fmt.Sprintf("%s %s: %.240s", e.object, e.reason, e.message)})
	}
	for id, line := range h.reasons() {
		entries = append(entries, journal.Entry{
			Time: line.Time.Local(), Source: "log", Message: fmt.Sprintf("terminating %s (%s): %s", line.Field("NodeClaim", "name"), id, line.Field("reason")),
		})
	}
	return lines(byTime(entries))
}

func byTime(entries []journal.Entry) []journal.Entry {
	slices.SortStableFunc(entries, func(a, b journal.Entry) int { return a.Time.Compare(b.Time) })
	return entries
}

func lines[T fmt.Stringer](items []T) string {
	return strings.Join(lo.Map(items, func(item T, _ int) string { return item.String() }), "\n")
}
