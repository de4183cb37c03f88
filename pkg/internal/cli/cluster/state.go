package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	awscloud "github.com/aws/karpenter-provider-aws/pkg/cloudprovider"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// State is the controller's view of the cluster, as nearly as it can be had from outside.
type State struct {
	decide.World
	// NoPools and NoMachines say why that part is missing, if it is.
	NoPools, NoMachines error
	// AllNodePools is set if the controller gives every pool the default block.
	AllNodePools bool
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
	if s.Pools, s.NoPools = c.Pools(ctx); fatal(s.NoPools) {
		return nil, s.NoPools
	}
	s.AllNodePools = lo.SomeBy(lo.Values(s.Pools), func(p *nodepool.Pool) bool { return p.Implied })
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
		m.Marked = machine.Is(m.Claim, v1.ConditionTypeDisruptionReason) || m.Node != nil && machine.HasTaint(m.Node, v1.DisruptedTaintKey)
	}
	return world, nil
}

// Pools reads every NodePool, and takes from its RepairReady condition what only the controller knows.
func (c *Cluster) Pools(ctx context.Context) (map[string]*nodepool.Pool, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(nodepool.Kind.GroupVersion().WithKind(nodepool.Kind.Kind + "List"))
	if err := c.Client.List(ctx, list); err != nil {
		return map[string]*nodepool.Pool{}, listError("nodepools.karpenter.sh", err)
	}
	all := map[string]*nodepool.Pool{}
	pauses, known, err := c.pauses(ctx)
	if c.Pauses = pauses; err != nil {
		return all, err
	}
	for _, object := range lo.ToSlicePtr(list.Items) {
		pool, err := ParsePool(object, false)
		if err != nil {
			c.Warn(fmt.Sprintf("NodePool %s cannot be read: %v", object.GetName(), err))
			continue
		}
		switch ready := machine.Condition(pool.Status.Conditions, v1alpha1.ConditionRepairReady); {
		case ready.Reason == v1alpha1.RepairDefaulted:
			pool = lo.Must(ParsePool(object, true))
		case ready.Reason == v1alpha1.RepairSchemaMissing, ready.Reason == v1alpha1.RepairSchemaUnknown:
			nodepool.Disable(pool, errors.New(ready.Message))
		case ready.Type == "" && pool.OptedIn():
			c.Warn(fmt.Sprintf("NodePool %s has a repair block and no RepairReady condition; check that the karpenter-repair controller is running", pool.Name))
		}
		if was := machine.Condition(pool.Status.Conditions, v1alpha1.ConditionRepairPaused); !known && was.Type != "" {
			c.Pauses = append(c.Pauses, nodepool.Pause{NodePool: pool.Name, Reason: "you may not list repairpauses, which says why", Since: was.LastTransitionTime.UTC()})
		}
		pool.Pause, all[pool.Name] = c.Pauses.Of(pool.Name), pool
	}
	return all, c.recall(ctx, all)
}

// ParsePool reads a NodePool with its provider's policies, as they are under the default feature gates.
func ParsePool(object *unstructured.Unstructured, allNodePools bool) (*nodepool.Pool, error) {
	group, _, _ := unstructured.NestedString(object.Object, "spec", "template", "spec", "nodeClassRef", "group")
	return nodepool.Parse(object, defaultsOf(group, allNodePools))
}

func defaultsOf(nodeClassGroup string, allNodePools bool) nodepool.Defaults {
	defaults := nodepool.Defaults{AllNodePools: allNodePools}
	if nodeClassGroup == awsapis.Group {
		defaults.Policies = new(awscloud.CloudProvider).RepairPolicies()
	}
	return defaults
}

// Named returns the machines that go by a node name, NodeClaim name, instance ID or provider ID, newest first.
func (s *State) Named(name string) []machine.Machine {
	found := lo.Filter(s.Machines, func(m machine.Machine, _ int) bool {
		return m.Node != nil && m.Node.Name == name || Matches(name, m.Claim.Status.NodeName, m.Claim.Name, m.Claim.Status.ProviderID)
	})
	slices.SortFunc(found, func(a, b machine.Machine) int {
		return b.Claim.CreationTimestamp.Compare(a.Claim.CreationTimestamp.Time)
	})
	return found
}

// Matches reports whether a machine goes by that name.
func Matches(name, node, claim, providerID string) bool {
	return name != "" && (name == node || name == claim || name == providerID || strings.HasSuffix(providerID, "/"+name))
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
		if m.Setback = machine.SetbackOf.Get(m.Claim); m.Setback != nil && !m.Setback.Brief {
			m.Setback.RetryAt = c.Now.Add(machine.SetbackDelay)
		}
	}
	err := lookup.Complete(ctx, c.Client, &world, c.Now, c.loader(ctx, c.storage(ctx, world)))
	if failed, ok := errors.AsType[*lookup.ListError](err); ok {
		c.Warn(listError(failed.Resource, failed.Err).Error() + "; a node that waits for a workload is not shown as held")
	}
	return decide.Decide(world, c.Now)
}

// loader stands in for the controller's, which needs an index that the API server lacks.
func (c *Cluster) loader(ctx context.Context, storage machine.Storage) lookup.LoadFunc {
	var attachments storagev1.VolumeAttachmentList
	listed := sync.OnceValue(func() error { return listError("volumeattachments.storage.k8s.io", c.Client.List(ctx, &attachments)) })
	// One call for each node is quicker until there are many.
	const few = 20
	asked := 0
	everywhere := sync.OnceValues(func() (map[string][]*corev1.Pod, error) {
		var list corev1.PodList
		err := c.Client.List(ctx, &list)
		return lo.GroupBy(lo.ToSlicePtr(list.Items), func(pod *corev1.Pod) string { return pod.Spec.NodeName }), err
	})
	podsOn := func(node string) ([]*corev1.Pod, error) {
		if asked++; asked <= few {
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
		for _, err := range lo.Compact([]error{listError("pods", podsErr), listed()}) {
			c.Warn(err.Error() + "; nodes are assumed to have some")
		}
		attached := listed() != nil || slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName == node.Name })
		load := machine.LoadOf(node, pods, attached, machine.LocalClaims(node, storage))
		load.Workload = load.Workload || podsErr != nil
		return &load
	}
}
