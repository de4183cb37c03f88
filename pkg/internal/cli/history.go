package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
)

// filter is the flags that pick records.
type filter struct {
	pool, namespace, since, until string
	reasons                       []string
}

func (o *filter) windowFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.since, "since", "", "Only from this time, or from this long ago: 90m, 7d, 2030-01-07T12:00:00Z")
	cmd.Flags().StringVar(&o.until, "until", "", "Only up to this time, or up to this long ago")
}

// never stands for an end that is open.
var never = time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC)

func (o *filter) window(now time.Time) (since, until time.Time, err error) {
	since, sinceErr := parseTime("since", o.since, now)
	until, untilErr := parseTime("until", o.until, now)
	until = cmp.Or(until, never)
	if until.Before(since) {
		return since, until, errors.New("--until is earlier than --since")
	}
	return since, until, errors.Join(sinceErr, untilErr)
}

func (a *app) history() *cobra.Command {
	var o filter
	cmd := &cobra.Command{
		Use:     "history",
		Short:   "List the nodes that were ended, newest first",
		Example: "  kubectl repair history --pool gpu --reason Unhealthy,Interrupted --since 2d",
		RunE:    a.run(o.history),
	}
	a.poolFlag(cmd, &o.pool)
	cmd.Flags().StringSliceVar(&o.reasons, "reason", nil, "Only these reasons")
	o.windowFlags(cmd)
	completeFlag(cmd, "reason", reasonNames)
	return cmd
}

func (o *filter) history(ctx context.Context, c *cluster.Cluster, _ []string) (answer, error) {
	since, until, err := o.window(c.Now)
	if err != nil {
		return nil, err
	}
	records, err := c.Records(ctx, o.pool)
	if err != nil {
		return nil, err
	}
	wanted, err := parseReasons(o.reasons, records)
	return view.History{Terminations: view.Terminations(slices.DeleteFunc(records, func(r *v1alpha1.NodeTermination) bool {
		unwanted := len(wanted) > 0 && !slices.Contains(wanted, r.Spec.Reason)
		return unwanted || r.Spec.Time.Time.Before(since) || r.Spec.Time.After(until)
	}))}, err
}

// parseReasons takes any case. A reason that a later controller has added is accepted if a record has it.
func parseReasons(given []string, records []*v1alpha1.NodeTermination) ([]v1alpha1.TerminationReason, error) {
	known := lo.Uniq(slices.Concat(v1alpha1.TerminationReasons, lo.Map(records, func(r *v1alpha1.NodeTermination, _ int) v1alpha1.TerminationReason { return r.Spec.Reason })))
	return lo.MapErr(given, func(name string, _ int) (v1alpha1.TerminationReason, error) {
		reason, ok := lo.Find(known, func(r v1alpha1.TerminationReason) bool { return strings.EqualFold(string(r), strings.TrimSpace(name)) })
		if !ok {
			return "", fmt.Errorf("--reason must be one of %v, not %q", known, name)
		}
		return reason, nil
	})
}

var daysAndRest = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

// parseTime reads a duration before now, or a time, which is in UTC like all output unless it says otherwise.
func parseTime(flag, value string, now time.Time) (time.Time, error) {
	if value == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(value, " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	days, rest := 0, value
	if match := daysAndRest.FindStringSubmatch(value); match != nil {
		days, rest = lo.Must(strconv.Atoi(match[1])), lo.CoalesceOrEmpty(match[2], "0")
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d < 0 {
		return time.Time{}, fmt.Errorf("--%s must be a duration such as 90m or 7d, or a time such as 2030-01-07 or 2030-01-07T12:00:00Z, not %q", flag, value)
	}
	return now.Add(-d - time.Duration(days)*24*time.Hour), nil
}
