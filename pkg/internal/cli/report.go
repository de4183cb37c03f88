package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/rates"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// failureReasons are those that say something about the machine itself.
var failureReasons = []string{
	string(v1alpha1.ReasonUnhealthy), string(v1alpha1.ReasonInitializationTimeout),
	string(v1alpha1.ReasonRegistrationTimeout), string(v1alpha1.ReasonRebootFailed),
}

func (a *app) report() *cobra.Command {
	var o filter
	cmd := &cobra.Command{
		Use:     "report",
		Short:   "Sum up failures by cause, workload, image, instance type and zone",
		Example: "  kubectl repair report --since 24h\n  kubectl repair report --reason Interrupted",
		RunE:    a.run(o.report),
	}
	a.poolFlag(cmd, &o.pool)
	cmd.Flags().StringVar(&o.since, "since", "7d", "The start of the window: a time, or how long ago")
	cmd.Flags().StringSliceVar(&o.reasons, "reason", failureReasons, "The reasons that count as failures")
	completeFlag(cmd, "reason", reasonNames)
	return cmd
}

func (o *filter) report(ctx context.Context, c *cluster.Cluster, _ []string) (answer, error) {
	since, err := parseTime("since", o.since, c.Now)
	if err != nil {
		return nil, err
	}
	listed := lo.Async2(func() ([]*v1alpha1.NodeIncident, error) { return c.Incidents(ctx, o.pool, nil) })
	state, err := c.WholeState(ctx) // without the survivors every rate would be wrong
	if err != nil {
		return nil, err
	}
	records, err := c.Records(ctx, o.pool)
	if err != nil {
		return nil, err
	}
	failures, err := parseReasons(o.reasons, records)
	if err != nil {
		return nil, err
	}
	all, err := (<-listed).Unpack()
	if err := c.Tolerate(err); err != nil {
		return nil, err
	}
	all = overlapping(all, since, never)
	byMachine := lo.GroupBy(all, func(i *v1alpha1.NodeIncident) string { return i.Spec.Machine })
	var nodes []rates.Node
	observe := func(key string, m view.Machine, reason v1alpha1.TerminationReason, last *v1alpha1.ProbableCause) {
		causes := append(lo.Map(byMachine[key], func(i *v1alpha1.NodeIncident, _ int) *v1alpha1.ProbableCause { return i.Spec.ProbableCause }), last)
		if m.ProviderID != "" && m.NodeClaim != "" && m.NodePool == cmp.Or(o.pool, m.NodePool) {
			nodes = append(nodes, rates.Node{
				Image: m.ImageID, InstanceType: m.InstanceType, Zone: m.Zone, Failed: slices.Contains(failures, reason), Causes: knownClasses(causes),
			})
		}
	}
	recorded := map[string]bool{}
	for _, r := range records {
		recorded[r.Name] = true
		if !r.Spec.Time.Time.Before(since) {
			observe(r.Name, view.Recorded(r), r.Spec.Reason, r.Spec.ProbableCause)
		}
	}
	for _, m := range state.Machines {
		if key := record.Name(m.Claim); !recorded[key] {
			observe(key, view.Live(m), liveFailure(m, state.Pools[m.PoolName()], c.Now), nil)
		}
	}
	return view.Report{
		Since: since.UTC().Truncate(time.Second), Until: c.Now.UTC().Truncate(time.Second), Analysis: rates.Analyze(nodes),
		Recurring: rates.Recurring(nodes), Tally: view.TallyOf(view.IncidentsOf(all, c.Now)),
		Reasons: lo.Map(failures, func(r v1alpha1.TerminationReason, _ int) string { return text.Clean(string(r), text.Quote) }),
	}, nil
}

func knownClasses(causes []*v1alpha1.ProbableCause) []string {
	return lo.Uniq(lo.FilterMap(lo.Compact(causes), func(c *v1alpha1.ProbableCause, _ int) (string, bool) {
		return text.Clean(string(c.Class), text.Quote), c.Class != v1alpha1.CauseUnknown
	}))
}

// liveFailure counts a machine that has failed and is still there, or else a storm or a dry run would hide a bad image.
func liveFailure(m machine.Machine, pool *nodepool.Pool, now time.Time) v1alpha1.TerminationReason {
	if preserved := machine.PreservationOf.Get(m.Claim); preserved != nil {
		return preserved.Reason
	}
	if pool.OptedIn() && !m.Deleting() {
		if verdict := diagnosis.Diagnose(pool.Config, m.Claim, m.Node, now); verdict.Due {
			return verdict.Fault.Reason
		}
	}
	return ""
}
