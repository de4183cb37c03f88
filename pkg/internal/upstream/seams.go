package upstream

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// Queue is Karpenter's cluster state and disruption queue.
type Queue interface {
	// Synced reports whether cluster state has been filled since the start.
	Synced() bool
	// Marked names the NodeClaims that any disruption has.
	Marked() sets.Set[string]
	// HasCommand reports whether a command has the NodeClaim, and UnderRepair whether that is a repair's.
	HasCommand(claim *v1.NodeClaim) bool
	UnderRepair(claim *v1.NodeClaim) bool
	// Mark has stock's methods count the machine as leaving. Unmark undoes that, and all that a repair's command did.
	Mark(claim *v1.NodeClaim)
	Unmark(ctx context.Context, m machine.Machine) error
	// Nominate keeps an empty machine from being consolidated for a while.
	Nominate(ctx context.Context, claim *v1.NodeClaim)
	// Refresh tells cluster state about a NodeClaim ahead of its own watch.
	Refresh(claim *v1.NodeClaim)
	// Wake has the disruption loop run its first method.
	Wake(urgency Urgency)
}

// Method is the Unhealthy disruption method.
type Method interface {
	// Commands turns steps into commands, and says by NodeClaim why the others got none.
	Commands(ctx context.Context, plan decide.Plan, steps []decide.Step) ([]Command, map[string]machine.Setback, error)
	// Resume queues a command that launches nothing.
	Resume(ctx context.Context, step decide.Step) error
}

// Command is a repair that is ready to start. Call either Start or Abandon.
type Command struct {
	Step decide.Step
	// Replacements names the NodeClaims that the repair must wait for. Another command may be the one that Launches them.
	Replacements []string
	Launches     bool
	// GoesFirst is set if the machine must go to make room for its replacement.
	GoesFirst bool
	Start     func(context.Context) error
	Abandon   func()
}

// Launches holds provisioning to each pool's backoff.
type Launches interface {
	Publish(backoffs map[string]backoff.Backoff)
	// Review has provisioning look at the pool again.
	Review(pool string)
}

// Termination is stock's node termination.
type Termination interface {
	// Finalize is one reconcile of a deleted Node.
	Finalize(ctx context.Context, node *corev1.Node, how Finalizing) (reconcile.Result, error)
	Taint(ctx context.Context, node *corev1.Node) error
	// Drain is one round of evictions, from a Node that is not deleted.
	Drain(ctx context.Context, node *corev1.Node, deadline time.Time) error
}
