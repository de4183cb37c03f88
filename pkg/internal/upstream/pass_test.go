package upstream

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// taint takes the first step of every stock command.
func (f *fixture) taint(ctx context.Context, m machine.Machine) error {
	return state.RequireNoScheduleTaint(ctx, f.Client, true, &state.StateNode{NodeClaim: m.Claim, Node: m.Node})
}

func TestPassEndsAtItsNextList(t *testing.T) {
	f := assemble(t)
	m := f.machine("m", stockPool)
	ctx, pass := beginPass(f.ctx)
	f.Expect(f.Client.List(ctx, &v1.NodeClaimList{})).To(Succeed())
	pass.preempt()
	f.Expect(f.Client.List(ctx, &v1.NodeClaimList{})).To(MatchError(context.Canceled))
	f.Expect(ctx.Err()).To(HaveOccurred())
	f.Expect(f.Client.List(f.ctx, &v1.NodeClaimList{})).To(Succeed(), "other callers go on")

	_ = f.taint(ctx, m) // upstream may skip the work and report nothing
	f.Expect(f.tainted(m)).To(BeFalse())
	f.Expect(pass.commit()).To(MatchError(context.Canceled))
	f.Expect(pass.end()).To(BeTrue())
}

func TestPassIsCancelledBetweenListsOnlyInItsSleep(t *testing.T) {
	f := assemble(t)
	clk := passClock{f.clock, &f.running}
	for _, sleepsFirst := range []bool{true, false} {
		ctx, pass := beginPass(f.ctx)
		f.running.Store(pass)
		if sleepsFirst {
			clk.After(time.Minute)
			f.Expect(ctx.Err()).To(Succeed())
			pass.preempt()
		} else {
			pass.preempt()
			f.Expect(ctx.Err()).To(Succeed(), "it may have reserved a static pool's node")
			clk.After(time.Minute)
		}
		f.Expect(ctx.Err()).To(HaveOccurred())
		f.Expect(pass.end()).To(BeTrue())
	}
}

func TestPassThatHasTaintedIsNeverCutShort(t *testing.T) {
	f := assemble(t)
	ctx, pass := beginPass(f.ctx)
	f.Expect(f.taint(ctx, f.machine("m", stockPool))).To(Succeed())
	pass.preempt()
	f.Expect(f.Client.List(ctx, &v1.NodeClaimList{})).To(Succeed())
	pass.sleep()
	f.Expect(ctx.Err()).To(Succeed())
	f.Expect(pass.end()).To(BeFalse())
}

func TestOnlyUrgentRepairsMayStarveStock(t *testing.T) {
	f := assemble(t)
	urgency := Soon
	f.newLoop(func(context.Context) error {
		f.Wake(urgency)
		return nil
	})
	cutShort := func() bool {
		f.clock.Step(time.Minute)
		result, err := f.loop.Reconcile(f.ctx)
		f.Expect(err).NotTo(HaveOccurred())
		return result.RequeueAfter < retryDelay
	}
	for range maxPreemptions {
		f.Expect(cutShort()).To(BeTrue())
	}
	f.Expect(cutShort()).To(BeFalse())
	urgency = Now
	for range maxPreemptions + 1 {
		f.Expect(cutShort()).To(BeTrue())
	}
	urgency = WhenFree
	f.Expect(cutShort()).To(BeFalse())
}
