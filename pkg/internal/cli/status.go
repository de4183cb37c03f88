package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/manifest"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/mistakes"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

func (a *app) status() *cobra.Command {
	var pool string
	cmd := &cobra.Command{
		Use:               "status",
		Short:             "Show each pool's repair state, and what happens next to each node that is not well",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.run(func(ctx context.Context, c *cluster.Cluster, _ []string) (answer, error) {
			status, err := statusOf(ctx, c)
			if err == nil {
				status = status.Under(controllerOf(ctx, c))
				status.Recovering, err = recovering(ctx, c, pool)
			}
			if status.Pauses = c.Pauses; err != nil || pool == "" {
				return status, err
			}
			if status = status.Only(pool); len(status.Pools) == 0 {
				return nil, fmt.Errorf("there is no NodePool %q", pool)
			}
			return status, nil
		}),
	}
	a.poolFlag(cmd, &pool)
	return cmd
}

func (a *app) poolFlag(cmd *cobra.Command, pool *string) {
	cmd.Flags().StringVar(pool, "pool", "", "Only this NodePool")
	completeFlag(cmd, "pool", a.complete(poolNames))
}

func statusOf(ctx context.Context, c *cluster.Cluster) (view.Status, error) {
	state, err := c.State(ctx)
	switch {
	case err != nil:
		return view.Status{}, err
	case state.NoPools != nil:
		return view.Status{}, state.NoPools
	case state.NoMachines != nil:
		return view.PoolsOnly(state.Pools, c.Now).WithStranded(c.Stranded(ctx, state.Pools)), c.Tolerate(state.NoMachines)
	}
	return view.NewStatus(state.World, c.Decide(ctx, state.World), c.Now).WithStranded(c.Stranded(ctx, state.Pools)), nil
}

// controllerOf returns nil if nothing is known of the controller.
func controllerOf(ctx context.Context, c *cluster.Cluster) *view.Controller {
	leader, err := c.Leader(ctx)
	if err != nil {
		c.Warn(err.Error() + "; whether the controller is running is not known")
	}
	if leader == nil {
		return nil
	}
	return &view.Controller{Running: leader.Live, Leader: leader.Holder, RenewedAt: leader.RenewedAt}
}

func (a *app) plan() *cobra.Command {
	var paths []string
	var recursive bool
	cmd := &cobra.Command{
		Use:               "plan -f FILE",
		Short:             "Show what the NodePools in a file would do to the cluster now, and change nothing",
		Example:           "  kubectl repair plan -f nodepool.yaml\n  kustomize build . | kubectl repair plan -f -",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.RunE = a.run(func(ctx context.Context, c *cluster.Cluster, _ []string) (answer, error) {
		objects, err := manifest.Read(paths, recursive, c.Warn)
		if err != nil {
			return nil, err
		} else if len(objects) == 0 {
			return nil, errors.New("the input has no NodePool")
		}
		return planOf(ctx, c, objects)
	})
	cmd.Flags().StringSliceVarP(&paths, "filename", "f", nil, "A YAML or JSON file, a directory, a URL, or - for standard input; may be repeated")
	cmd.Flags().BoolVarP(&recursive, "recursive", "R", false, "Also read the directories within a directory")
	lo.Must0(cmd.MarkFlagRequired("filename"))
	lo.Must0(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
	return cmd
}

func planOf(ctx context.Context, c *cluster.Cluster, objects []*unstructured.Unstructured) (answer, error) {
	state, err := c.WholeState(ctx)
	if err != nil {
		return nil, err
	}
	var result view.Plan
	for _, object := range objects {
		pool, err := cluster.ParsePool(object, state.AllNodePools)
		if err == nil {
			err = pool.Invalid
		}
		if err != nil {
			return nil, fmt.Errorf("NodePool %s: %w", object.GetName(), err)
		}
		// A file that was exported from a cluster carries that day's storm and backoff.
		pool = pool.WithState(nodepool.State{})
		change := view.Change{NodePool: pool.Name, To: view.ModeOf(pool)}
		if live := state.Pools[pool.Name]; live != nil {
			change.From = view.ModeOf(live)
			pool = pool.WithState(live.State)
		}
		result.Findings = append(result.Findings, view.Findings(mistakes.In(pool, nodesOf(state)))...)
		pool.Pause = c.Pauses.Of(pool.Name)
		state.Pools[pool.Name], result.Changes = pool, append(result.Changes, change)
	}
	// The other pools stay in the decision, as a storm can span them.
	decided := c.Decide(ctx, state.World)
	result.Status = view.NewStatus(state.World, decided, c.Now).Only(lo.Map(result.Changes, func(c view.Change, _ int) string { return c.NodePool })...)
	return result, nil
}
