package storm_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/storm"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

var threshold = nodepool.Threshold{Value: 20, Percent: true}

type group struct {
	pool, zone       string
	unhealthy, total int
}

// read is the reading of pool p. Its nodes failed an hour ago, and so did the others.
func read(groups ...group) *storm.Reading {
	c, failures := storm.NewCensus(), []storm.Failure{}
	for _, g := range groups {
		for i := range g.total {
			if c.Add(g.pool, g.zone); i < g.unhealthy {
				failures = append(failures, storm.Failure{Node: fmt.Sprint(g.pool, i), Pool: g.pool, Zone: g.zone, Since: at(-60)})
			}
		}
	}
	return new(c.Read("p", threshold, failures, 0, at(0)))
}

func TestReading(t *testing.T) {
	rest := group{"rest", "c", 0, 100}
	for _, tc := range []struct {
		name   string
		groups []group
		shared bool
		want   string
	}{
		{name: "one node never is", groups: []group{{"p", "a", 1, 1}}},
		{name: "at the threshold", groups: []group{{"p", "c", 2, 10}, rest}},
		{name: "rounded up", groups: []group{{"p", "c", 3, 11}, rest}},
		{name: "above it", groups: []group{{"p", "c", 3, 10}, rest}, want: "3 of 10 in the pool"},
		{name: "a zone", groups: []group{{"p", "a", 1, 1}, {"q", "a", 1, 1}, rest}, shared: true, want: "2 of 2 in zone a (outside the pool: q0)"},
		{name: "one-node pools", groups: []group{{"p", "a", 1, 1}, {"q", "b", 1, 1}, {"r", "", 1, 1}}, shared: true, want: "3 of 3 in the cluster (outside the pool: q0, r0)"},
		{name: "a bystander", groups: []group{{"p", "a", 0, 1}, {"q", "b", 4, 4}}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			g := NewWithT(t)
			reading := read(tc.groups...)
			g.Expect(strings.Join(reading.Scopes, ", ")).To(Equal(tc.want))
			g.Expect(reading.Shared).To(Equal(tc.shared))
		})
	}
}

func TestAZoneIsToBlameOnlyBesideOneThatWorks(t *testing.T) {
	g := NewWithT(t)
	g.Expect(read(group{"p", "a", 3, 3}, group{"p", "b", 0, 3}).Blamed([]string{"a"})).To(ConsistOf("a"))
	g.Expect(read(group{"p", "a", 3, 9}, group{"p", "b", 1, 1}).Blamed([]string{"a"})).To(BeEmpty())
}

func TestAFailingZoneStaysSoUntilItIsShownToWork(t *testing.T) {
	calm := group{"p", "b", 0, 3}
	for name, tc := range map[string]struct {
		groups []group
		want   []string
	}{
		"one dead node is left":        {[]group{{"p", "a", 1, 1}, calm}, []string{"a"}},
		"no node is left":              {[]group{calm}, []string{"a"}},
		"only some have come back":     {[]group{{"p", "a", 1, 9}, calm}, []string{"a"}},
		"all have come back":           {[]group{{"p", "a", 0, 3}, calm}, nil},
		"another fails as well":        {[]group{{"p", "c", 2, 2}, calm}, []string{"a", "c"}},
		"every other fails too":        {[]group{{"p", "b", 3, 3}}, []string{"a", "b"}},
		"it works, and the other dies": {[]group{{"p", "a", 0, 1}, {"p", "b", 3, 3}}, []string{"b"}},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(read(tc.groups...).FailingZones([]string{"a"})).To(Equal(tc.want))
		})
	}
}

func at(minutes int) time.Time { return testutil.Now.Add(time.Duration(minutes) * time.Minute) }

var raging = storm.Reading{Scopes: []string{"the pool"}}

func TestWindow(t *testing.T) {
	g := NewWithT(t)
	var s *nodepool.Storm
	window := func(now int, trials ...storm.Trial) int {
		s = storm.Update(s, raging, trials, time.Time{}, 5*time.Minute, at(now))
		return storm.Window(s)
	}
	passed := func(name string, minute int) storm.Trial {
		return storm.Trial{Name: name, LaunchedAt: at(0), PassedAt: at(minute)}
	}
	g.Expect(window(0, storm.Trial{Name: "from before", LaunchedAt: at(-9), PassedAt: at(0)})).To(Equal(1))
	g.Expect(window(6, passed("a", 6))).To(Equal(2))
	g.Expect(window(7, passed("a", 7))).To(Equal(2), "one node is one proof")
	g.Expect(window(8, passed("b", 8))).To(Equal(4), "a proof outlives its node")
	g.Expect(storm.Window(s, s)).To(Equal(16), "pools pool their proofs")
	g.Expect(storm.Window(s, &nodepool.Storm{FailedAt: metav1.NewTime(at(9))})).To(Equal(1), "and their failures")
	g.Expect(window(9, passed("b", 8), storm.Trial{Name: "c", LaunchedAt: at(1), FailedAt: at(9)})).To(Equal(1))
	g.Expect(window(10, passed("b", 8), passed("d", 10))).To(Equal(2))
	g.Expect(window(11, lo.Times(100, func(i int) storm.Trial { return passed(fmt.Sprint(i), 11) })...)).To(Equal(4096))
}

func TestCoolDown(t *testing.T) {
	g := NewWithT(t)
	calm := func(s *nodepool.Storm, returnedAt, now time.Time) *nodepool.Storm {
		return storm.Update(s, storm.Reading{}, nil, returnedAt, 5*time.Minute, now)
	}
	var never time.Time
	g.Expect(calm(nil, never, at(0))).To(BeNil())
	s := calm(storm.Update(nil, raging, nil, never, 5*time.Minute, at(0)), never, at(1).Add(-time.Millisecond))
	g.Expect(calm(s, never, at(6).Add(-time.Millisecond))).NotTo(BeNil())
	g.Expect(calm(s, never, at(6))).To(BeNil())
	g.Expect(calm(s, at(2), at(6))).NotTo(BeNil(), "a node that comes back prolongs it")
	g.Expect(calm(s, at(2), at(7))).To(BeNil())
	g.Expect(calm(storm.Update(s, raging, nil, never, 5*time.Minute, at(3)), never, at(6))).NotTo(BeNil(), "a relapse restarts it")
}
