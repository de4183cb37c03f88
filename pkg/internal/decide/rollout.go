package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/blame"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// haltMemory is how long a halt awaits the pool's return to its revision, as when GitOps undoes a pin.
const haltMemory = 7 * 24 * time.Hour

// Rollout is how far a pool has come with one of the revisions that it launches now.
type Rollout struct {
	Key nodepool.Key
	nodepool.Revision
	Progress
	// NoFallback says why new machines do not get a proven image, though the pool asks for that.
	NoFallback string

	// members are the machines that would get this revision if they were launched now, whether or not they have it.
	members []*subject
	// retired is set if the pool no longer allows their architecture, so that no proof can come.
	retired bool
}

// tallyCauses judges the pool's revisions and types, and paces its drift. Only a retry clears the evidence: a change that
// could be the fix makes another revision, and any other must not let a blamed one go out again.
func (d *decider) tallyCauses(t *poolTally) {
	before := lo.FromPtr(t.before.Rollout)
	t.target = cmp.Or(t.Target, before.Target)
	if t.Config.Mode == v1alpha1.ModeDisabled {
		return
	}
	t.State.Strikes.Failures, t.State.Strikes.Hours = d.tallyFailures(t), d.tallyHours(t)
	evidence := d.evidence(t)
	t.State.PastHalts = d.pastHalts(t, before)
	var guilty []nodepool.Key
	for _, r := range t.revisions(before) {
		if t.judge(r, evidence) {
			guilty = append(guilty, r.Key)
		}
		t.Rollouts = append(t.Rollouts, r)
	}
	if t.Config.AvoidFailingTypes {
		// Only a revision that is launched now can be told from a type by trying another.
		past := lo.FilterMap(evidence.Failures, func(f nodepool.Failure, _ int) (nodepool.Key, bool) {
			return f.Revision, t.target != nil && !t.launches(f.Revision)
		})
		t.Avoided = evidence.Types(append(guilty, past...))
		t.State.Avoided = lo.Map(t.Avoided, func(f blame.Finding, _ int) string { return nodepool.ByInstanceType.Name(f.Key) })
	}
	if len(t.Rollouts) > 0 {
		d.tallyRollout(t, before, evidence)
	}
}

// pastHalts adds the halts of the revisions that the pool has just left.
func (d *decider) pastHalts(t *poolTally, before nodepool.Rollout) map[nodepool.Key]nodepool.Halt {
	if t.retried() {
		return nil
	}
	halts := lo.OmitBy(t.before.PastHalts, func(_ nodepool.Key, h nodepool.Halt) bool { return d.reached(h.HaltedAt.Add(haltMemory)) })
	for key, revision := range before.Revisions {
		if !revision.HaltedAt.IsZero() && !t.launches(key) {
			revision.HaltedAt = d.stamp()
			halts[key] = revision.Halt
		}
	}
	return halts
}

// launches reports whether that is one of the revisions that the pool launches now.
func (t *poolTally) launches(revision nodepool.Key) bool {
	if t.target == nil {
		return false
	}
	return revision == t.target.Revision("") || slices.ContainsFunc(t.target.Images, func(i fencing.Image) bool { return t.target.Revision(i.ID) == revision })
}

// quiet reports whether the pool has no rollout, no failure, no drift, and has not returned to a halted revision.
func (t *poolTally) quiet(before nodepool.Rollout) bool {
	return before.Target == nil && len(t.State.Strikes.Failures) == 0 && !slices.ContainsFunc(t.members, (*subject).drifted) &&
		!lo.SomeBy(lo.Keys(t.State.PastHalts), t.launches)
}

// revisions returns those that the pool's machines would get now, unless there is nothing to say of them.
func (t *poolTally) revisions(before nodepool.Rollout) []*Rollout {
	if t.target == nil || t.quiet(before) {
		return nil
	}
	byKey, images := map[nodepool.Key]*Rollout{}, map[string]string{}
	allowed := scheduling.NewNodeSelectorRequirementsWithMinValues(t.Spec.Template.Spec.Requirements...).Get(corev1.LabelArchStable)
	add := func(image string) *Rollout {
		key := t.target.Revision(image)
		if byKey[key] == nil {
			byKey[key] = &Rollout{Key: key, Revision: before.Revisions[key]}
			byKey[key].Image = image
		}
		return byKey[key]
	}
	for _, s := range slices.Concat(t.members, t.departed) {
		if s.InstanceType() == "" {
			continue
		}
		if !lo.HasKey(images, s.InstanceType()) {
			images[s.InstanceType()] = t.target.ImageFor(s.Claim.Labels)
		}
		r := add(images[s.InstanceType()])
		r.members, r.retired = append(r.members, s), !allowed.Has(s.Claim.Labels[corev1.LabelArchStable])
	}
	// A halt outlives the last machine.
	for key, revision := range before.Revisions {
		if t.launches(key) {
			add(revision.Image)
		}
	}
	return lo.Map(slices.Sorted(maps.Keys(byKey)), func(key nodepool.Key, _ int) *Rollout {
		if t.retried() {
			byKey[key].Halt = nodepool.Halt{}
		}
		return byKey[key]
	})
}

// judge halts the revision if it is to blame, and reports whether it alone is. A halt stands however the evidence thins
// out, since few more such machines are made, unless the revision is shown not to be at fault.
func (t *poolTally) judge(r *Rollout, evidence blame.Evidence) bool {
	finding, blamed := evidence.Revision(r.Key)
	past, returned := t.State.PastHalts[r.Key]
	delete(t.State.PastHalts, r.Key)
	now := metav1.NewTime(t.Now.Truncate(time.Second))
	r.Stillborn = r.Stillborn && evidence.OnlyStillborn(r.Key)
	switch {
	case returned:
		r.Halt, r.HaltedAt = past, now
	case blamed && r.HaltedAt.IsZero():
		r.Halt = nodepool.Halt{HaltedAt: now, Evidence: finding.Describe(), Stillborn: evidence.OnlyStillborn(r.Key)}
	case !r.HaltedAt.IsZero() && evidence.Clears(r.Key, r.Halt, t.Config.Soak):
		r.Halt = nodepool.Halt{}
	}
	return !r.HaltedAt.IsZero() && finding.Inseparable == ""
}

func (d *decider) tallyRollout(t *poolTally, before nodepool.Rollout, evidence blame.Evidence) {
	state := d.tallyWaves(t, before, evidence)
	state.Revisions = map[nodepool.Key]nodepool.Revision{}
	for _, r := range t.Rollouts {
		if !lo.HasKey(before.Revisions, r.Key) { // later on, the stragglers would be all that is left to go by
			r.Before = cmp.Or(t.lastProven(r, evidence), before.ProvenBefore(r.Image))
		}
		d.fallBack(t, r)
		state.Revisions[r.Key] = r.Revision
	}
	// It is remembered for as long as its revisions could be blamed, for the images before them.
	if t.Waves.Left > 0 || state.Halted() || len(state.Leaving) > 0 || !d.reached(state.Wave.TakenAt.Add(blame.Memory)) {
		t.State.Rollout = &state
	} else {
		t.Rollouts = nil
	}
}

// lastProven returns the image on which such machines of earlier revisions have been healthy the longest in all, unless it
// is the revision's own. A revision that is to blame is passed over, however many survive on it. So is one of another
// NodeClass: today's user data may be for another operating system.
func (t *poolTally) lastProven(r *Rollout, evidence blame.Evidence) string {
	healthy := map[string]time.Duration{}
	proven := lo.Filter(r.members, func(s *subject, _ int) bool {
		return s.verdict.Healthy() && nodepool.ClassOf(s.Claim) == t.target.Class
	})
	for key, machines := range lo.GroupBy(proven, func(s *subject) nodepool.Key { return t.target.RevisionOf(s.Claim) }) {
		if _, blamed := evidence.Revision(key); blamed || key == r.Key {
			continue
		}
		for _, s := range machines {
			healthy[s.Claim.Status.ImageID] += min(t.Now.Sub(s.Claim.CreationTimestamp.Time), blame.Memory)
		}
	}
	best := lo.MaxBy(slices.Sorted(maps.Keys(healthy)), func(a, b string) bool { return healthy[a] > healthy[b] })
	if best == r.Image {
		return ""
	}
	return best
}

// fallBack has new machines get the last proven image while the revision is halted, if the pool asks for that.
func (d *decider) fallBack(t *poolTally, r *Rollout) {
	began := r.FallsBack
	r.FallsBack = false
	if r.HaltedAt.IsZero() || !t.Config.Fallback {
		return
	}
	if r.Before == "" || r.Image == "" {
		r.NoFallback = "no other image has been proven on such machines, with this NodeClass"
		return
	}
	r.FallsBack = true
	r.NoFallback = t.fallbackTrouble(r)
	if began || !t.Enabled() {
		return
	}
	// The blamed image accounts for the launches that have failed and the chains, so none of them may hold up the first good one.
	// The rate limit keeps its count, as the signal that blamed the image may be the wrong one.
	t.State.Strikes.Rows, t.State.Strikes.ResetAt = nil, d.stamp()
	for i := range t.State.Ledger {
		t.State.Ledger[i].Links, t.State.Ledger[i].Explained = 0, true
	}
}

func (t *poolTally) fallbackTrouble(r *Rollout) string {
	tried := lo.Filter(r.members, func(s *subject, _ int) bool { return machine.FallbackOf.Get(s.Claim) != nil })
	latest := lo.MaxBy(tried, func(a, b *subject) bool { return a.Claim.CreationTimestamp.After(b.Claim.CreationTimestamp.Time) })
	if latest != nil && !machine.FallbackOf.Value(latest.Claim).Launched {
		return fmt.Sprintf("the last proven image, %s, cannot be launched: %s", r.Before, text.Outside(machine.FallbackOf.Value(latest.Claim).Error, text.Quote))
	}
	failed := lo.CountBy(t.State.Strikes.Failures, func(f nodepool.Failure) bool {
		return f.Revision == t.target.Revision(r.Before) && f.BornAt.After(r.HaltedAt.Time)
	})
	if failed > 1 {
		return fmt.Sprintf("%d new machines on the last proven image, %s, have failed too", failed, r.Before)
	}
	return ""
}

// superseded reports whether the machine is still booting from an image that its pool has fallen back from. Pods that
// wait for it would wait out its timeout. One that was launched since then had no other image to take.
func (d *decider) superseded(s *subject) bool {
	if s.Served() || s.Claim.Status.ProviderID == "" || !s.pool.Enabled() || machine.FallbackOf.Get(s.Claim) != nil {
		return false
	}
	return lo.HasKey(s.pool.Fallbacks(), s.Claim.Status.ImageID)
}
