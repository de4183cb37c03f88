package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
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
			if err != nil || pool == "" {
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
		return view.PoolsOnly(state.Pools, c.Now), c.Tolerate(state.NoMachines)
	}
	return view.NewStatus(state.World, c.Decide(ctx, state.World), c.Now), nil
}
