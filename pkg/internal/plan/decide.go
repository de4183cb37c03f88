package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

// subject is a machine with all that is known about it.
type subject struct {
	Machine
	pool         *Pool
	verdict      diagnosis.Verdict
	repair       *stored.Repair
	preservation *stored.Preservation
	replaces     []string
}

func examine(m Machine, pool *Pool, now time.Time) *subject {
	s := &subject{
		Machine: m, pool: pool, repair: stored.RepairOf.Get(m.Claim),
		preservation: stored.PreservationOf.Get(m.Claim), replaces: stored.Replaces.Value(m.Claim),
	}
	if pool.Ours() {
		s.verdict = diagnosis.Diagnose(pool.Config, m.Claim, m.Node, now)
	}
	return s
}

// leaving reports whether the machine is out of service for good.
func (s *subject) leaving() bool {
	return s.Deleting() || s.preservation != nil
}

// rebooted reports whether the machine is rebooting, or ever was. However new it looks, it is an old one.
func (s *subject) rebooted() bool {
	return objects.Condition(s.Claim.Status.Conditions, v1.ConditionTypeRebooting).Type != ""
}

// adrift reports whether the machine is not in service, and cannot be counted on to be soon.
func (s *subject) adrift(now time.Time) bool {
	const longestUnboundedBoot = 15 * time.Minute
	if s.verdict.Initialized || objects.Is(s.Claim, v1.ConditionTypeInitialized) && !objects.Is(s.Claim, v1.ConditionTypeRebooting) {
		return false
	}
	return s.rebooted() || s.verdict.Fault == nil && now.Sub(s.Claim.CreationTimestamp.Time) > longestUnboundedBoot
}

func (s *subject) step(action Action, why string) Step {
	return Step{
		Machine: s.Machine, Pool: s.pool, Verdict: s.verdict, Action: action, Why: why,
		DryRun: s.pool.Ours() && s.pool.Config.Mode == v1alpha1.ModeDryRun && action != CallOff,
	}
}

func (s *subject) hold(obstacle Obstacle, why string, until time.Time) Step {
	step := s.step(Hold, why)
	step.Obstacle, step.At = obstacle, until
	return step
}

// decider holds the running totals of one decision.
type decider struct {
	world    World
	now      time.Time
	subjects []*subject
	byName   map[string]*subject
	// awaited names the replacements that repairs under way rely on.
	awaited map[string]bool
	pools   map[string]*poolTally
	plan    Plan
}

// Decide plans the next step for every machine.
func Decide(world World, now time.Time) Plan {
	d := &decider{world: world, now: now, byName: make(map[string]*subject, len(world.Machines)), awaited: map[string]bool{}}
	for _, m := range world.Machines {
		s := examine(m, world.Pools[m.PoolName()], now)
		d.allowCatchingUp(s)
		d.subjects = append(d.subjects, s)
		d.byName[m.Claim.Name] = s
		if s.repair != nil {
			for _, name := range s.repair.Replacements {
				d.awaited[name] = true
			}
		}
	}
	d.tallyPools()

	var underWay, waiting []*subject
	for _, s := range d.subjects {
		d.note(s)
		switch {
		case s.leaving() || s.repair != nil:
			underWay = append(underWay, s)
		case s.verdict.Due || s.verdict.Unhealthy || d.spare(s):
			waiting = append(waiting, s)
		}
	}
	for _, s := range sorted(underWay) {
		d.add(d.carryOn(s))
	}
	for _, s := range sorted(waiting) {
		d.add(d.begin(s))
	}
	return d.plan
}

// allowCatchingUp gives upstream a moment, after a restart, to notice a Node that came up while nobody was looking.
func (d *decider) allowCatchingUp(s *subject) {
	const moment = 10 * time.Second
	v, until := &s.verdict, d.world.AwakeSince.Add(moment)
	if v.Due && v.Fault.Kind == diagnosis.Stuck && !v.Fault.Requested && s.Node != nil && s.repair == nil && until.After(d.now) {
		v.Due, v.LaunchFailed, v.RecheckAt = false, false, until
	}
}

func (d *decider) add(step Step, ok bool) {
	if ok {
		d.plan.Steps = append(d.plan.Steps, step)
		d.recheck(step.At)
	}
}

func (d *decider) recheck(times ...time.Time) {
	d.plan.RecheckAt = objects.Soonest(d.now, append(times, d.plan.RecheckAt)...)
}

// note records what the machine means for other machines' repairs.
func (d *decider) note(s *subject) {
	if s.leaving() {
		return
	}
	d.recheck(s.verdict.RecheckAt)
	if s.verdict.Unhealthy || s.verdict.Due || s.adrift(d.now) {
		d.plan.Unfit = append(d.plan.Unfit, s.Machine)
	}
	tally := d.pools[s.PoolName()]
	if tally != nil && (len(s.replaces) > 0 || len(tally.State.Launches.Failures) > 0) {
		d.recheck(s.verdict.ProvenAt)
	}
	onTrial := len(s.replaces) > 0 && tally.inStorm() && !s.verdict.Proven(d.now)
	if d.awaited[s.Claim.Name] || onTrial {
		d.plan.Needed = append(d.plan.Needed, s.Machine)
	}
}

// sorted puts the most urgent first: those that are due, then by priority, then the dead, then whichever has waited longest.
func sorted(subjects []*subject) []*subject {
	slices.SortFunc(subjects, func(a, b *subject) int {
		x, y := lo.FromPtr(a.verdict.Fault), lo.FromPtr(b.verdict.Fault)
		return cmp.Or(
			cmp.Compare(lo.Ternary(a.verdict.Due, 0, 1), lo.Ternary(b.verdict.Due, 0, 1)),
			cmp.Compare(y.Priority, x.Priority),
			cmp.Compare(lo.Ternary(x.Kind == diagnosis.Dead, 0, 1), lo.Ternary(y.Kind == diagnosis.Dead, 0, 1)),
			x.DueAt.Compare(y.DueAt),
			cmp.Compare(a.Claim.Name, b.Claim.Name),
		)
	})
	return subjects
}

func (d *decider) load(s *subject) Load {
	if s.Node == nil {
		return Load{}
	}
	return d.world.Load(s.Node.Name)
}

// Forbidden returns what the operator has set that stops any repair of the machine, if anything.
func Forbidden(m Machine, pool *Pool) (Obstacle, string) {
	switch {
	case !pool.Ours():
		return Disabled, "the NodePool has no repair block"
	case pool.Invalid != nil:
		return Invalid, "the NodePool's repair block is invalid, until it is corrected: " + text.Clean(pool.Invalid.Error(), 2*text.Quote)
	case pool.Config.Mode == v1alpha1.ModeDisabled:
		return Disabled, "the NodePool's repair mode is Disabled, until that is changed"
	case objects.Vetoed(m.Claim, m.Node):
		return Veto, `the annotation karpenter.sh/do-not-repair is "true", until it is removed`
	}
	return "", ""
}
