package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// completionTimeout keeps an unreachable cluster from freezing the shell.
const completionTimeout = 5 * time.Second

// lister returns names to offer. A failure only means fewer of them.
type lister func(context.Context, *cluster.Cluster) []string

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	lo.Must0(cmd.RegisterFlagCompletionFunc(flag, complete))
}

func offer(names []string, prefix string) ([]string, cobra.ShellCompDirective) {
	names = lo.Filter(names, func(name string, _ int) bool { return name != "" && strings.HasPrefix(name, prefix) })
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) complete(listers ...lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		c, err := a.cluster()
		if err != nil || len(args) > 0 {
			return offer(nil, prefix)
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		return offer(lo.FlatMap(listers, func(list lister, _ int) []string { return list(ctx, c) }), prefix)
	}
}

func poolNames(ctx context.Context, c *cluster.Cluster) []string {
	pools, _ := c.Pools(ctx)
	return lo.Keys(pools)
}

func liveNames(ctx context.Context, c *cluster.Cluster) []string {
	world, _ := c.Machines(ctx)
	return lo.FlatMap(world.Machines, func(m machine.Machine, _ int) []string { return []string{view.Live(m).Node, m.Claim.Name} })
}

func endedNames(ctx context.Context, c *cluster.Cluster) []string {
	records, _ := c.Records(ctx, "")
	return lo.Map(records, func(r *v1alpha1.NodeTermination, _ int) string { return view.Recorded(r).Name() })
}

func reasonNames(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	earlier := prefix[:strings.LastIndex(prefix, ",")+1]
	return offer(lo.Map(v1alpha1.TerminationReasons, func(r v1alpha1.TerminationReason, _ int) string { return earlier + string(r) }), prefix)
}

func contexts(flags *genericclioptions.ConfigFlags) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		config, _ := flags.ToRawKubeConfigLoader().RawConfig()
		return offer(lo.Keys(config.Contexts), prefix)
	}
}
