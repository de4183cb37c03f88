package upstream

import (
	"context"
	"sync"
	"time"
)

// checkpointPatience is how long a pass may take to reach a checkpoint before it is taken to be asleep, as
// consolidation is while it validates a command.
const checkpointPatience = 250 * time.Millisecond

// stockPass is one run of stock's disruption methods, which repair may cut short. Cancelling at any instant would be
// unsafe: upstream skips work on a cancelled context and carries on as if it were done. So a pass ends at its next
// List, before anything is reserved, or in its sleep, and never once it has begun to taint a node.
//
// A nil pass is that of any other caller, and is never cut short.
type stockPass struct {
	cancel context.CancelFunc

	mu                       sync.Mutex
	asked, committed, halted bool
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
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.asked {
		p.asked = true
		time.AfterFunc(checkpointPatience, func() { _ = p.checkpoint() })
	}
}

func (p *stockPass) checkpoint() error {
	return p.update(func() {
		if p.asked && !p.committed {
			p.halted = true
			p.cancel()
		}
	})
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
