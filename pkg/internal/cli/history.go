package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
)

type historyOptions struct {
	pool, since, until string
	reasons            []string
}

func (a *app) history() *cobra.Command {
	var o historyOptions
	cmd := &cobra.Command{
		Use:               "history",
		Short:             "List the nodes that were ended, newest first",
		Example:           "  kubectl repair history --pool gpu --reason Unhealthy,Interrupted --since 2d",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.run(o.ask),
	}
	a.poolFlag(cmd, &o.pool)
	cmd.Flags().StringSliceVar(&o.reasons, "reason", nil, "Only these reasons")
	cmd.Flags().StringVar(&o.since, "since", "", "Only from this time, or from this long ago: 90m, 7d, 2030-01-07T12:00:00Z")
	cmd.Flags().StringVar(&o.until, "until", "", "Only up to this time, or up to this long ago")
	completeFlag(cmd, "reason", reasonNames)
	return cmd
}

func (o *historyOptions) ask(ctx context.Context, c *cluster.Cluster, _ []string) (answer, error) {
	since, sinceErr := parseTime("since", o.since, c.Now)
	until, untilErr := parseTime("until", o.until, c.Now)
	if err := errors.Join(sinceErr, untilErr); err != nil {
		return nil, err
	}
	if !until.IsZero() && until.Before(since) {
		return nil, errors.New("--until is earlier than --since")
	}
	records, err := c.Records(ctx, o.pool)
	if err != nil {
		return nil, err
	}
	wanted, err := parseReasons(o.reasons, records)
	return view.History{Terminations: view.Terminations(slices.DeleteFunc(records, func(r *v1alpha1.NodeTermination) bool {
		at := r.Spec.Time.Time
		return at.Before(since) || !until.IsZero() && at.After(until) || len(wanted) > 0 && !slices.Contains(wanted, r.Spec.Reason)
	}))}, err
}
