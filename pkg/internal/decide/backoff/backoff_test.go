package backoff_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

type launches = []backoff.Launch

var cfg = testutil.Config(v1alpha1.Repair{})

// failing returns n launches in a row that each failed after ten minutes, the last of them now.
func failing(n int, zone, instanceType string) launches {
	return lo.Times(n, func(i int) backoff.Launch {
		at := testutil.Now.Add(time.Duration(i-n) * 10 * time.Minute)
		return backoff.Launch{Zone: zone, InstanceType: instanceType, At: at, Outcome: backoff.Failed, FailedAt: at.Add(10 * time.Minute), Cause: "stuck"}
	})
}

func and(outcome backoff.Outcome, zone, instanceType string, ago time.Duration) launches {
	return launches{{Zone: zone, InstanceType: instanceType, At: testutil.Now.Add(-ago), Outcome: outcome}}
}

func update(before nodepool.Launches, all launches) nodepool.Launches {
	return backoff.Update(before, cfg, "first", false, all, testutil.Now)
}

func summary(result backoff.Backoff) string {
	return strings.Join(lo.Map(result.Delays, func(h backoff.Delay, _ int) string {
		return lo.CoalesceOrEmpty(h.Zone, h.InstanceType, "pool") + " " + text.Duration(h.Until.Sub(testutil.Now)) + lo.Ternary(h.Probing, " probing", "")
	}), ", ")
}

func TestHolds(t *testing.T) {
	twice := failing(2, "a", "large")
	inFailingZone := failing(2, "a", "large")
	inFailingZone[0].InFailingZone = true
	straggler := failing(1, "a", "large")
	straggler[0].FailedAt = testutil.Now.Add(time.Minute)
	everywhere := lo.FlatMap(strings.Fields("b c d e f g"), func(zone string, _ int) []backoff.Launch { return failing(2, zone, "large") })
	instant := launches{{At: testutil.Now, FailedAt: testutil.Now.Add(time.Second / 2), Outcome: backoff.Failed}}
	for _, tc := range []struct {
		name string
		all  []launches
		want string
	}{
		{"the first failure is free", []launches{failing(1, "a", "large")}, ""},
		{"also within the second of its launch", []launches{instant}, ""},
		{"the second waits", []launches{twice}, "pool 2m"},
		{"the third doubles", []launches{failing(3, "a", "large")}, "pool 4m"},
		{"below the cap", []launches{failing(6, "a", "large")}, "pool 32m"},
		{"at the cap", []launches{failing(7, "a", "large")}, "pool 1h"},
		{"far beyond it", []launches{failing(100, "a", "large")}, "pool 1h"},
		{"a batch counts once", []launches{slices.Repeat(failing(1, "a", "large"), 50), failing(1, "b", "small")}, ""},
		{"the wait runs from its last failure", []launches{twice, straggler}, "pool 3m"},
		{"also in a batch too varied to store", []launches{everywhere, straggler}, "pool 3m"},
		{"a healthy sibling", []launches{twice, and(backoff.Proven, "a", "large", 20*time.Minute+10*time.Second)}, ""},
		{"an older node says nothing", []launches{twice, and(backoff.Proven, "a", "large", 20*time.Minute+11*time.Second)}, "pool 2m"},
		{"a success lifts it at once", []launches{twice, and(backoff.Healthy, "a", "large", 0)}, ""},
		{"another zone works", []launches{twice, and(backoff.Proven, "b", "large", 0)}, "a 2m"},
		{"another type works", []launches{twice, and(backoff.Proven, "a", "small", 0)}, "large 2m"},
		{"both differ", []launches{twice, and(backoff.Proven, "b", "small", 0)}, "a 2m"},
		{"a type fails in two zones", []launches{twice, failing(2, "b", "large"), and(backoff.Proven, "c", "small", 0)}, "large 2m"},
		{"the zone's old nodes fail too", []launches{inFailingZone}, "a 2m"},
		{"a probe", []launches{twice, and(backoff.Undecided, "", "", -2*time.Minute)}, "pool 2m probing"},
		{"an earlier launch is no probe", []launches{twice, and(backoff.Undecided, "a", "large", time.Minute)}, "pool 2m"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			g := NewWithT(t)
			all := slices.Concat(tc.all...)
			state := update(nodepool.Launches{}, all)
			g.Expect(summary(backoff.Decide(state, cfg, all))).To(Equal(tc.want))
			g.Expect(update(state, all)).To(Equal(state), "seeing the same machines again")
			g.Expect(len(state.Failures)).To(BeNumerically("<=", 24))
		})
	}
}

func TestAZoneSetApartHidesNoFailureOfTheRest(t *testing.T) {
	failed := func(zone string, ago time.Duration) backoff.Launch {
		at := testutil.Now.Add(-ago * time.Minute)
		return backoff.Launch{Zone: zone, At: at, Outcome: backoff.Failed, FailedAt: at.Add(10 * time.Minute), InFailingZone: zone == "b"}
	}
	// With zone b counted, the last two launches share a batch. Without it, the last is zone a's third in a row.
	all := launches{failed("b", 34), failed("a", 32), failed("b", 24), failed("a", 22), failed("a", 14), failed("a", 10)}
	NewWithT(t).Expect(summary(backoff.Decide(update(nodepool.Launches{}, all), cfg, all))).To(Equal("b -12m, pool 4m"))
}

func TestGate(t *testing.T) {
	g := NewWithT(t)
	result := backoff.Decide(update(nodepool.Launches{}, failing(2, "a", "large")), cfg, nil)
	until := testutil.Now.Add(2 * time.Minute)
	g.Expect(result.Closed(until.Add(-time.Second))).To(BeTrue())
	g.Expect(result.Closed(until)).To(BeFalse())
	g.Expect(result.NextChange(testutil.Now)).To(Equal(until))
	g.Expect(result.Describe(testutil.Now)).To(Equal("2 launches failed in a row, next attempt at 2030-01-07T12:02:00Z; last cause: stuck"))

	result = backoff.Backoff{Delays: []backoff.Delay{{Zone: "a", Probing: true}, {InstanceType: "large", Until: until}}}
	g.Expect(result.Closed(testutil.Now)).To(BeFalse())
	g.Expect(result.Allows("b", "small", testutil.Now)).To(BeTrue())
	g.Expect(result.Allows("b", "large", testutil.Now)).To(BeFalse())
	g.Expect(result.Allows("b", "large", until)).To(BeTrue())
	g.Expect(result.Allows("a", "small", until)).To(BeFalse())
}

func TestResets(t *testing.T) {
	failed := failing(3, "a", "large")
	for _, tc := range []struct {
		name, fingerprint string
		retry             bool
		extra             launches
		after             time.Duration
		kept              int
	}{
		{name: "nothing changed", fingerprint: "first", kept: 3},
		{name: "an unreadable NodeClass", kept: 3},
		{name: "a new template", fingerprint: "second"},
		{name: "a retry", fingerprint: "first", retry: true},
		{name: "a success on probation", extra: and(backoff.Healthy, "a", "large", 0), kept: 3},
		{name: "a proven success", extra: and(backoff.Proven, "a", "large", 0)},
		{name: "almost forgotten", after: 25*time.Hour - time.Second, kept: 3},
		{name: "forgotten", after: 25 * time.Hour},
	} {
		t.Run(tc.name, func(t *testing.T) {
			state, all, now := update(nodepool.Launches{}, failed), slices.Concat(failed, tc.extra), testutil.Now.Add(tc.after)
			state = backoff.Update(state, cfg, tc.fingerprint, tc.retry, all, now)
			// The failed machines may linger, and must not be counted again.
			state = backoff.Update(state, cfg, tc.fingerprint, false, all, now)
			NewWithT(t).Expect(state.Failures).To(HaveLen(tc.kept))
		})
	}
}
