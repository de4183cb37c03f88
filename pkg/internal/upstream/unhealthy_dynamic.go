package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/fit"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// maxSimulations bounds the work of one pass when pods do not fit.
const maxSimulations = 5

// replaceDynamic simulates all candidates at once, so that a burst takes one pass and launches no surplus.
func (u *unhealthy) replaceDynamic(ctx context.Context, candidates []*disruption.Candidate) []disruption.Command {
	if len(candidates) == 0 {
		return nil
	}
	if !u.stock.Cluster.Synced(ctx) {
		return u.allUnreplaceable(ctx, candidates, machine.Setback{Cause: machine.NotSynced, Brief: true})
	}
	trying, untried := candidates, []*disruption.Candidate(nil)
	failures := map[*disruption.Candidate]strandedPods{}
	var commands []disruption.Command
	for n := 0; n < maxSimulations && len(trying) > 0; n++ {
		results, err := u.simulate(ctx, trying)
		if err != nil {
			return u.allUnreplaceable(ctx, candidates, machine.Setback{Cause: machine.NotSimulated, Error: text.Error(err), Brief: true})
		}
		stranded := u.stranded(ctx, results, trying)
		if len(stranded) == 0 {
			commands = u.commandsFor(ctx, results, trying)
			candidates = lo.Without(candidates, trying...)
			break
		}
		failures = lo.Assign(failures, stranded)
		fitting := lo.Reject(trying, func(c *disruption.Candidate, _ int) bool { return lo.HasKey(stranded, c) })
		if len(fitting) == 0 {
			// They may only have crowded each other out. Chance picks, so that no hopeless one is always first.
			if len(trying) > 1 {
				untried = lo.Samples(trying, len(trying))
			}
			fitting, untried = lo.Slice(untried, 0, 1), lo.Drop(untried, 1)
		}
		trying = fitting
	}
	for _, c := range candidates {
		commands = append(commands, u.settleLeftover(ctx, c, failures[c], commands)...)
	}
	return commands
}

// settleLeftover is for a candidate that no simulation has served. others are the commands that this pass has made so far.
func (u *unhealthy) settleLeftover(ctx context.Context, c *disruption.Candidate, left strandedPods, others []disruption.Command) []disruption.Command {
	switch {
	case len(left.names) == 0:
		return u.unreplaceable(ctx, c, machine.Setback{Cause: machine.OthersFirst, Brief: true})
	case u.mayFreeReservation(ctx, c):
		return []disruption.Command{terminateFirst(c, disruption.TerminateFirstNoReservedCapacity)}
	}
	return u.replaceWithLike(ctx, c, left, others)
}

func (u *unhealthy) allUnreplaceable(ctx context.Context, candidates []*disruption.Candidate, setback machine.Setback) []disruption.Command {
	return lo.FlatMap(candidates, func(c *disruption.Candidate, _ int) []disruption.Command { return u.unreplaceable(ctx, c, setback) })
}

// simulate passes every unfit machine off as a candidate with no pods, so that none counts as room. Cluster state may
// know a machine by either of its names.
func (u *unhealthy) simulate(ctx context.Context, candidates []*disruption.Candidate, opts ...scheduling.Options) (scheduling.Results, error) {
	var pods []*corev1.Pod
	for _, c := range candidates {
		own, err := c.Pods(ctx, u.stock.Client)
		if err != nil {
			return scheduling.Results{}, err
		}
		pods = append(pods, lo.Filter(own, func(p *corev1.Pod, _ int) bool { return podutils.IsReschedulable(p) })...)
	}
	all := slices.Clone(candidates)
	for _, m := range u.plan.Unfit {
		if m.Marked {
			continue
		}
		all = append(all, absent(&state.StateNode{NodeClaim: m.Claim}))
		if m.Node != nil {
			all = append(all, absent(&state.StateNode{Node: m.Node}))
		}
	}
	var avoided []string
	for _, pool := range u.plan.Pools {
		avoided = append(avoided, pool.Backoff.Names(nodepool.ByHost, pool.Now)...)
	}
	ctx = context.WithValue(ctx, avoidKey{}, avoided)
	results, err := u.stock.Simulate(ctx, pods, all, opts...)
	if errors.Is(err, provisioning.ErrNodePoolsNotFound) {
		return u.stock.simulateWithNoPool(ctx, pods, all)
	}
	return results, err
}

// avoidKey names the NodePools that a simulation is not shown, because replacements keep failing there.
type avoidKey struct{}

// strandedPods are those of a candidate for which a simulation found no place.
type strandedPods struct {
	names []string
	// setback is about one of them.
	setback machine.Setback
}

// stranded says which candidates have a pod with nowhere to go. A dead node's pods have nothing to lose by it, and
// waiting does nothing for a pod that is tied to its host.
func (u *unhealthy) stranded(ctx context.Context, results scheduling.Results, candidates []*disruption.Candidate) map[*disruption.Candidate]strandedPods {
	byNode := lo.KeyBy(candidates, func(c *disruption.Candidate) string { return c.Node.Name })
	stranded := map[*disruption.Candidate]strandedPods{}
	for pod, err := range u.unplacedIn(ctx, results) {
		c := byNode[pod.Spec.NodeName]
		if c == nil || u.step(c).Verdict.Fault.Kind == diagnosis.Dead || !fit.Movable(pod) {
			continue
		}
		left, name := stranded[c], machine.PodName(pod)
		// The same pod each time, for the same message.
		if len(left.names) == 0 || name < left.setback.Name {
			left.setback = machine.Setback{Cause: machine.NoRoom, Name: name, Error: text.Error(err)}
		}
		left.names = append(left.names, name)
		stranded[c] = left
	}
	return stranded
}

// unplacedIn returns the pods that a simulation found no place for, and why.
func (u *unhealthy) unplacedIn(ctx context.Context, results scheduling.Results) map[*corev1.Pod]error {
	// A booting node can be waited for like a replacement, where a timeout bounds the wait.
	unplaced := lo.OmitBy(results.PodErrors, func(_ *corev1.Pod, err error) bool {
		booting, ok := errors.AsType[*disruption.UninitializedNodeError](err)
		return ok && u.stock.Pools.Of(ctx, booting.NodeClaim).Enabled()
	})
	for _, claim := range results.NewNodeClaims {
		if err := u.overLimit(ctx, claim.NodePoolName); err != nil {
			for _, pod := range claim.Pods {
				unplaced[pod] = err
			}
		}
	}
	return unplaced
}

// overLimit asks now what the provisioner would ask only after the node had been tainted.
func (u *unhealthy) overLimit(ctx context.Context, name string) error {
	pool := u.stock.Pools.All(ctx)[name]
	if pool == nil || pool.Deleted {
		return fmt.Errorf("the NodePool %s is gone", name)
	}
	if pool.Spec.Limits.ExceededBy(u.stock.Cluster.NodePoolResourcesFor(name)) != nil {
		return fmt.Errorf("the NodePool %s is over its limits", name)
	}
	return nil
}
