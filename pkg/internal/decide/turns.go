package decide

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/storm"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// tallyTurns has the pools of a shared storm take turns. One that only reports takes none from those that act, and no
// pool waits for another's repair for longer than its own probation.
func (d *decider) tallyTurns() {
	storming := lo.Filter(lo.Values(d.pools), func(t *poolTally, _ int) bool { return t.InStorm() })
	shared := lo.Filter(storming, func(t *poolTally, _ int) bool { return t.State.Storm.Shared && t.Enabled() })
	inFlight := lo.SliceToMap(storming, func(t *poolTally) (*poolTally, []*subject) {
		return t, lo.Filter(t.members, func(s *subject, _ int) bool { return d.inFlight(s) })
	})
	for _, t := range storming {
		t.peers = []*poolTally{t}
		if slices.Contains(shared, t) {
			t.peers = shared
		}
		t.Window = storm.Window(lo.Map(t.peers, func(peer *poolTally, _ int) *nodepool.Storm { return peer.State.Storm })...)
		for _, peer := range t.peers {
			t.turns += lo.CountBy(inFlight[peer], func(s *subject) bool {
				began := cmp.Or(lo.FromPtr(s.repair).StartedAt, s.Claim.CreationTimestamp)
				return peer == t || !d.reached(began.Add(t.Config.Probation))
			})
		}
	}
}

func (t *poolTally) outOfTurns() bool { return t.InStorm() && t.turns >= t.Window }

func (t *poolTally) takeTurn() {
	for _, peer := range t.peers {
		peer.turns++
	}
}

// inFlight reports whether the machine takes up a turn in a storm. A replacement that outlived its repair does until it
// has started, or else every repair that is called off would add a machine. A drain has had its proof, and may wait long.
func (d *decider) inFlight(s *subject) bool {
	if s.repair != nil {
		return !s.leaving() || s.fencing()
	}
	return d.onTrial(s) && !d.awaited[s.Claim.Name] && !s.verdict.Initialized && !s.verdict.Due
}
