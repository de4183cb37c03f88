package upstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/fit"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream/launches"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// replaceWithLike settles a candidate that has pods for which the simulation found no place. They run today, so they can
// run on a machine like today's. others are the commands that this pass has made so far.
func (u *unhealthy) replaceWithLike(ctx context.Context, c *disruption.Candidate, left strandedPods, others []disruption.Command) []disruption.Command {
	pods, err := lookup.Pods(ctx, u.stock.Client, c.Node.Name)
	if err != nil {
		return u.unreplaceable(ctx, c, unread(err))
	}
	u.unplaced[c.NodeClaim.Name] = left.names
	if commands, settled := u.reuse(ctx, c, pods, alike(c, pods, u.launchedFor(c.NodeClaim.Name))); settled {
		return commands
	}
	claim, err := u.like(ctx, c, pods)
	if err == nil {
		err = u.hasRoomFor(c)
	}
	if err != nil {
		left.setback.Error = text.Clean(fmt.Sprintf("no machine like its own can be launched, as %s; %s", err, left.setback.Error), text.Message)
		return u.unreplaceable(ctx, c, left.setback)
	}
	// What this pass launches does not count toward the limits yet.
	if len(c.NodePool.Spec.Limits) > 0 && slices.ContainsFunc(others, func(cmd disruption.Command) bool { return len(cmd.Replacements) > 0 }) {
		return u.unreplaceable(ctx, c, machine.Setback{Cause: machine.OthersFirst, Brief: true})
	}
	cmd := bare(c)
	u.attachLike(&cmd, claim)
	return []disruption.Command{cmd}
}

func (u *unhealthy) attachLike(cmd *disruption.Command, claim *provisioning.NodeClaim) {
	c := cmd.Candidates[0]
	u.attach(cmd, claim, c)
	u.added[c.NodePool.Name] = resources.Merge(u.added[c.NodePool.Name], c.Capacity())
}

func unread(err error) machine.Setback {
	return machine.Setback{Cause: machine.AttemptFailed, Error: text.Error(err), Brief: true}
}

// launchedFor returns the machines that earlier attempts at a NodeClaim's repair have left in service.
func (u *unhealthy) launchedFor(name string) []machine.Machine {
	var found []machine.Machine
	for n := range u.stock.Cluster.Nodes() {
		if n.NodeClaim == nil || n.MarkedForDeletion() {
			continue
		}
		if !slices.Contains(machine.Replaces.Value(n.NodeClaim), name) || machine.Is(n.NodeClaim, v1.ConditionTypeDrifted) {
			continue
		}
		found = append(found, machine.Machine{Claim: n.NodeClaim.DeepCopy(), Node: n.Node.DeepCopy()})
	}
	// The same one each time, for the same message.
	slices.SortFunc(found, func(a, b machine.Machine) int { return strings.Compare(a.Claim.Name, b.Claim.Name) })
	return found
}

// free reports whether the machine is well, and no other repair counts on it.
func (u *unhealthy) free(m machine.Machine) bool {
	awaited := lo.Flatten(lo.Values(u.awaited))
	for _, step := range u.plan.Steps {
		awaited = append(awaited, machine.RepairOf.Value(step.Claim).Replacements...)
	}
	unfit := slices.ContainsFunc(u.plan.Unfit, func(other machine.Machine) bool { return other.Claim.Name == m.Claim.Name })
	return !unfit && !slices.Contains(awaited, m.Claim.Name)
}

// reuse has the repair wait for one of those machines, or refuses it because of what they lack: another would lack it too.
// It settles nothing if there are none, or other workload has filled them.
func (u *unhealthy) reuse(ctx context.Context, c *disruption.Candidate, pods []*corev1.Pod, machines []machine.Machine) ([]disruption.Command, bool) {
	var lacking *fit.Misfit
	for _, m := range machines {
		if !u.free(m) {
			continue
		}
		var misfit *fit.Misfit
		if m.Node != nil && machine.Is(m.Claim, v1.ConditionTypeInitialized) {
			present, err := lookup.Pods(ctx, u.stock.Client, m.Node.Name)
			if err != nil {
				return u.unreplaceable(ctx, c, unread(err)), true
			}
			misfit = fit.Check(u.unplaced[c.NodeClaim.Name], fit.Host{Node: c.Node, Pods: pods}, fit.Host{Node: m.Node, Pods: present}, c.OwnedByStaticNodePool())
		}
		if misfit == nil {
			u.awaited[c.NodeClaim.Name] = []string{m.Claim.Name}
			return []disruption.Command{bare(c)}, true
		}
		if !misfit.Crowded {
			lacking = misfit
		}
	}
	if lacking == nil {
		return nil, false
	}
	return u.unreplaceable(ctx, c, lacking.Setback()), true
}

func movable(pods []*corev1.Pod) []*corev1.Pod {
	return lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return fit.Movable(pod) })
}

// likeness returns the candidate's instance type, and those of the labels it was launched with that its pods go by.
func likeness(c *disruption.Candidate, pods []*corev1.Pod) map[string]string {
	return lo.PickByKeys(c.NodeClaim.Labels, append(fit.Labels(movable(pods)...).UnsortedList(), corev1.LabelInstanceTypeStable))
}

// alike returns the machines that have the candidate's likeness.
func alike(c *disruption.Candidate, pods []*corev1.Pod, machines []machine.Machine) []machine.Machine {
	selector := labels.SelectorFromValidatedSet(likeness(c, pods))
	return lo.Filter(machines, func(m machine.Machine, _ int) bool { return selector.Matches(labels.Set(m.Claim.Labels)) })
}

// like returns a NodeClaim that has the candidate's likeness.
func (u *unhealthy) like(ctx context.Context, c *disruption.Candidate, pods []*corev1.Pod) (*provisioning.NodeClaim, error) {
	claim, err := u.fromTemplate(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, pod := range movable(pods) {
		if taint, found := fit.Untolerated(pod, claim.Spec.Taints); found {
			return nil, fmt.Errorf("the NodePool now has the taint %s", taint.ToString())
		}
	}
	wanted := likeness(c, pods)
	if u.avoidsTypeOf(c) && !fit.Labels(movable(pods)...).Has(corev1.LabelInstanceTypeStable) {
		// Any type will do that has as much of everything. The launch keeps away from this one if there is another.
		delete(wanted, corev1.LabelInstanceTypeStable)
		claim.InstanceTypeOptions = noSmaller(claim.InstanceTypeOptions, c)
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		value := wanted[key]
		same := scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, value)
		if !claim.Requirements.IsCompatible(scheduling.NewRequirements(same), scheduling.AllowUndefinedWellKnownLabels) {
			return nil, fmt.Errorf("the NodePool no longer allows %s=%s", key, value)
		}
		claim.Requirements.Add(same)
	}
	// A launch of one type can meet no minValues.
	narrowed := claim.Requirements.NodeSelectorRequirements()
	for i := range narrowed {
		narrowed[i].MinValues = nil
	}
	claim.Requirements = scheduling.NewNodeSelectorRequirementsWithMinValues(narrowed...)
	claim.Spec.Resources = *c.NodeClaim.Spec.Resources.DeepCopy()
	claim.InstanceTypeOptions = launches.Launchable(claim.InstanceTypeOptions, claim.Requirements)
	if len(claim.InstanceTypeOptions) == 0 {
		return nil, errors.New("its instance type is not available")
	}
	return claim, nil
}

func (u *unhealthy) avoidsTypeOf(c *disruption.Candidate) bool {
	return slices.Contains(u.step(c).Pool.AvoidedTypes(), c.Labels()[corev1.LabelInstanceTypeStable])
}

func noSmaller(types []*cloudprovider.InstanceType, c *disruption.Candidate) []*cloudprovider.InstanceType {
	return lo.Filter(types, func(t *cloudprovider.InstanceType, _ int) bool {
		return t.Name == c.Labels()[corev1.LabelInstanceTypeStable] || resources.Fits(c.NodeClaim.Status.Allocatable, t.Allocatable())
	})
}

// hasRoomFor asks for room beside the candidate, which the simulation does not: a like machine may be kept for long, and
// a pool that it took over its limits could launch for no other repair.
func (u *unhealthy) hasRoomFor(c *disruption.Candidate) error {
	used := resources.Merge(u.stock.Cluster.NodePoolResourcesFor(c.NodePool.Name), u.added[c.NodePool.Name], c.Capacity())
	if c.NodePool.Spec.Limits.ExceededBy(used) != nil {
		return fmt.Errorf("it would take the NodePool %s over its limits", c.NodePool.Name)
	}
	return nil
}

// standIns returns those of a pool's NodeClaims that are kept for a repair that is held.
func (k *stock) standIns(ctx context.Context, pool *nodepool.Pool, members []v1.NodeClaim) ([]machine.Machine, error) {
	byName := lo.KeyBy(lo.ToSlicePtr(members), func(claim *v1.NodeClaim) string { return claim.Name })
	var kept []machine.Machine
	for _, claim := range lo.ToSlicePtr(members) {
		old := byName[lo.FirstOrEmpty(machine.Replaces.Value(claim))]
		if old == nil || !machine.Staying(claim) {
			continue
		}
		held, err := lookup.MachineOf(ctx, k.Client, old)
		if err != nil {
			return nil, err
		}
		if !decide.StandsIn(claim, held, pool, k.Clock.Now()) {
			continue
		}
		m, err := lookup.MachineOf(ctx, k.Client, claim)
		if err != nil {
			return nil, err
		}
		kept = append(kept, m)
	}
	return kept, nil
}
