// Package repair carries the plan out. Steps that spend budget are taken in the disruption loop; all others are taken
// as they come, so that a long consolidation delays none of them.
package repair

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

const (
	name = "repair.plan"
	// pollPeriod covers what no watch reports while something is wrong: marks, pods, and nodes that are not Karpenter's.
	pollPeriod = 5 * time.Second
	retryDelay = 500 * time.Millisecond
	// restRatio keeps planning to a third of a core however fast the cluster changes.
	restRatio = 2
	// longestRest keeps a pass that waited for a cache from costing as much again.
	longestRest = 500 * time.Millisecond
)

// Controller plans whenever something is wrong, and does nothing while all is well.
type Controller struct {
	*gate.Gate
	method   upstream.Method
	launches upstream.Launches
	Wake     kube.Signal // asks for a Reconcile
	// Observers are shown each plan before it is carried out.
	Observers []func(context.Context, decide.Plan)
	// engaged is set while any change to any machine may change the plan.
	engaged atomic.Bool
	// settled is set while the loop has nothing to do for repair.
	settled atomic.Bool
	// monitoring is the pools' InstanceMonitoring condition, if they have one.
	monitoring atomic.Pointer[metav1.Condition]
	// prewarmed has the UIDs of the NodeClaims that this process has marked without a command.
	prewarmed  sync.Map
	departures departures

	// mu makes passes take turns, and guards the rest.
	mu         sync.Mutex
	setbacks   map[types.UID]machine.Setback
	awakeSince time.Time
	// resumed is set once the repairs of an earlier process have been taken up.
	resumed bool
	// restUntil paces planning, loopRestUntil paces attempts to start repairs, and retryAt follows a lost race.
	restUntil, loopRestUntil, retryAt time.Time
}

// NewController returns the controller.
func NewController(g *gate.Gate, method upstream.Method, launches upstream.Launches) *Controller {
	return &Controller{Gate: g, method: method, launches: launches, setbacks: map[types.UID]machine.Setback{}}
}

// Register implements operatorpkg's Controller.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	c.Pools.OnChange(func(context.Context, string) { c.Wake.Raise("") })
	b := controllerruntime.NewControllerManagedBy(m).Named(name).WatchesRawSource(singleton.Source()).WatchesRawSource(&c.Wake).
		Watches(&v1.NodeClaim{}, c.onDeletion())
	for _, class := range c.Cloud.GetSupportedNodeClasses() {
		b = b.Watches(class, handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
			return []reconcile.Request{{}}
		}))
	}
	return b.Complete(singleton.AsReconciler(c))
}

// ReportMonitoring sets or removes the InstanceMonitoring condition of the pools that have a block.
func (c *Controller) ReportMonitoring(condition *metav1.Condition) {
	c.monitoring.Store(condition)
	c.Wake.Raise("")
}

// Changed is told of every change to a machine, and whether that machine may need a step.
func (c *Controller) Changed(troubled bool) {
	if troubled || c.engaged.Load() {
		c.Wake.Raise("")
	}
}

// Reconcile takes every step that needs no budget slot, and wakes the disruption loop for the others.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	ctx = injection.WithControllerName(ctx, name)
	c.mu.Lock()
	defer c.mu.Unlock()
	began := c.Clock.Now()
	if rest := c.restUntil.Sub(began); rest > 0 {
		return reconciler.Result{RequeueAfter: rest}, nil
	}
	plan, deferred, err := c.pass(ctx, false)
	next := times.Soonest(began, plan.RecheckAt, c.retryAt)
	if err != nil {
		log.FromContext(ctx).Error(err, "failed repairing nodes")
		next = times.Soonest(began, next, began.Add(2*retryDelay))
	} else if busy(plan) || lo.SomeBy(lo.Values(plan.Pools), (*decide.PoolPlan).InStorm) {
		next = times.Soonest(began, next, began.Add(pollPeriod))
	}
	switch {
	case len(deferred) == 0:
	case c.loopRestUntil.After(began):
		next = times.Soonest(began, next, c.loopRestUntil)
	default:
		c.Queue.Wake(lo.Max(lo.Map(deferred, func(step decide.Step, _ int) upstream.Urgency { return urgency(step) })))
	}
	return reconciler.Result{RequeueAfter: kube.At(next, c.Clock.Now()).RequeueAfter}, nil
}

// urgency lets no step that keeps failing interrupt stock's methods again and again.
func urgency(step decide.Step) upstream.Urgency {
	switch failing := step.Setback != nil && !step.Setback.Brief && step.Setback.Early != step.Verdict.Due; {
	case failing, step.Action == decide.GiveBack:
		return upstream.WhenFree
	case step.Action == decide.Fence:
		return upstream.Now
	}
	return upstream.Soon
}

// Disrupt is the first method of the disruption loop. With nothing due it costs the same in a cluster of any size.
func (c *Controller) Disrupt(ctx context.Context) error {
	if c.settled.Load() {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	synced := c.Queue.Synced()
	_, started, err := c.pass(ctx, true)
	c.resumed = c.resumed || synced && err == nil
	if len(started) > 0 && err != nil {
		c.loopRestUntil = c.Clock.Now().Add(2 * retryDelay)
	}
	if len(started) > 0 || c.retryAt.After(c.Clock.Now()) {
		c.Wake.Raise("")
	}
	return err
}
