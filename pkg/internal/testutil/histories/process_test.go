package histories_test

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/health"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/preserve"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/repair"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/termination"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/notify"
)

// This file runs the real controllers, as the manager would.

// product is the parts of the code under test that a sabotage may swap.
type product struct {
	decide  func(decide.World, time.Time) decide.Plan
	backoff func(*nodepool.Pool, []machine.Machine, time.Time) backoff.Backoff
	rewire  func(*gate.Gate)
}

var genuine = product{decide: decide.Decide, backoff: decide.BackoffOf}

var errCrashed = errors.New("the controller has crashed")

// process is the controller's process.
type process struct {
	product
	ctx        context.Context
	planner    *repair.Controller
	tracker    *health.Controller
	terminator termination.Controller
	preserver  preserve.Controller

	planning  task
	loopWoken bool
	// startedAt is the time of the process's first plan, and plan is the one that its latest pass began with.
	startedAt time.Time
	plan      decide.Plan
	planned   bool
	// watching is set once the process has begun to run.
	watching bool

	// crashIn counts down the writes to a crash, if it is above zero.
	crashIn            int
	crashed, wrotePool bool
	// lagUntil keeps the health controller behind.
	lagUntil time.Time
	// lagNoticed is set once a controller has gone past a stale cache, which then catches up.
	lagNoticed bool
	// audit asks the next pass for the checks that cost further decisions.
	audit bool
}

// write reports whether the controller lives to make one more write.
func (c *cluster) write() bool {
	if c.crashIn > 0 {
		c.crashIn--
		c.crashed = c.crashIn == 0
	}
	return !c.crashed
}

// writePool counts a pass's writes to NodePools as one: they come in a map's order, which no seed repeats.
func (c *cluster) writePool() bool {
	if c.wrotePool {
		return !c.crashed
	}
	c.wrotePool = true
	return c.write()
}

// restart builds every controller anew, and has each look at everything.
func (c *cluster) restart() {
	clk := fakeClock{c: c}
	env := controllers.Env{
		Clock: clk, Client: api{c: c}, Live: api{c: c, live: true}, Cloud: cloud{c: c}, Pools: registry{c},
		Events: notify.New(&record.FakeRecorder{}, clk),
	}
	g := &gate.Gate{Env: env, Queue: stock{c}, Termination: stock{c}, Fencer: cloud{c: c}, Decide: c.checkedDecide}
	if c.rewire != nil {
		c.rewire(g)
	}
	c.ctx = log.IntoContext(context.Background(), klog.New(panicLog{c}))
	c.planner = repair.NewController(g, stock{c}, stock{c})
	lo.Must0(c.planner.Wake.Start(c.ctx, plannerQueue{c: c}))
	c.tracker = health.NewController(env, c.planner.Changed)
	c.terminator, c.preserver = termination.Controller{Gate: g}, preserve.Controller{Env: env, Queue: stock{c}, Launches: stock{c}}

	c.crashed, c.watching, c.audit, c.loopWoken, c.startedAt = false, false, true, true, time.Time{}
	c.catchUp()
	c.planning.wake(c.now)
	for _, m := range c.machines {
		m.stockMemory, m.machineTasks = stockMemory{}, machineTasks{}
		c.claimChanged(m)
		c.nodeChanged(m)
	}
}

// round runs each reconcile that is due, and reports whether anything happened. The planner waits for the others, as
// its work queue would fold their wake-ups into one.
func (c *cluster) round() bool {
	if !c.watching {
		c.watching = true
		for _, p := range c.pools {
			c.watch(p)
		}
	}
	version, ran := c.version, false
	for _, m := range c.machines {
		ran = c.reconcileMachine(m) || ran
	}
	switch {
	case ran || c.crashed:
	case c.loopWoken:
		c.loopWoken, ran = false, true
		c.pass(func() { c.noteError(c.planner.Disrupt(c.ctx)) })
	case c.planning.take(c.now, c.version):
		ran = true
		c.pass(func() { c.requeuePlanner(lo.Must(c.planner.Reconcile(c.ctx)).RequeueAfter) })
	default:
		for _, p := range c.pools {
			c.provision(p)
		}
		for _, m := range c.machines {
			c.checkCordon(m)
			c.driveReboot(m)
		}
	}
	if c.lagNoticed {
		c.lagNoticed = false
		c.catchUp()
	}
	if c.crashed {
		c.restart()
		return true
	}
	return ran || c.version != version
}

func (c *cluster) reconcileMachine(m *host) (ran bool) {
	due := func(t *task) bool {
		taken := !c.crashed && t.take(c.now, m.version)
		ran = ran || taken
		return taken
	}
	poll := func(t *task) func(reconcile.Result, error) {
		return func(result reconcile.Result, err error) {
			if c.noteError(err); err != nil || !result.IsZero() {
				t.poll(c.now, time.Second, c.now.Add(max(shutdownTime, 3*c.now.Sub(m.changedAt))))
			}
		}
	}
	if !c.lagUntil.After(c.now) && due(&m.tracking) {
		result, err := c.tracker.Reconcile(c.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(m.Claim)})
		if err == nil {
			m.noteTracked(c.now)
		}
		if result.RequeueAfter > 0 {
			m.tracking.wake(after(c.now, result.RequeueAfter))
		}
	}
	if due(&m.preserving) {
		poll(&m.preserving)(c.preserver.Reconcile(c.ctx, m.Claim.DeepCopy()))
	}
	if due(&m.endingNode) && m.cachedNode() != nil {
		poll(&m.endingNode)(c.terminator.Reconcile(c.ctx, m.cachedNode().DeepCopy()))
	}
	if due(&m.endingClaim) {
		poll(&m.endingClaim)(termination.Claims{Controller: c.terminator}.Reconcile(c.ctx, m.Claim.DeepCopy()))
	}
	return ran
}

func (c *cluster) pass(run func()) {
	c.planned, c.wrotePool = false, false
	if run(); c.planned && !c.crashed {
		for _, p := range c.pools {
			if c.plan.Pools[p.Name] != nil {
				c.noteStored(p)
			}
		}
	}
}

// checkedDecide judges the plan that a pass begins with. One made on a stale cache may be wrong, and only what is then
// done is judged.
func (c *cluster) checkedDecide(world decide.World, now time.Time) decide.Plan {
	decided := c.decide(world, now)
	if c.planned {
		return decided
	}
	c.plan, c.planned, c.startedAt = decided, true, lo.CoalesceOrEmpty(c.startedAt, now)
	lagging := c.lagging()
	for _, p := range c.pools {
		p.stormy = !lagging && c.aboveThreshold(p)
	}
	if lagging {
		return decided
	}
	c.checkPlan(decided)
	if c.audit {
		c.audit = false
		c.checkRestart(world, decided)
		c.checkIsolation(world)
	}
	return lo.Ternary(c.violation == nil, decided, decide.Plan{})
}

// noteError looks for a panic, which the controllers turn into an error.
func (c *cluster) noteError(err error) {
	if err != nil && strings.Contains(err.Error(), "panic: ") {
		c.violate(noPanic, err.Error())
	}
}

// panicLog is a log that keeps nothing.
type panicLog struct{ c *cluster }

func (panicLog) Init(klog.RuntimeInfo)                 {}
func (panicLog) Enabled(int) bool                      { return false }
func (panicLog) Info(int, string, ...any)              {}
func (l panicLog) Error(err error, _ string, _ ...any) { l.c.noteError(err) }
func (l panicLog) WithValues(...any) klog.LogSink      { return l }
func (l panicLog) WithName(string) klog.LogSink        { return l }

// fakeClock cannot sleep or set timers.
type fakeClock struct {
	clock.Clock
	c *cluster
}

func (f fakeClock) Now() time.Time                  { return f.c.now }
func (f fakeClock) Since(t time.Time) time.Duration { return f.c.now.Sub(t) }
