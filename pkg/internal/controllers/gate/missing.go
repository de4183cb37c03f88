package gate

import (
	"context"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// missingPoll is the slowest pace, for an instance that the cloud has long been unable to find.
const missingPoll = 30 * time.Second

// progressOf returns how far a fence has come. A new one goes on with the garbage collector's doubt.
func progressOf(m machine.Machine) machine.Fence {
	return lo.FromPtrOr(machine.FenceOf.Get(m.Node), machine.Fence{MissingSince: machine.MissingSince.Value(m.Claim)})
}

// pollAfter says when to ask the cloud again.
func pollAfter(progress machine.Fence, now time.Time) time.Duration {
	switch {
	case now.Sub(progress.TerminatingAt) < quickFor:
		return quickPoll
	case !progress.MissingSince.IsZero():
		return lo.Clamp(now.Sub(progress.MissingSince)/10, slowPoll, missingPoll)
	}
	return slowPoll
}

// noteSighting starts the doubt over if the cloud, which refuses to end the instance, has found it again. A refusal alone
// does not, or an account that is throttled now and then would wait for ever.
func (g *Gate) noteSighting(ctx context.Context, m machine.Machine, progress machine.Fence) error {
	if progress.MissingSince.IsZero() {
		return nil
	}
	state, unanswered := g.Fencer.State(ctx, m.Claim)
	seen := unanswered == nil && state == fencing.Alive
	if !seen {
		return nil
	}
	progress.MissingSince = time.Time{}
	return g.storeProgress(ctx, m.Node, progress)
}
