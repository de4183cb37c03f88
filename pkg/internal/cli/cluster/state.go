package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
)

// State is the controller's view of the cluster, as nearly as it can be had from outside.
type State struct {
	decide.World
	// NoPools and NoMachines say why that part is missing, if it is.
	NoPools, NoMachines error
}

// Incomplete returns why nothing can be decided, or nil.
func (s *State) Incomplete() error { return lo.CoalesceOrEmpty(s.NoPools, s.NoMachines) }

// State reads the pools and machines. What is Unavailable is left out, for the caller to judge.
func (c *Cluster) State(ctx context.Context) (*State, error) {
	s := &State{}
	s.World, s.NoMachines = c.Machines(ctx)
	if fatal(s.NoMachines) {
		return nil, s.NoMachines
	}
	s.Pools, s.NoPools = c.Pools(ctx)
	if fatal(s.NoPools) {
		return nil, s.NoPools
	}
	return s, nil
}

// WholeState is State for a command that would be wrong without any part of it.
func (c *Cluster) WholeState(ctx context.Context) (*State, error) {
	s, err := c.State(ctx)
	if err != nil {
		return nil, err
	}
	return s, s.Incomplete()
}

func fatal(err error) bool {
	_, unavailable := errors.AsType[*Unavailable](err)
	return err != nil && !unavailable
}

// Machines pairs the NodeClaims with their Nodes.
func (c *Cluster) Machines(ctx context.Context) (decide.World, error) {
	machines, others, err := lookup.All(ctx, c.Client)
	if failed, ok := errors.AsType[*lookup.ListError](err); ok {
		return decide.World{}, listError(failed.Resource, failed.Err)
	}
	world := decide.World{Machines: machines, OtherNodes: others}
	for i := range world.Machines {
		// The mark itself is in the controller's memory. These are its traces.
		m := &world.Machines[i]
		tainted := m.Node != nil && machine.HasTaint(m.Node, v1.DisruptedTaintKey)
		m.Marked = tainted || machine.Is(m.Claim, v1.ConditionTypeDisruptionReason)
	}
	return world, nil
}

// Named returns the machines that go by a node name, NodeClaim name, instance ID or provider ID, newest first.
func (s *State) Named(name string) []machine.Machine {
	found := lo.Filter(s.Machines, func(m machine.Machine, _ int) bool {
		return Matches(name, m.Claim.Status.ProviderID, m.Claim.Name, m.Claim.Status.NodeName, lo.FromPtr(m.Node).Name)
	})
	slices.SortFunc(found, func(a, b machine.Machine) int {
		return b.Claim.CreationTimestamp.Compare(a.Claim.CreationTimestamp.Time)
	})
	return found
}

// Matches reports whether a machine with that provider ID and those names goes by that name.
func Matches(name, providerID string, names ...string) bool {
	return name != "" && slices.Contains(append(names, providerID, record.InstanceID(providerID)), name)
}

// Decide runs the controller's own decision. It changes nothing in the cluster.
func (c *Cluster) Decide(ctx context.Context, world decide.World) decide.Plan {
	world.Shifted, world.Machines = map[string]bool{}, slices.Clone(world.Machines)
	for _, pool := range world.Pools {
		if !pool.OptedIn() || pool.Invalid != nil {
			continue // its state is kept as it was
		}
		for _, zone := range pool.State.ShiftedZones {
			world.Shifted[zone] = true
		}
	}
	for i := range world.Machines {
		m := &world.Machines[i]
		m.Setback = machine.SetbackOf.Get(m.Claim)
		if m.Setback != nil && !m.Setback.Brief {
			m.Setback.RetryAt = c.Now.Add(machine.SetbackDelay)
		}
	}
	err := lookup.Complete(ctx, c.Client, &world, c.Now, c.loader(ctx, c.storage(ctx, world)))
	if failed, ok := errors.AsType[*lookup.ListError](err); ok {
		c.Without(listError(failed.Resource, failed.Err), "a node that waits for a workload is not shown as held")
	}
	return decide.Decide(world, c.Now)
}

// loader stands in for the controller's, which needs an index that the API server lacks.
func (c *Cluster) loader(ctx context.Context, storage machine.Storage) lookup.LoadFunc {
	var attachments storagev1.VolumeAttachmentList
	listed := sync.OnceValue(func() error { return c.list(ctx, "volumeattachments.storage.k8s.io", &attachments) })
	// One call for each node is quicker until there are many.
	const few = 20
	asked := 0
	everywhere := sync.OnceValues(func() (map[string][]*corev1.Pod, error) {
		var list corev1.PodList
		err := c.Client.List(ctx, &list)
		return lo.GroupBy(lo.ToSlicePtr(list.Items), func(pod *corev1.Pod) string { return pod.Spec.NodeName }), err
	})
	podsOn := func(node string) ([]*corev1.Pod, error) {
		asked++
		if asked <= few {
			return lookup.Pods(ctx, c.Client, node)
		}
		byNode, err := everywhere()
		return byNode[node], err
	}
	return func(m machine.Machine) *machine.Load {
		node := m.Node
		if node == nil {
			return &machine.Load{Local: machine.LocalClaims(m.FormerNode(), storage)}
		}
		pods, podsErr := podsOn(node.Name)
		c.Without(listError("pods", podsErr), "nodes are assumed to have some")
		c.Without(listed(), "nodes are assumed to have some")
		attached := listed() != nil || slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName == node.Name })
		load := machine.LoadOf(node, pods, attached, machine.LocalClaims(node, storage))
		load.Workload = load.Workload || podsErr != nil
		return &load
	}
}
