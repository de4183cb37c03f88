package histories_test

import (
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
)

// cost is what a wrong signal has taken.
type cost struct {
	nodes, disks int
	// down is the most replicas that were not running at once.
	down int
	// early counts the pods that were deleted before their node had been due for the whole bound of a drain.
	early int
}

// wrongSignal makes healthy machines seem to fail, atOnce of them every so often.
type wrongSignal struct {
	pool   poolSpec
	lie    func(*host)
	image  image
	atOnce int
	every  time.Duration
}

// inAnHour returns the cost within an hour of the first machine falling due.
func (w wrongSignal) inAnHour() (cost, *violation) {
	w.pool.Budget = "10%"
	c := newCluster([]poolSpec{w.pool}, genuine)
	p, originals, began := c.pools[0], slices.Clone(c.machines), c.now
	p.image = w.image
	var total cost
	c.settled = func() {
		if p.Owner != plain {
			total.down = max(total.down, p.pods-c.count(p, func(m *host) bool { return m.runs(c.now) }))
		}
	}
	end := began.Add(toleration + time.Hour - time.Second)
	for _, batch := range lo.Chunk(originals, w.atOnce) {
		lo.ForEach(batch, func(m *host, _ int) { w.lie(m) })
		c.run(min(w.every, end.Sub(c.now)), true)
	}
	c.run(end.Sub(c.now), true)
	lost := lo.Filter(originals, func(m *host, _ int) bool { return m.leaving() })
	total.nodes, total.disks = len(lost), lo.CountBy(lost, func(m *host) bool { return m.disk != nil })
	total.early = lo.CountBy(lost, func(m *host) bool {
		hitAt := lo.CoalesceOrEmpty(m.podDeletedAt, m.endsAt, end)
		return p.Protected && hitAt.Before(began.Add(toleration+drainBound))
	})
	return total, c.violation
}

// These are the figures of docs/safety.md.
func TestTheMostThatAnHourCanCost(t *testing.T) {
	const slowly = toleration + 2*bootTime
	flagged, unready, cutOff := func(m *host) { m.broken = true }, func(m *host) { m.notReady = true }, func(m *host) { m.unheard = true }
	large, small := poolSpec{Nodes: 100}, poolSpec{Nodes: 8}
	members := poolSpec{Nodes: 3, Workload: workload{Owner: quorum, Spares: one}}
	disks := poolSpec{Nodes: 3, Workload: workload{Owner: parallel, Local: true}}
	jobs := poolSpec{Nodes: 8, Workload: workload{Protected: true}}
	for name, tc := range map[string]struct {
		wrongSignal
		want cost
	}{
		"Ready":                                  {wrongSignal{large, flagged, goodImage, 10, slowly}, cost{nodes: 50}},
		"Ready, and new nodes are flagged too":   {wrongSignal{large, flagged, bornBroken, 10, slowly}, cost{}},
		"silent, and no new node joins":          {wrongSignal{large, cutOff, neverJoins, 5, slowly}, cost{nodes: 20}},
		"silent together, and no new node joins": {wrongSignal{large, cutOff, neverJoins, 100, 0}, cost{}},
		"silent, and new nodes are healthy":      {wrongSignal{large, cutOff, goodImage, 100, 0}, cost{nodes: 50}},
		"8 of 8 silent together":                 {wrongSignal{small, cutOff, goodImage, 8, 0}, cost{nodes: 4}},
		"8 of 8 silent, 5 minutes apart":         {wrongSignal{small, cutOff, goodImage, 1, 5 * time.Minute}, cost{nodes: 4}},
		"a quorum, Ready":                        {wrongSignal{members, flagged, goodImage, 3, 0}, cost{nodes: 3, down: 1}},
		"a quorum, not Ready":                    {wrongSignal{members, unready, goodImage, 3, 0}, cost{nodes: 3, down: 1}},
		"a quorum, silent":                       {wrongSignal{members, cutOff, goodImage, 3, 0}, cost{nodes: 3, down: 1}},
		"local disks, Ready":                     {wrongSignal{disks, flagged, goodImage, 3, 0}, cost{}},
		"local disks, silent":                    {wrongSignal{disks, cutOff, goodImage, 3, 0}, cost{}},
		"protected pods, Ready":                  {wrongSignal{jobs, flagged, goodImage, 8, 0}, cost{nodes: 4}},
		"protected pods, silent":                 {wrongSignal{jobs, cutOff, goodImage, 8, 0}, cost{nodes: 4, early: 4}},
	} {
		t.Run(name, func(t *testing.T) {
			if got, broken := tc.inAnHour(); got != tc.want || broken != nil {
				t.Errorf("it cost %+v, want %+v; violation %v", got, tc.want, broken)
			}
		})
	}
}
