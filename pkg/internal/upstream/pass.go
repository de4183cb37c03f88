package upstream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
)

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
		if p.asked = true; p.asleep {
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
	if change(); p.halted {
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
