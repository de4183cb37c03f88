package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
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
		Use:   "report [NODEPOOL]",
		Short: "Sum up failures by cause, workload, image, instance type and zone",
		Long: `Sum up failures by cause, workload, image, instance type and zone.

The nodes are the live ones and those that were ended in the window, without launches that got no instance. A live node
has failed if its repair is due or it is preserved. A workload's DOWN is the sum over its incidents.

` + rates.Method,
		Example: "  kubectl repair report --since 24h\n  kubectl repair report --reason Interrupted",
		RunE:    a.run(o.report),
	}
	cmd.Flags().StringVar(&o.since, "since", "7d", "The start of the window: "+timeForms)
	cmd.Flags().StringSliceVar(&o.reasons, "reason", nil, "Report only on the nodes that were ended for these reasons, which history --help lists (default: "+
		strings.Join(failureReasons, ", ")+", and machines that stopped or ended by themselves)")
	completeFlag(cmd, "reason", reasonNames)
	return cmd
}

func (o *filter) report(ctx context.Context, c *cluster.Cluster, args []string) (answer, error) {
	o.pool = lo.FirstOrEmpty(args)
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
	failures, err := parseReasons(lo.CoalesceSliceOrEmpty(o.reasons, failureReasons), records)
	if err != nil {
		return nil, err
	}
	all, err := (<-listed).Unpack()
	if err := c.Tolerate(err); err != nil {
		return nil, err
	}
	all = overlapping(all, since, never)
	count := &census{pool: o.pool, reasons: failures, chosen: len(o.reasons) > 0, failed: map[string]bool{}}
	count.incidents = lo.GroupBy(all, func(i *v1alpha1.NodeIncident) string { return i.Spec.Machine })
	recorded := map[string]bool{}
	for _, r := range records {
		recorded[r.Name] = true
		if !r.Spec.Time.Time.Before(since) {
			count.add(r.Name, view.Recorded(r), r.Spec.Reason, r)
		}
	}
	for _, m := range state.Machines {
		if key := record.Name(m.Claim); !recorded[key] {
			count.add(key, view.Live(m), liveFailure(m, state.Pools[m.PoolName()], c.Now), nil)
		}
	}
	if count.chosen {
		all = slices.DeleteFunc(all, func(i *v1alpha1.NodeIncident) bool { return !count.failed[i.Spec.Machine] })
	}
	return view.Report{
		Since: since.UTC().Truncate(time.Second), Until: c.Now.UTC().Truncate(time.Second), Analysis: rates.Analyze(count.nodes),
		Recurring: rates.Recurring(count.nodes), Stopped: count.stopped, Tally: view.TallyOf(view.IncidentsOf(all, c.Now)),
		Reasons: lo.Map(failures, func(r v1alpha1.TerminationReason, _ int) string { return text.Clean(string(r), text.Quote) }),
	}, nil
}

// census sorts the machines into those that failed and the rest.
type census struct {
	pool    string
	reasons []v1alpha1.TerminationReason
	// chosen is set if the user gave the reasons. What befell other machines is then no part of the report.
	chosen bool
	// incidents and failed go by the name of the machine's record.
	incidents map[string][]*v1alpha1.NodeIncident
	failed    map[string]bool
	nodes     []rates.Node
	stopped   int
}

// add counts one machine. A live one has no ending.
func (c *census) add(key string, m view.Machine, reason v1alpha1.TerminationReason, ending *v1alpha1.NodeTermination) {
	if m.ProviderID == "" || m.NodeClaim == "" || m.NodePool != cmp.Or(c.pool, m.NodePool) {
		return
	}
	stopped := ending != nil && byCloud(reason) && slices.ContainsFunc(c.incidents[key], lasted)
	node := rates.Node{Image: m.ImageID, InstanceType: m.InstanceType, Zone: m.Zone, Failed: slices.Contains(c.reasons, reason)}
	if node.Failed || !c.chosen {
		if stopped {
			node.Failed = true
			c.stopped++
		}
		causes := lo.Map(c.incidents[key], func(i *v1alpha1.NodeIncident, _ int) *v1alpha1.ProbableCause { return i.Spec.ProbableCause })
		node.Causes = knownClasses(append(causes, lo.FromPtr(ending).Spec.ProbableCause))
	}
	c.nodes, c.failed[key] = append(c.nodes, node), node.Failed
}

// byCloud is also true of maintenance and Spot reclaims, but those have no incident.
func byCloud(reason v1alpha1.TerminationReason) bool {
	return reason == v1alpha1.ReasonInterrupted || reason == v1alpha1.ReasonInstanceGone
}

// lasted reports whether the machine never got well.
func lasted(i *v1alpha1.NodeIncident) bool {
	return i.Spec.Outcome == "" || record.Fatal(i.Spec.Outcome)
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
