package upstream

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
)

// Supervised is a method whose commands the queue starts and holds, and neither times out nor ends by itself: the queue
// never looks at a node's health again, so the deletion is left to whoever does.
type Supervised interface {
	disruption.Method
	Supervised()
}

var errSupervised = errors.New("the repair has not been committed")

func supervised(cmd *disruption.Command) bool {
	_, ok := cmd.Method.(Supervised)
	return ok
}

// CommandOf returns the command that holds the NodeClaim, or nil.
func (k *Karpenter) CommandOf(claim *v1.NodeClaim) *disruption.Command {
	k.Queue.RLock()
	defer k.Queue.RUnlock()
	return k.Queue.ProviderIDToCommand[claim.Status.ProviderID]
}

// UnderRepair reports whether a repair's command holds the NodeClaim.
func (k *Karpenter) UnderRepair(claim *v1.NodeClaim) bool {
	cmd := k.CommandOf(claim)
	return cmd != nil && supervised(cmd)
}

// Release undoes what a repair's command did to a machine: the taint, the condition, the mark and the budget slot.
func (k *Karpenter) Release(ctx context.Context, m plan.Machine) error {
	cmd := k.CommandOf(m.Claim)
	if cmd != nil && !supervised(cmd) {
		return nil
	}
	node := &state.StateNode{NodeClaim: m.Claim.DeepCopy(), Node: m.Node.DeepCopy()}
	if err := state.RequireNoScheduleTaint(ctx, k.Client, false, node); err != nil {
		return fmt.Errorf("removing the disruption taint, %w", err)
	}
	// Upstream clears the condition only of a node that has initialized.
	node.Node = &corev1.Node{}
	node.Node.Labels = map[string]string{v1.NodeInitializedLabelKey: "true"}
	if err := state.ClearNodeClaimsCondition(ctx, k.Client, k.Clock, v1.ConditionTypeDisruptionReason, node); err != nil {
		return fmt.Errorf("clearing the disruption reason, %w", err)
	}
	if cmd != nil {
		k.Queue.CompleteCommand(cmd)
	} else {
		k.Cluster.UnmarkForDeletion(m.Claim.Status.ProviderID)
	}
	return nil
}

// queueView runs just before each of the queue's looks at a command, in the same goroutine.
func (k *Karpenter) queueView(ctx context.Context, key client.ObjectKey, object client.Object, err error) error {
	if apierrors.IsNotFound(err) {
		k.completeOrphan(ctx, key.Name)
	}
	claim, ok := object.(*v1.NodeClaim)
	if err != nil || !ok {
		return err
	}
	cmd := k.CommandOf(claim)
	if cmd == nil {
		return skip(key) // released since the last look
	}
	if supervised(cmd) {
		cmd.CreationTimestamp = k.Clock.Now()
		for _, replacement := range cmd.Replacements {
			replacement.Initialized = replacement.Initialized || !claim.DeletionTimestamp.IsZero()
		}
	}
	return nil
}

// completeOrphan ends the command of a NodeClaim that has vanished. The queue is keyed on a command's first candidate,
// and would leave the others marked, holding budget, until a restart.
func (k *Karpenter) completeOrphan(ctx context.Context, name string) {
	for _, cmd := range k.Queue.GetCommands() {
		ours := func(c *disruption.Candidate) bool { return k.Pools.All(ctx)[c.NodePool.Name].Ours() }
		if cmd.Candidates[0].NodeClaim.Name == name && (supervised(cmd) || lo.SomeBy(cmd.Candidates, ours)) {
			k.Queue.CompleteCommand(cmd)
		}
	}
}

// guardQueueDelete lets the queue delete for a repair only what has been deleted already.
func (k *Karpenter) guardQueueDelete(ctx context.Context, claim *v1.NodeClaim) error {
	if cmd := k.CommandOf(claim); cmd != nil && !supervised(cmd) {
		return nil
	}
	var cached v1.NodeClaim
	if err := k.Client.Get(ctx, client.ObjectKeyFromObject(claim), &cached); err != nil {
		return err
	}
	if cached.DeletionTimestamp.IsZero() {
		return errSupervised
	}
	return nil
}
