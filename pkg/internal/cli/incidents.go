package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
)

func (a *app) incidents() *cobra.Command {
	var o filter
	cmd := &cobra.Command{
		Use:               "incidents [NODE]",
		Short:             "List each node's spells of ill health, and how they ended",
		Example:           "  kubectl repair incidents --pool gpu --since 2d\n  kubectl repair incidents -n shop -o json",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.complete(liveNames, endedNames),
		RunE:              a.run(o.incidents),
	}
	a.poolFlag(cmd, &o.pool)
	cmd.Flags().StringVarP(&o.namespace, "namespace", "n", "", "Only those of nodes that ran this namespace's pods")
	o.windowFlags(cmd)
	return cmd
}

func (o *filter) incidents(ctx context.Context, c *cluster.Cluster, args []string) (answer, error) {
	since, until, err := o.window(c.Now)
	if err != nil {
		return nil, err
	}
	all, err := c.Incidents(ctx, o.pool)
	inNamespace := func(w v1alpha1.Workload) bool { return w.Namespace == o.namespace }
	return view.ByNode(view.IncidentsOf(slices.DeleteFunc(all, func(i *v1alpha1.NodeIncident) bool {
		return !overlaps(i, since, until) || o.namespace != "" && !slices.ContainsFunc(i.Spec.Workloads, inNamespace) ||
			len(args) > 0 && !cluster.Matches(bare(args[0]), i.Spec.Node, i.Spec.NodeClaim, i.Spec.ProviderID)
	}), c.Now)), err
}

// overlaps reports whether any of the incident lies in the window, whose ends may be zero.
func overlaps(i *v1alpha1.NodeIncident, since, until time.Time) bool {
	return (i.Spec.EndedAt.IsZero() || !i.Spec.EndedAt.Time.Before(since)) && (until.IsZero() || !i.Spec.BeganAt.After(until))
}

// recovering lists for `status` the workloads that have outlasted their incident.
func recovering(ctx context.Context, c *cluster.Cluster, pool string) ([]view.Recovering, error) {
	open, err := c.OpenIncidents(ctx, pool)
	return view.RecoveringOf(view.IncidentsOf(open, c.Now)), c.Tolerate(err)
}
