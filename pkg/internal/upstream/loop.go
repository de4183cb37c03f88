package upstream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/samber/lo"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	retryDelay = time.Second
	// maxPreemptions is how many of stock's passes in a row may be cut short for repairs that are not urgent.
	maxPreemptions = 3
)

// Loop is Karpenter's disruption loop, with repair as its first method. One goroutine runs both, so no budget is spent
// twice.
type Loop struct {
	stock *stock
	first func(context.Context) error
	wake  kube.Signal

	woken       atomic.Bool
	preemptions atomic.Int32
	stockDueAt  time.Time
}

func (k *stock) newLoop(first func(context.Context) error) controller.Controller {
	k.loop.stock, k.loop.first = k, first
	return &k.loop
}

// Register implements operatorpkg's Controller, under the name of the stock controller that it stands in for.
func (l *Loop) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named(nameDisruption).
		WatchesRawSource(singleton.Source()).WatchesRawSource(&l.wake).Complete(singleton.AsReconciler(l))
}

// Urgency says whether a wake-up may interrupt stock's methods, which can run for minutes.
type Urgency int

// The urgencies.
const (
	// WhenFree waits for them.
	WhenFree Urgency = iota
	// Soon interrupts them, unless that has happened so often that they would starve.
	Soon
	// Now interrupts them.
	Now
)

func (k *stock) Wake(urgency Urgency) {
	l := &k.loop
	affordable := urgency == Soon && l.preemptions.Load() < maxPreemptions
	if affordable || urgency == Now {
		l.woken.Store(true)
		if pass := k.running.Load(); pass != nil {
			pass.preempt()
		}
	}
	l.wake.Raise("")
}

// Reconcile runs repair, and then stock's methods if it is their time.
func (l *Loop) Reconcile(ctx context.Context) (reconciler.Result, error) {
	k := l.stock
	ctx = injection.WithControllerName(ctx, nameDisruption)
	// Read first: stock removes the taint of any node that no command holds, and ours resume only in a synced cluster.
	synced := k.Cluster.Synced(ctx)
	l.woken.Store(false)
	if err := kube.Guard(func() error { return l.first(ctx) }); err != nil {
		log.FromContext(ctx).Error(err, "failed repairing nodes")
	}
	if !synced {
		return reconciler.Result{RequeueAfter: retryDelay}, nil
	}
	if wait := l.stockDueAt.Sub(k.Clock.Now()); wait > 0 {
		return reconciler.Result{RequeueAfter: wait}, nil
	}
	result, err := l.runStock(ctx)
	l.stockDueAt = k.Clock.Now().Add(result.RequeueAfter)
	return result, err
}

func (l *Loop) runStock(ctx context.Context) (result reconciler.Result, err error) {
	k := l.stock
	ctx, pass := beginPass(ctx)
	k.running.Store(pass)
	defer func() {
		k.running.Store(nil)
		if !pass.end() {
			l.preemptions.Store(0)
			return
		}
		l.preemptions.Add(1)
		// A pass that was cut short may have concluded that there is nothing to consolidate.
		k.Cluster.MarkUnconsolidated()
		result, err = reconciler.Result{RequeueAfter: singleton.RequeueImmediately}, nil
	}()
	if l.woken.Load() {
		pass.preempt()
		return result, pass.checkpoint()
	}
	if k.stockRepair != nil && lo.SomeBy(lo.Values(k.Pools.All(ctx)), (*nodepool.Pool).LeftToStock) {
		// As in stock, a pass ends with the first method that acts.
		if result, err = k.stockRepair.Reconcile(ctx); err != nil || result.RequeueAfter <= retryDelay {
			return result, err
		}
	}
	if acted, err := k.runWaves(ctx); acted || err != nil {
		return reconciler.Result{RequeueAfter: singleton.RequeueImmediately}, err
	}
	return k.disruption.Reconcile(ctx)
}

// stockPass is one run of stock's disruption methods, which repair may cut short. Cancelling at any instant would be
// unsafe: upstream skips work on a cancelled context and carries on as if it were done. So a pass ends at its next
// List, before anything is reserved, or in its sleep, and never once it has begun to taint a node.
//
// A nil pass is that of any other caller, and is never cut short.
type stockPass struct {
	cancel context.CancelFunc

	mu                               sync.Mutex
	asked, asleep, committed, halted bool
}

type passKey struct{}

func beginPass(ctx context.Context) (context.Context, *stockPass) {
	pass := &stockPass{}
	ctx, pass.cancel = context.WithCancel(ctx)
	return context.WithValue(ctx, passKey{}, pass), pass
}

func passOf(ctx context.Context) *stockPass {
	pass, _ := ctx.Value(passKey{}).(*stockPass)
	return pass
}

func (p *stockPass) preempt() {
	_ = p.update(func() {
		p.asked = true
		if p.asleep {
			p.haltIfAsked()
		}
	})
}

// sleep notes that the pass has begun to wait before it validates a command. It wakes into a checkpoint.
func (p *stockPass) sleep() {
	_ = p.update(func() {
		p.asleep = true
		p.haltIfAsked()
	})
}

func (p *stockPass) checkpoint() error {
	return p.update(func() {
		p.asleep = false
		p.haltIfAsked()
	})
}

func (p *stockPass) haltIfAsked() {
	if p.asked && !p.committed {
		p.halted = true
		p.cancel()
	}
}

func (p *stockPass) commit() error {
	return p.update(func() { p.committed = true })
}

// end reports whether the pass was cut short.
func (p *stockPass) end() bool {
	defer p.cancel()
	return p.commit() != nil
}

func (p *stockPass) update(change func()) error {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	if p.halted {
		return context.Canceled
	}
	return nil
}

// passClock tells when a pass goes to sleep: nothing else upstream waits on its clock's After.
type passClock struct {
	clock.Clock
	running *atomic.Pointer[stockPass]
}

func (c passClock) After(d time.Duration) <-chan time.Time {
	c.running.Load().sleep()
	return c.Clock.After(d)
}
