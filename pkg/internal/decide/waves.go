package decide

import (
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/blame"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

const (
	firstWavePercent = 3
	// perProof is how many nodes each proven machine lets go.
	perProof = 3
	// proofsPerFailure is how many proofs outweigh a failure. Until there are so many, waves do not grow.
	proofsPerFailure = 15
)

// Progress is where the waves stand in a pool, or among the machines of one of its revisions.
type Progress struct {
	// Left counts the drifted nodes that drift has yet to take. The others count machines of the new revisions.
	Left, Proven, Soaking, Failed int
	// Room is how many more nodes drift may take now. If that is none, NextAt is when it is expected to take more.
	Room   int
	NextAt time.Time
}

// Room is what drift may take of a pool until the next plan.
type Room struct {
	pool      int
	revisions map[nodepool.Key]int
	// revisionOf is by NodeClaim.
	revisionOf map[string]nodepool.Key
}

// Room returns a fresh count. A halted pool has none.
func (p *PoolPlan) Room() *Room {
	room := &Room{revisions: map[nodepool.Key]int{}, revisionOf: map[string]nodepool.Key{}}
	if p.State.Rollout.Halted() {
		return room
	}
	room.pool = p.Waves.Room
	for _, r := range p.Rollouts {
		room.revisions[r.Key] = r.Room
		for _, s := range r.members {
			room.revisionOf[s.Claim.Name] = r.Key
		}
	}
	return room
}

// Allows reports whether drift may take that NodeClaim. It may be asked of nil.
func (r *Room) Allows(claim string) bool {
	return r != nil && r.pool > 0 && r.revisions[r.revisionOf[claim]] > 0
}

// Take is Allows, and counts the NodeClaim as taken.
func (r *Room) Take(claim string) bool {
	if !r.Allows(claim) {
		return false
	}
	r.pool--
	r.revisions[r.revisionOf[claim]]--
	return true
}

// AwaitsProof reports whether drift has nodes left, and waits for a wave to soak.
func (p *PoolPlan) AwaitsProof() bool { return p.InWaves() && p.Waves.Left > 0 && p.Waves.Room == 0 }

// Rolling reports whether the pool's drift needs a fresh plan before each of stock's passes.
func (p *PoolPlan) Rolling() bool { return p.Waves.Left > 0 || p.State.Rollout.Halted() }

func (s *subject) drifted() bool { return !s.leaving() && machine.Is(s.Claim, v1.ConditionTypeDrifted) }

// ailing reports whether it is too soon to say whether the machine has failed.
func (s *subject) ailing() bool { return s.verdict.Unhealthy && !s.verdict.Due }

func (s *subject) takenByDrift() bool {
	return s.Deleting() && machine.CauseOf.Value(s.Claim).Reason == v1alpha1.ReasonDrifted
}

// tallyWaves paces the pool as a whole, and then each revision.
func (d *decider) tallyWaves(t *poolTally, before nodepool.Rollout, evidence blame.Evidence) nodepool.Rollout {
	state, all := nodepool.Rollout{Target: t.target, Wave: before.Wave}, slices.Concat(t.members, t.departed)
	counted := sets.New(before.Leaving...)
	isNew := t.ofNewMachine()
	last, _, _ := lo.FindLastIndexOf(t.State.Strikes.Failures, isNew)
	failed := 0
	for _, r := range t.Rollouts {
		r.Progress = d.pace(t, &r.Wave, r.members, counted, lo.CountBy(evidence.Against(r.Key), isNew), last.At.Time)
		failed += r.Failed
	}
	t.Waves = d.pace(t, &state.Wave, all, counted, failed, last.At.Time)
	for _, r := range t.Rollouts {
		if r.retired {
			r.Room, r.NextAt = t.Waves.Room, t.Waves.NextAt
		}
	}
	state.Leaving = sets.List(sets.New(lo.FilterMap(all, func(s *subject, _ int) (string, bool) { return s.Claim.Name, s.takenByDrift() })...))
	return state
}

// pace is the rule of the waves: drift takes a first share, and more for each proof. So many new machines have failed,
// the last at that time.
func (d *decider) pace(t *poolTally, wave *nodepool.Wave, machines []*subject, counted sets.Set[string], failed int, failedAt time.Time) Progress {
	c, soak := d.countWave(t, machines), t.Config.Soak
	c.Failed = failed
	if n := lo.CountBy(machines, func(s *subject) bool { return s.takenByDrift() && !counted.Has(s.Claim.Name) }); n > 0 {
		wave.Taken, wave.TakenAt = wave.Taken+n, d.stamp()
	}
	credit := perProof * c.Proven
	if c.Proven < proofsPerFailure*failed {
		credit = 0
	}
	// A proof may never come: no machine was needed, or none lives long enough. Then a first share goes again.
	forgivenAt := lo.Latest(wave.TakenAt.Time, failedAt).Add(2 * soak)
	if c.Soaking == 0 && !slices.ContainsFunc(machines, (*subject).takenByDrift) {
		forgivenAt = failedAt.Add(soak)
	}
	if d.reached(forgivenAt) && !c.ailing {
		wave.Taken = min(wave.Taken, credit)
	}
	c.Room = max(max(c.size*firstWavePercent/100, 1)+credit-wave.Taken-c.taking, 0)
	d.recheck(c.NextAt)
	if c.Room > 0 || c.Left == c.taking {
		c.NextAt = time.Time{}
	} else if c.Soaking == 0 {
		c.NextAt = times.Soonest(d.now, forgivenAt)
	}
	return c.Progress
}

// waveCount sorts the machines that are in service.
type waveCount struct {
	Progress
	// taking counts those that drift has picked, and size the others.
	taking, size int
	// ailing is set if one of a new revision is.
	ailing bool
}

func (d *decider) countWave(t *poolTally, machines []*subject) (c waveCount) {
	for _, s := range machines {
		switch {
		case s.leaving():
		case s.drifted() && s.Marked && s.repair == nil:
			c.taking++
			c.Left++
		case s.drifted():
			c.size++
			c.Left++
		case s.Claim.Status.ProviderID != "" && !t.launches(t.target.RevisionOf(s.Claim)):
			c.size++
		default:
			c.size++
			c.ailing = c.ailing || s.ailing()
			c.count(soakedAt(s, t.Config), d.now)
		}
	}
	return c
}

// count adds a machine of a new revision, which is proven at that time. It is zero while the machine is not well.
func (p *Progress) count(provenAt, now time.Time) {
	if !provenAt.IsZero() && !provenAt.After(now) {
		p.Proven++
		return
	}
	p.Soaking++
	p.NextAt = times.Soonest(now, p.NextAt, provenAt)
}

// ofNewMachine returns whether a failure was of a machine such as the pool launches now. Drift for a subnet, a security
// group or a requirement makes no new revision, so there a machine is new only if it is younger than all that have drifted.
func (t *poolTally) ofNewMachine() func(nodepool.Failure) bool {
	oldUntil := map[nodepool.Key]time.Time{}
	for _, s := range t.members {
		if s.drifted() {
			key := t.target.RevisionOf(s.Claim)
			oldUntil[key] = lo.Latest(oldUntil[key], s.Claim.CreationTimestamp.Time)
		}
	}
	return func(f nodepool.Failure) bool { return t.launches(f.Revision) && f.BornAt.After(oldUntil[f.Revision]) }
}

// soakedAt returns when a machine has run workload for the soak without a fault. One that has none, or only pods that come
// and go, takes twice as long.
func soakedAt(s *subject, cfg *nodepool.Config) time.Time {
	if !s.verdict.Healthy() {
		return time.Time{}
	}
	busySince := s.verdict.WellSince.Add(cfg.Soak)
	for _, pod := range s.Carries().Pods {
		busySince = lo.Earliest(busySince, lo.Latest(s.verdict.WellSince, pod.StartedAt))
	}
	return busySince.Add(cfg.Soak)
}
