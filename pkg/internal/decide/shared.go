package decide

import (
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

const (
	maxSharedChanges = 30
	// joinTime is how long after its creation a Node that is not Karpenter's may still be starting.
	joinTime = 2 * time.Minute
)

// peer is any node in service, whoever manages it.
type peer struct {
	pool, zone string
	node       *corev1.Node
	history    machine.History
	since      time.Time
}

func (d *decider) peers() []peer {
	var peers []peer
	for _, s := range d.subjects {
		if since := machine.Since(s.Claim, v1.ConditionTypeInitialized); s.Node != nil && !s.leaving() && !since.IsZero() {
			peers = append(peers, peer{s.PoolName(), s.Zone(), s.Node, s.verdict.History, since})
		}
	}
	for _, node := range d.world.OtherNodes {
		peers = append(peers, peer{"", node.Labels[corev1.LabelTopologyZone], node, nil, node.CreationTimestamp.Add(joinTime)})
	}
	return peers
}

// changes returns when the condition changed. Of a node that we keep no history of, only the last time is known.
func (p peer) changes(condition corev1.NodeConditionType) []metav1.Time {
	if seen, ok := p.history[condition]; ok {
		return seen.Changes
	}
	if at := nodeutils.GetCondition(p.node, condition).LastTransitionTime; at.After(p.since.Add(time.Second)) {
		return []metav1.Time{at}
	}
	return nil
}

// discountShared stores the changes that most of a pool, a zone or the cluster went through together, and judges again
// the machines that seemed to flap because of them.
func (d *decider) discountShared(t *poolTally, before nodepool.SharedChanges, peers func() []peer) {
	var shared nodepool.SharedChanges
	add := func(condition corev1.NodeConditionType, at metav1.Time) {
		if until := at.Add(t.Config.FlappingWindow + nodepool.Together); until.After(d.now) {
			shared = lo.Assign(shared, nodepool.SharedChanges{condition: lo.Subset(append(shared[condition], at), -maxSharedChanges, maxSharedChanges)})
			d.recheck(until)
		}
	}
	for condition, all := range before {
		for _, at := range all {
			add(condition, at)
		}
	}
	type change struct {
		condition corev1.NodeConditionType
		zone      string
		at        int64
	}
	changed := lo.Filter(t.members, func(s *subject, _ int) bool { return len(s.verdict.History) > 0 && !s.leaving() })
	asked := sets.New[change]()
	for _, s := range sorted(changed) {
		for condition, seen := range s.verdict.History {
			for _, at := range seen.Changes {
				// An older change was asked about at the time, unless it is about to cost the machine.
				recent := d.now.Sub(at.Time) <= 2*nodepool.Together || len(seen.Changes) >= t.Config.FlappingTransitions
				if c := (change{condition, s.Zone(), at.Unix()}); recent && !asked.Has(c) && !shared.Has(condition, at) {
					if asked.Insert(c); mostChanged(peers(), s, condition, at) {
						add(condition, at)
					}
				}
			}
		}
	}
	if t.State.SharedChanges = shared; len(shared) > 0 {
		cfg := *t.Config
		cfg.SharedChanges = shared
		for _, s := range lo.Filter(changed, func(s *subject, _ int) bool { return s.verdict.Unhealthy }) {
			s.verdict = diagnosis.Diagnose(&cfg, s.Claim, s.Node, d.now)
		}
	}
}

func mostChanged(peers []peer, s *subject, condition corev1.NodeConditionType, at metav1.Time) bool {
	var changed, total [3]int // in the cluster, the pool and the zone
	pool, zone := s.PoolName(), s.Zone()
	for _, p := range peers {
		did := nodepool.SharedChanges{condition: p.changes(condition)}.Has(condition, at)
		for i, in := range [3]bool{true, p.pool == pool, p.zone == zone} {
			if in && (did || p.since.Before(at.Time)) {
				total[i]++
				changed[i] += lo.Ternary(did, 1, 0)
			}
		}
	}
	return lo.SomeBy([]int{0, 1, 2}, func(i int) bool { return changed[i] > 1 && 2*changed[i] > total[i] })
}

// missedReturns finds the nodes that have lately become Ready again though we never saw them fail, while others are still
// silent. That is the end of a storm that began while the controller or the API server was away.
func (d *decider) missedReturns(peers func() []peer) map[*corev1.Node]time.Time {
	silent := lo.Filter(d.subjects, func(s *subject, _ int) bool { return s.silent() })
	if len(silent) == 0 {
		return nil
	}
	oldest := lo.Min(lo.Map(silent, func(s *subject, _ int) time.Duration { return s.pool.Config.Probation }))
	missed := map[*corev1.Node]time.Time{}
	for _, p := range peers() {
		ready := nodeutils.GetCondition(p.node, corev1.NodeReady)
		at, seenAt := ready.LastTransitionTime.Time, lo.Latest(p.since.Add(time.Second), p.history[corev1.NodeReady].Timestamp().Time)
		if ready.Status == corev1.ConditionTrue && at.After(seenAt) && !at.After(d.now) && at.Add(oldest).After(d.now) {
			missed[p.node] = at
			d.recheck(at.Add(oldest))
		}
	}
	return missed
}

func (s *subject) silent() bool {
	return s.verdict.Unhealthy && s.verdict.Fault.Kind == diagnosis.Dead && (!s.leaving() || s.awaitsFence())
}

// returnedAt says when a silent node last came back by itself in a way that bears on the pool's storm. Another pool's
// node does only if it failed no later than the pool's own, so that one that keeps flapping cannot hold this pool.
func (d *decider) returnedAt(t *poolTally, since time.Time, shared bool) time.Time {
	lastSilent, latest := since, time.Time{}
	for _, s := range t.members {
		if s.silent() {
			lastSilent = lo.Latest(lastSilent, s.verdict.Fault.Since)
		}
	}
	for _, s := range lo.Ternary(shared, d.subjects, t.members) {
		failedAt := lo.NthOrEmpty(s.verdict.History[corev1.NodeReady].Changes, -2)
		if s.verdict.Healthy() && !s.verdict.ReturnedAt.Before(since) && (s.pool == t.Pool || !failedAt.After(lastSilent.Add(nodepool.Together))) {
			latest = lo.Latest(latest, s.verdict.ReturnedAt)
		}
	}
	for node, at := range d.missed { // when these failed is not known, so another pool's count only in company
		if shared && len(d.missed) > 1 || node.Labels[v1.NodePoolLabelKey] == t.Name {
			latest = lo.Latest(latest, at)
		}
	}
	return latest
}
