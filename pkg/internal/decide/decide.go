package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// subject is a machine with all that is known about it.
type subject struct {
	machine.Machine
	pool         *nodepool.Pool
	phase        machine.Phase
	verdict      diagnosis.Verdict
	repair       *machine.Repair
	preservation *machine.Preservation
	replaces     []string
	chain        Chain
	// guest is the machine as the pool that launched it sees it, if it is a replacement in a pool that does not repair.
	guest *subject
}

func subjectOf(m machine.Machine, pool *nodepool.Pool) *subject {
	return &subject{
		Machine: m, pool: pool, phase: m.Phase(), repair: machine.RepairOf.Get(m.Claim),
		preservation: machine.PreservationOf.Get(m.Claim), replaces: machine.Replaces.Value(m.Claim),
	}
}

// leaving reports whether the machine is out of service for good.
func (s *subject) leaving() bool {
	return s.Deleting() || s.preservation != nil
}

// rebooted reports whether the machine is rebooting, or ever was. However new it looks, it is an old one.
func (s *subject) rebooted() bool {
	return machine.LastReboot(s.Claim).Type != ""
}

// unavailable reports whether the machine is not in service, and cannot be counted on to be soon.
func (s *subject) unavailable(now time.Time) bool {
	const longestUnboundedBoot = 15 * time.Minute
	serving := machine.Is(s.Claim, v1.ConditionTypeInitialized) && !machine.Is(s.Claim, v1.ConditionTypeRebooting)
	if serving || s.verdict.Initialized {
		return false
	}
	late := s.verdict.Fault == nil && now.Sub(s.Claim.CreationTimestamp.Time) > longestUnboundedBoot
	return late || s.rebooted()
}

func (s *subject) step(action Action, note string) Step {
	return Step{
		Machine: s.Machine, Pool: s.pool, Verdict: s.verdict, Action: action, Note: note, Chain: s.chain,
		DryRun: s.pool.OptedIn() && s.pool.Config.Mode == v1alpha1.ModeDryRun && action != CallOff,
	}
}

func (s *subject) hold(obstacle Obstacle, until time.Time) Step {
	step := s.step(Hold, "")
	step.Obstacle, step.At = obstacle, until
	return step
}

func (s *subject) holdInStorm(rule StormHold, until time.Time) Step {
	step := s.hold(InStorm, until)
	step.Storm = rule
	return step
}

// stalled reports whether the machine serves nothing, and only the cloud keeps it from going. It holds no slot, so
// that one instance cannot delay the repair of all others.
func (s *subject) stalled() bool {
	if !s.Deleting() {
		return false
	}
	awaited := machine.WaitOf.Value(s.Claim).For
	return awaited == machine.AwaitCloud || awaited == machine.AwaitConfirmation
}

// underWay reports whether the machine is being repaired, rebooted, preserved or deleted.
func (s *subject) underWay() bool { return s.phase != machine.InService }

// decider holds the running totals of one decision.
type decider struct {
	world    World
	now      time.Time
	subjects []*subject
	byName   map[string]*subject
	// awaited names the replacements that repairs under way rely on.
	awaited map[string]bool
	pools   map[string]*poolTally
	// byNode finds a pod's machine, and pdbs the budgets that have a pod on a Node. Both are by the Node's name.
	byNode map[string]*subject
	pdbs   map[string][]*pdbTally
	// taken holds the pods that this plan takes, by name.
	taken sets.Set[string]
	// losses has every pool's ledger, by machine.
	losses map[string]nodepool.Loss
	plan   Plan
}

// Decide plans the next step for every machine.
func Decide(world World, now time.Time) Plan {
	d := newDecider(world, now)
	for _, s := range d.subjects {
		d.diagnose(s)
	}
	d.tallyPools()
	d.tallyPDBs()

	var underWay, waiting []*subject
	for _, s := range d.subjects {
		d.note(s)
		switch step, discard := d.discardGuest(s); {
		case discard:
			d.add(step, true)
		case s.underWay():
			underWay = append(underWay, s)
		case s.verdict.Due, s.verdict.Unhealthy, s.planned(), d.spare(s), d.superseded(s):
			waiting = append(waiting, s)
		}
	}
	for _, s := range sorted(underWay) {
		d.add(d.advance(s))
	}
	for _, s := range sorted(waiting) {
		d.add(d.begin(s))
	}
	d.cordon()
	d.explain()
	return d.plan
}

func newDecider(world World, now time.Time) *decider {
	d := &decider{world: world, now: now, byName: make(map[string]*subject, len(world.Machines)), awaited: map[string]bool{}}
	for _, m := range world.Machines {
		s := subjectOf(m, world.Pools[m.PoolName()])
		d.subjects = append(d.subjects, s)
		d.byName[m.Claim.Name] = s
		for _, name := range lo.FromPtr(s.repair).Replacements {
			d.awaited[name] = true
		}
	}
	return d
}

// diagnose gives the machine its verdict, which nothing changes afterwards. A replacement in a pool that does not repair
// is also held to the standard of the pool that launched it.
func (d *decider) diagnose(s *subject) {
	onTrial := d.onTrial(s)
	in := diagnosis.Circumstances{AwakeSince: d.world.AwakeSince, OnTrial: onTrial && s.pool.Enabled(), Idle: !s.Carries().Workload}
	if s.pool.OptedIn() {
		s.verdict = in.Diagnose(s.pool.Config, s.Claim, s.Node, d.now)
	}
	if !onTrial || s.pool.Enabled() {
		return
	}
	if home := d.byName[s.replaces[0]].pool; home.Enabled() {
		cfg := *home.Config
		cfg.WatchedSince = time.Time{} // we may keep no history of it
		in.OnTrial = true
		s.guest = &subject{Machine: s.Machine, pool: home, verdict: in.Diagnose(&cfg, s.Claim, s.Node, d.now), replaces: s.replaces}
		d.recheck(s.guest.verdict.RecheckAt)
	}
}

// onTrial reports whether the machine was launched for a repair, and has yet to take over.
func (d *decider) onTrial(s *subject) bool {
	return len(s.replaces) > 0 && !s.leaving() && d.predecessorsKept(s)
}

func (d *decider) add(step Step, ok bool) {
	if ok {
		if step.Pool != nil {
			step.PoolPlan = d.plan.Pools[step.Pool.Name]
		}
		step.Loss = d.loss(step)
		d.plan.Steps = append(d.plan.Steps, step)
		d.recheck(step.At)
	}
}

// describe words an obstacle for a step that has yet to be added.
func (d *decider) describe(step Step, obstacle Obstacle) string {
	step.PoolPlan = d.plan.Pools[step.PoolName()]
	return step.Describe(obstacle)
}

// stamp is the present, in the whole seconds that are stored.
func (d *decider) stamp() metav1.Time { return metav1.NewTime(d.now.Truncate(time.Second)) }

func (d *decider) recheck(at ...time.Time) {
	d.plan.RecheckAt = times.Soonest(d.now, append(at, d.plan.RecheckAt)...)
}

// unfit reports whether the machine must not count as room for the pods of others.
func (d *decider) unfit(s *subject, t *poolTally) bool {
	switch {
	case s.verdict.Unhealthy, s.verdict.Due, s.unavailable(d.now), d.spokenFor(s):
		return true
	case s.guest != nil:
		return s.guest.verdict.LaunchFailed
	}
	// One that is booting while launches back off will most likely fail too.
	return t != nil && !s.verdict.Initialized && t.Backoff.Closed(d.now)
}

// note records what the machine means for other machines' repairs.
func (d *decider) note(s *subject) {
	if s.leaving() {
		return
	}
	d.recheck(s.verdict.RecheckAt)
	t := d.pools[s.PoolName()]
	if d.unfit(s, t) {
		d.plan.Unfit = append(d.plan.Unfit, s.Machine)
	}
	probe := t != nil && t.State.Strikes.OfLaunches()
	if probe || len(s.replaces) > 0 {
		d.recheck(s.verdict.ProvenAt)
	}
	proving := len(s.replaces) > 0 && d.plan.Pools[s.PoolName()].InStorm() && !s.verdict.Proven(d.now)
	if proving || d.awaited[s.Claim.Name] || d.standsIn(s) {
		d.plan.Needed = append(d.plan.Needed, s.Machine)
	}
}

// sorted puts the most urgent first: those that are due, then by priority, then the dead, then the others that have
// failed, then the soonest maintenance, then whichever has waited longest.
func sorted(subjects []*subject) []*subject {
	slices.SortFunc(subjects, func(a, b *subject) int {
		x, y := lo.FromPtr(a.verdict.Fault), lo.FromPtr(b.verdict.Fault)
		return cmp.Or(
			cmp.Compare(lo.Ternary(a.verdict.Due, 0, 1), lo.Ternary(b.verdict.Due, 0, 1)),
			cmp.Compare(y.Priority, x.Priority),
			cmp.Compare(lo.Ternary(x.Kind == diagnosis.Dead, 0, 1), lo.Ternary(y.Kind == diagnosis.Dead, 0, 1)),
			x.EventAt.Compare(y.EventAt),
			x.DueAt.Compare(y.DueAt),
			cmp.Compare(a.Claim.Name, b.Claim.Name),
		)
	})
	return subjects
}
