// Package gate is the only code that ends, drains or reboots a machine. Before it does, it reads the machine and its
// NodePool past the cache, which may be arbitrarily stale, and has the decision made again.
package gate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// ErrChanged is a conflict, which the caller answers by looking again.
var ErrChanged = apierrors.NewConflict(schema.GroupResource{Resource: "nodeclaims"}, "", errors.New("the machine changed after the decision was made"))

// Gate is safe for concurrent use.
type Gate struct {
	controllers.Env
	Queue       upstream.Queue
	Termination upstream.Termination
	Fencer      fencing.Fencer
	// Decide is decide.Decide, unless a test has sabotaged it.
	Decide func(decide.World, time.Time) decide.Plan

	// Recheck, if it is set, has the cloud's calendar read afresh.
	Recheck func(context.Context)
	// stranding makes the writers of stranded claims take turns.
	stranding sync.Mutex
}

// Observer takes a snapshot of the cluster.
type Observer func(context.Context) (decide.World, error)

// Take carries out those of the steps that a plan on a fresh read still has, and returns an error for each step.
func (g *Gate) Take(ctx context.Context, observe Observer, steps []decide.Step) []error {
	// A plan for each step would be quadratic, and one for thousands would be stale before its last step.
	const batchSize = 200
	return lo.FlatMap(lo.Chunk(steps, batchSize), func(steps []decide.Step, _ int) []error {
		admitted, err := g.admit(ctx, observe, steps)
		unwritten := g.count(ctx, lo.Values(admitted))
		return kube.Each(steps, func(step decide.Step) error {
			fresh, ok := admitted[step.Claim.UID]
			if !ok {
				return cmp.Or[error](err, ErrChanged)
			}
			if err := unwritten[fresh.PoolName()]; err != nil && fresh.Loss != nil {
				return err
			}
			return g.take(controllers.WithMachine(ctx, fresh.Machine), fresh)
		})
	})
}

// count writes the steps' losses in their pools' ledgers, and returns by pool why it could not.
func (g *Gate) count(ctx context.Context, steps []decide.Step) map[string]error {
	steps = lo.Filter(steps, func(step decide.Step, _ int) bool { return step.Loss != nil })
	slices.SortFunc(steps, func(a, b decide.Step) int { return cmp.Compare(a.Claim.Name, b.Claim.Name) })
	return lo.MapValues(lo.GroupBy(steps, decide.Step.PoolName), func(steps []decide.Step, _ string) error {
		pool, losses := steps[0].Pool, lo.Map(steps, func(step decide.Step, _ int) nodepool.Loss { return *step.Loss })
		return g.Pools.Store(ctx, pool, pool.State.With(losses))
	})
}

// stands reports whether a fresh plan's step is the one that was asked for, and may be taken.
func stands(fresh, asked decide.Step) bool {
	switch {
	case fresh.Action != asked.Action, fresh.DryRun, fresh.TakesSlot && !asked.TakesSlot:
		return false
	case fresh.TakesSlot && fresh.Action == decide.Fence: // it starts as a repair, and is then committed
		return false
	}
	return decide.Allowed(fresh.Phase(), fresh.Action)
}

// admit returns those of the steps that still stand, as a plan on a fresh read has them.
func (g *Gate) admit(ctx context.Context, observe Observer, steps []decide.Step) (map[types.UID]decide.Step, error) {
	if err := errors.Join(kube.Each(lo.UniqMap(steps, func(s decide.Step, _ int) string { return s.PoolName() }), func(pool string) error {
		return g.Pools.Refresh(ctx, pool)
	})...); err != nil {
		return nil, err
	}
	// Or an event that has just been cancelled would cost the machine.
	if g.Recheck != nil && slices.ContainsFunc(steps, endsForMaintenance) {
		g.Recheck(ctx)
	}
	read := make([]machine.Machine, len(steps))
	errs := kube.Each(lo.Range(len(steps)), func(i int) (err error) {
		read[i], err = g.read(ctx, steps[i].Machine)
		return err
	})
	world, err := observe(ctx)
	if err != nil {
		return nil, err
	}
	fresh := lo.KeyBy(lo.Filter(read, func(_ machine.Machine, i int) bool { return errs[i] == nil }), func(m machine.Machine) types.UID { return m.Claim.UID })
	for i := range world.Machines {
		if m, ok := fresh[world.Machines[i].Claim.UID]; ok {
			world.Machines[i].Claim, world.Machines[i].Node, world.Machines[i].Load = m.Claim, m.Node, m.Load
		}
	}
	asked := lo.KeyBy(steps, func(s decide.Step) types.UID { return s.Claim.UID })
	return lo.FilterSliceToMap(g.Decide(world, g.Clock.Now()).Steps, func(s decide.Step) (types.UID, decide.Step, bool) {
		return s.Claim.UID, s, lo.HasKey(fresh, s.Claim.UID) && stands(s, asked[s.Claim.UID])
	}), cmp.Or(errs...)
}

func endsForMaintenance(step decide.Step) bool { return step.Loss != nil && step.Verdict.Fault.Planned }

// admitRemoval returns a deleting machine as it is now, with its pool, if repair may hasten its removal.
func (g *Gate) admitRemoval(ctx context.Context, m machine.Machine) (machine.Machine, *nodepool.Pool, error) {
	if err := g.Pools.Refresh(ctx, m.PoolName()); err != nil {
		return m, nil, err
	}
	fresh, err := g.read(ctx, m)
	pool := g.Pools.Of(ctx, m.Claim)
	if err != nil {
		return m, nil, err
	}
	if !decide.MayRemove(fresh, pool) || machine.Vetoed(m.Claim, m.Node) {
		return m, nil, ErrChanged
	}
	return fresh, pool, nil
}

// read returns the machine as the API server has it now.
func (g *Gate) read(ctx context.Context, m machine.Machine) (machine.Machine, error) {
	fresh := machine.Machine{Claim: m.Claim}
	if m.HasClaim() {
		fresh.Claim = &v1.NodeClaim{}
		if err := g.Live.Get(ctx, client.ObjectKeyFromObject(m.Claim), fresh.Claim); err != nil || fresh.Claim.UID != m.Claim.UID {
			return m, cmp.Or[error](err, ErrChanged)
		}
	}
	return g.readNode(ctx, fresh)
}

// readNode adds the Node and the load.
func (g *Gate) readNode(ctx context.Context, fresh machine.Machine) (machine.Machine, error) {
	cached, err := lookup.MachineOf(ctx, g.Client, fresh.Claim)
	// A Node that the cache lacks may be there all the same, and one with the right name may be another machine's.
	name, node := cmp.Or(lo.FromPtr(cached.Node).Name, fresh.Claim.Status.NodeName), &corev1.Node{}
	if err != nil || name == "" {
		return fresh, err
	}
	if err = g.Live.Get(ctx, client.ObjectKey{Name: name}, node); client.IgnoreNotFound(err) != nil {
		return fresh, err
	}
	if err == nil && node.Spec.ProviderID == fresh.Claim.Status.ProviderID {
		fresh.Node = node
	}
	load, err := lookup.Carried(ctx, g.Client, fresh)
	if err == nil && fresh.Node != nil && !load.Workload { // an empty node may go without a replacement, so that must be certain
		var pods []*corev1.Pod
		pods, err = lookup.Pods(ctx, g.Live, name)
		load.Workload = slices.ContainsFunc(pods, machine.IsWorkload)
	}
	fresh.Load = &load
	return fresh, err
}
