package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

type requestOptions struct {
	reason          string
	force, preserve bool
}

func (a *app) request() *cobra.Command {
	var o requestOptions
	cmd := &cobra.Command{
		Use:               "request NODE",
		Short:             "Ask for a node to be repaired now, within its pool's budget",
		Example:           `  kubectl repair request ip-10-0-1-7.ec2.internal --reason "drops packets"`,
		Args:              one(machineNames),
		ValidArgsFunction: a.complete(liveNames),
		RunE:              a.run(o.ask),
	}
	cmd.Flags().StringVar(&o.reason, "reason", "", "Why, for the events and the record")
	cmd.Flags().BoolVar(&o.preserve, "preserve", false, "Drain the node and keep it for the pool's preserve.duration, so that you can examine it")
	cmd.Flags().BoolVar(&o.force, "force", false, "Leave the request even if the pool's mode or a veto holds it; it takes effect once that is lifted")
	return cmd
}

func (o *requestOptions) ask(ctx context.Context, c *cluster.Cluster, args []string) (answer, error) {
	state, err := c.WholeState(ctx)
	if err != nil {
		return nil, err
	}
	name := bare(args[0])
	m, err := repairable(state, name)
	if err != nil {
		return nil, err
	}
	// A request that is held would fire whenever the hold is lifted, perhaps weeks later.
	why := heldBy(m, state.Pools[m.PoolName()])
	if why != "" && !o.force {
		return nil, fmt.Errorf("%s would not be repaired: %s. Nothing was changed; --force leaves the request to wait", name, why)
	}
	if why != "" {
		c.Warn("the request will wait: " + why)
	}
	result := view.Annotated{
		Kind: "NodeClaim", Name: m.Claim.Name, Annotation: v1alpha1.RequestedAnnotationKey,
		Value:   lo.CoalesceOrEmpty(text.Clean(o.reason, text.Quote), "by kubectl repair"),
		Message: fmt.Sprintf("Requested the repair of %s (NodeClaim %s).", view.Live(m).Name(), m.Claim.Name),
	}
	annotations := map[string]string{result.Annotation: result.Value}
	if o.preserve {
		annotations[v1alpha1.PreserveAnnotationKey] = "true"
		if why := unpreservable(ctx, c, state.World, m, annotations); why != "" {
			return nil, fmt.Errorf("%s cannot be preserved: %s. Nothing was changed; without --preserve it is terminated", name, why)
		}
		result.Message += " Once it is drained, it is preserved for " + text.Duration(state.Pools[m.PoolName()].Config.PreserveFor) + "."
	}
	if err := annotate(ctx, c, m.Claim, result, annotations); err != nil {
		return nil, err
	}
	result.Next = outlook(ctx, c, state.World, m.Claim.Name)
	return result, nil
}

// repairable finds the machine of that name, unless it is beyond a request.
func repairable(state *cluster.State, name string) (machine.Machine, error) {
	m, found := lo.First(state.Named(name))
	switch {
	case !found:
		return m, lo.CoalesceOrEmpty(unmanaged(name, state), fmt.Errorf("found no live machine named %q; give %s", name, machineNames))
	case m.Deleting() && machine.Is(m.Claim, v1.ConditionTypeInstanceTerminating):
		return m, fmt.Errorf("%s is already being terminated", name)
	case machine.PreservationOf.Get(m.Claim) != nil:
		return m, fmt.Errorf("%s is out of service and preserved for debugging; delete NodeClaim %s to end it", name, m.Claim.Name)
	}
	return m, nil
}

// unpreservable plans as if the machine had the annotations, and says why it would not be kept.
func unpreservable(ctx context.Context, c *cluster.Cluster, world decide.World, m machine.Machine, annotations map[string]string) string {
	if !world.Pools[m.PoolName()].OptedIn() {
		return "the NodePool has no repair block"
	}
	stored := m.Claim.Annotations
	defer m.Claim.SetAnnotations(stored)
	m.Claim.Annotations = lo.Assign(stored, annotations)
	step, _ := lo.Find(c.Decide(ctx, world).Steps, func(s decide.Step) bool { return s.Claim.Name == m.Claim.Name })
	return step.Unpreservable
}

func heldBy(m machine.Machine, pool *nodepool.Pool) string {
	if decide.MayRemove(m, pool) {
		return ""
	}
	return decide.Step{Machine: m, Pool: pool}.Describe(cmp.Or(decide.Forbidden(m, pool), decide.Disabled))
}

// annotate sends a patch, as an update would drop a NodePool's repair block. The object gets the server's answer.
func annotate(ctx context.Context, c *cluster.Cluster, object client.Object, change view.Annotated, annotations map[string]string) error {
	patch := lo.Must(json.Marshal(map[string]metav1.ObjectMeta{
		"metadata": {UID: object.GetUID(), Annotations: annotations},
	}))
	if err := c.Client.Patch(ctx, object, client.RawPatch(types.MergePatchType, patch), client.FieldOwner("kubectl-repair")); err != nil {
		return fmt.Errorf("annotating %s %s: %w", change.Kind, change.Name, err)
	}
	return nil
}

func (a *app) retry() *cobra.Command {
	return &cobra.Command{
		Use:               "retry NODEPOOL",
		Short:             "Clear a pool's launch backoff, rate limit count, unproven repairs, chains and blame, once the cause is fixed",
		Args:              one("a NodePool"),
		ValidArgsFunction: a.complete(poolNames),
		RunE:              a.run(retry),
	}
}

func retry(ctx context.Context, c *cluster.Cluster, args []string) (answer, error) {
	pools, err := c.Pools(ctx)
	name := bare(args[0])
	pool := pools[name]
	switch {
	case err != nil:
		return nil, err
	case pool == nil:
		return nil, fmt.Errorf("there is no NodePool %q", name)
	case !pool.OptedIn():
		return nil, fmt.Errorf("NodePool %s has no repair block, so there is nothing to clear", name)
	}
	if state := pool.State; len(state.Strikes.Rows)+len(state.Strikes.Failures)+len(state.Ledger)+len(state.PastHalts) == 0 && !state.Rollout.Halted() {
		c.Warn(fmt.Sprintf("NodePool %s has no failed launches, no recent repairs and no blame on record", name))
	}
	result := view.Annotated{
		Kind: "NodePool", Name: name, Annotation: v1alpha1.RetryAnnotationKey, Value: text.Time(c.Now),
		Message: fmt.Sprintf("Asked the controller to clear the launch backoff, the rate limit's count, the unproven repairs, the chains and the blame of NodePool %s.", name),
	}
	return result, annotate(ctx, c, pool.NodePool, result, map[string]string{result.Annotation: result.Value})
}
