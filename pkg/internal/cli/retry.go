package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

func (a *app) retry() *cobra.Command {
	return &cobra.Command{
		Use:               "retry NODEPOOL",
		Short:             "Clear a pool's launch backoff, after its cause has been fixed",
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
		return nil, fmt.Errorf("NodePool %s has no repair block, so its launches never back off", name)
	case len(nodepool.StateOf.Value(pool).Launches.Failures) == 0:
		c.Warn(fmt.Sprintf("NodePool %s has no failed launches on record", name))
	}
	result := view.Annotated{
		Kind: "NodePool", Name: name, Annotation: v1alpha1.RetryAnnotationKey, Value: text.Time(c.Now),
		Message: fmt.Sprintf("Asked the controller to clear the launch backoff of NodePool %s.", name),
	}
	return result, annotate(ctx, c, pool.NodePool, result)
}
