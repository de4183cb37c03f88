package gate

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	// The cloud is asked often at first, and then at a pace that can be kept up for minutes.
	quickPoll, slowPoll = 250 * time.Millisecond, 2 * time.Second
	quickFor            = 15 * time.Second
)

// Patience is how long an ordinary part of a removal may take before it is explained.
const Patience = 10 * time.Second

// Fence ends a deleting machine's instance, and releases its pods and volumes only once the cloud has confirmed that.
// It does what can be done now, and says when to call again and what is awaited. gone is set if the cloud has already
// said that the instance has ended.
func (g *Gate) Fence(ctx context.Context, m machine.Machine, gone bool) (time.Duration, machine.Wait, error) {
	phase := m.Phase()
	if phase == machine.Draining {
		fresh, pool, err := g.admitRemoval(ctx, m)
		if err != nil {
			return 0, machine.Wait{}, err
		}
		joined := m.Node == nil && fresh.Node != nil
		dead := gone || decide.MustFence(fresh, pool, g.Clock.Now())
		if joined || !dead {
			return 0, machine.Wait{}, ErrChanged
		}
	}
	switch {
	case m.Node == nil && phase == machine.Draining:
		return g.terminateNodeless(ctx, m)
	case decide.Allowed(phase, decide.Terminate):
		return g.terminateUnlessInDoubt(ctx, m, progressOf(m))
	case decide.Allowed(phase, decide.Release):
		return g.release(ctx, m, machine.FenceOf.Value(m.Node))
	}
	return 0, machine.Wait{}, nil
}

// terminateNodeless leaves the pods to Kubernetes, as the Node's name may be another machine's by now.
func (g *Gate) terminateNodeless(ctx context.Context, m machine.Machine) (time.Duration, machine.Wait, error) {
	if state, err := g.Fencer.State(ctx, m.Claim); err == nil && state != fencing.Alive {
		return 0, machine.Wait{}, nil // as at the end of every fence
	}
	g.Events.Normal(m, v1alpha1.EventFencing, "Terminating the instance, whose Node no longer exists")
	_, refusal := g.Fencer.Terminate(ctx, m.Claim)
	return slowPoll, g.cloudWait(m, machine.Fence{TerminatingAt: m.Claim.DeletionTimestamp.Time}, refusal), nil
}

// terminateUnlessInDoubt only asks about a machine that no plan has cleared, until the cloud's NotFound is believed. Were
// that a mistake, a call to terminate would get round every rule that holds the machine.
func (g *Gate) terminateUnlessInDoubt(ctx context.Context, m machine.Machine, progress machine.Fence) (time.Duration, machine.Wait, error) {
	load, err := lookup.LoadOf(ctx, g.Client, m.Node.Name)
	if err != nil {
		return 0, machine.Wait{}, err
	}
	m.Load = &load
	now := g.Clock.Now()
	if !progress.TerminatingAt.IsZero() || !decide.OwnsDrain(m, g.Pools.Of(ctx, m.Claim), now) {
		return g.terminate(ctx, m, progress)
	}
	state, err := g.Fencer.State(ctx, m.Claim)
	if err != nil {
		return slowPoll, g.cloudWait(m, progress, err), nil
	}
	next := advance(progress, state, decide.Doubt(m, g.Fencer.Doubt()), now)
	if !next.GoneAt.IsZero() {
		return g.terminate(ctx, m, progress)
	}
	progress.MissingSince = next.MissingSince
	err = g.storeProgress(ctx, m.Node, progress)
	if state == fencing.Alive { // its drain goes on
		return quickPoll, machine.Wait{}, err
	}
	return pollAfter(progress, now), g.cloudWait(m, progress, nil), err
}

func (g *Gate) terminate(ctx context.Context, m machine.Machine, progress machine.Fence) (_ time.Duration, _ machine.Wait, err error) {
	m.Node, err = g.isolate(ctx, m)
	if err != nil {
		return 0, machine.Wait{}, err
	}
	g.Events.Normal(m, v1alpha1.EventFencing, "Terminating the instance. Its pods and volumes are released once the cloud confirms that it is gone")
	state, refusal := g.Fencer.Terminate(ctx, m.Claim)
	if pods, err := lookup.Pods(ctx, g.Client, m.Node.Name); err == nil && g.Events.Due(m.Node, "evict", Patience) {
		g.evictEarly(ctx, pods)
	}
	if refusal != nil {
		return slowPoll, g.cloudWait(m, progress, refusal), g.noteSighting(ctx, m, progress) // the fencer paces its own calls
	}
	now := g.Clock.Now()
	progress = advance(progress, state, decide.Doubt(m, g.Fencer.Doubt()), now)
	if err := g.storeProgress(ctx, m.Node, progress); err != nil {
		return 0, machine.Wait{}, err
	}
	if !progress.GoneAt.IsZero() {
		log.FromContext(ctx).Info("confirmed that the instance is gone")
		g.Events.Normal(m, v1alpha1.EventInstanceTerminated, "The cloud confirms that the instance is gone; releasing its pods and volumes")
	}
	if !progress.TerminatingAt.IsZero() && m.HasClaim() && !machine.Is(m.Claim, v1.ConditionTypeInstanceTerminating) {
		// As in stock, this gives the budget slot back.
		_, err = kube.PatchStatus(ctx, g.Client, m.Claim, func(claim *v1.NodeClaim) {
			claim.StatusConditions(status.WithClock(g.Clock)).SetTrue(v1.ConditionTypeInstanceTerminating)
		})
	}
	return pollAfter(progress, now), g.cloudWait(m, progress, nil), err
}

// isolate sees that the NodeClaim is deleted and that no pod comes to the Node, which it returns.
func (g *Gate) isolate(ctx context.Context, m machine.Machine) (*corev1.Node, error) {
	if m.Claim.DeletionTimestamp.IsZero() {
		if err := g.Client.Delete(ctx, m.Claim.DeepCopy()); err != nil {
			return nil, err
		}
	}
	node := m.Node.DeepCopy()
	if err := g.Termination.Taint(ctx, node); err != nil {
		return nil, err
	}
	return g.closeToPods(ctx, node)
}

// storeProgress writes the confirmation of the end together with the taint that has Kubernetes act on it.
func (g *Gate) storeProgress(ctx context.Context, node *corev1.Node, progress machine.Fence) error {
	_, err := kube.Patch(ctx, g.Client, node, func(node *corev1.Node) {
		confirms := !progress.GoneAt.IsZero() && machine.FenceOf.Value(node).GoneAt.IsZero()
		if confirms && !machine.HasTaint(node, corev1.TaintNodeOutOfService) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{
				Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute, TimeAdded: &metav1.Time{Time: g.Clock.Now()},
			})
		}
		machine.FenceOf.Set(node, progress)
	})
	return err
}

// cloudWait says what the cloud is keeping a fence waiting for. A shutdown of ordinary length needs no word.
func (g *Gate) cloudWait(m machine.Machine, progress machine.Fence, refusal error) machine.Wait {
	switch {
	case refusal != nil:
		return machine.Wait{For: machine.AwaitCloud, Error: text.Error(refusal)}
	case !progress.GoneAt.IsZero():
	case !progress.MissingSince.IsZero():
		return machine.Wait{For: machine.AwaitConfirmation, Until: metav1.NewTime(progress.MissingSince.Add(decide.Doubt(m, g.Fencer.Doubt())))}
	case g.Clock.Since(progress.TerminatingAt) >= Patience:
		return machine.Wait{For: machine.AwaitShutdown, Shutdown: fencing.ReporterOf(g.Fencer).Shutdown(m.Claim)}
	}
	return machine.Wait{}
}

// advance folds the cloud's latest answer into the progress.
func advance(progress machine.Fence, state fencing.State, doubt time.Duration, now time.Time) machine.Fence {
	now = now.UTC().Truncate(time.Millisecond)
	if state != fencing.NotFound {
		progress.MissingSince = time.Time{}
	} else if progress.MissingSince.IsZero() {
		progress.MissingSince = now
	}
	believed := state == fencing.NotFound && now.Sub(progress.MissingSince) >= doubt
	if believed || state == fencing.Terminated {
		progress.GoneAt = now
	}
	if state == fencing.Alive || !progress.GoneAt.IsZero() {
		progress.TerminatingAt = cmp.Or(progress.TerminatingAt, now)
	}
	return progress
}

func (g *Gate) release(ctx context.Context, m machine.Machine, progress machine.Fence) (_ time.Duration, _ machine.Wait, err error) {
	if m.Node, err = g.closeToPods(ctx, m.Node); err != nil {
		return 0, machine.Wait{}, err
	}
	pods, err := lookup.Pods(ctx, g.Client, m.Node.Name)
	if err != nil {
		return 0, machine.Wait{}, err
	}
	if denied := g.forceDelete(ctx, pods, progress.TerminatingAt); len(denied) > 0 {
		return slowPoll, machine.WaitFor(machine.AwaitPods, denied, time.Time{}), nil
	}
	if progress.PodsDeletedAt.IsZero() {
		if err := g.strand(ctx, m, progress.GoneAt); err != nil {
			return 0, machine.Wait{}, err
		}
	}
	return g.awaitDetachment(ctx, m, progress)
}

// awaitDetachment ends the fence once the volumes have left, or their time is up.
func (g *Gate) awaitDetachment(ctx context.Context, m machine.Machine, progress machine.Fence) (time.Duration, machine.Wait, error) {
	attachments, err := nodeutils.GetVolumeAttachments(ctx, g.Client, m.Node)
	if err != nil {
		return 0, machine.Wait{}, err
	}
	now, bound := g.Clock.Now().UTC().Truncate(time.Millisecond), decide.DetachBound(g.Pools.Of(ctx, m.Claim), attachments)
	progress.PodsDeletedAt = lo.CoalesceOrEmpty(progress.PodsDeletedAt, now)
	if waited := now.Sub(progress.PodsDeletedAt); len(attachments) > 0 && waited < bound {
		err := g.storeProgress(ctx, m.Node, progress)
		return 2 * quickPoll, lo.Ternary(waited < Patience, machine.Wait{}, machine.WaitForVolumes(attachments, progress.PodsDeletedAt.Add(bound))), err
	}
	// With its deadline past, stock waits for nothing more.
	if err := g.tighten(ctx, m, progress.GoneAt); err != nil {
		return 0, machine.Wait{}, err
	}
	progress.ReleasedAt = now
	if err := g.storeProgress(ctx, m.Node, progress); err != nil {
		return 0, machine.Wait{}, err
	}
	log.FromContext(ctx).Info("fenced node", "attachments-left", len(attachments))
	if len(attachments) == 0 {
		g.Events.Normal(m, v1alpha1.EventFenced, "Its pods and volumes are released")
	} else {
		g.Events.Warning(m, v1alpha1.EventFenced, fmt.Sprintf("Its pods are released. Gave up after %s on %s", text.Duration(bound), decide.DescribeBlockers(machine.WaitForVolumes(attachments, now))))
	}
	return quickPoll, machine.Wait{}, nil
}
