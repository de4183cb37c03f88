package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
)

const machineNames = "a node, NodeClaim, instance ID or provider ID"

func (a *app) why() *cobra.Command {
	return &cobra.Command{
		Use:               "why NODE",
		Short:             "Show the timeline of a node, live or gone",
		Long:              "Show the timeline of a node, live or gone. NODE is " + machineNames + ".",
		Example:           "  kubectl repair why ip-10-0-1-7.ec2.internal\n  kubectl repair why i-0123456789abcdef0 -o json",
		Args:              one(machineNames),
		ValidArgsFunction: a.complete(liveNames, endedNames),
		RunE: a.run(func(ctx context.Context, c *cluster.Cluster, args []string) (answer, error) {
			return storyOf(ctx, c, bare(args[0]))
		}),
	}
}

func storyOf(ctx context.Context, c *cluster.Cluster, name string) (answer, error) {
	state, err := c.State(ctx)
	if err != nil {
		return nil, err
	}
	if err := state.Incomplete(); err != nil {
		c.Warn(err.Error() + "; what happens next is not known")
	}
	// After the machines, so that one which goes in between is found here.
	records, err := c.Records(ctx, "")
	if err := c.Tolerate(err); err != nil {
		return nil, err
	}
	subjects := subjectsNamed(name, state, records)
	if len(subjects) == 0 {
		return nil, lo.CoalesceOrEmpty(unmanaged(name, state), fmt.Errorf("found no machine and no record named %q; give %s", name, machineNames))
	}
	if err := unmanaged(name, state); err != nil {
		c.Warn(err.Error() + "; this is the last recorded machine of that name")
	}
	subject := subjects[0]
	story := view.NewStory(subject)
	story.Older = lo.Map(subjects[1:], func(s view.Subject, _ int) view.Machine { return s.Identity() })
	if m := subject.Machine; m != nil && m.Node != nil && subject.Record == nil {
		if story.Pods, err = c.Workload(ctx, m.Node.Name); c.Tolerate(err) != nil {
			return nil, err
		}
		story.PodCount = len(story.Pods)
	}
	if subject.Machine != nil && state.Incomplete() == nil {
		story.Next = outlook(ctx, c, state.World, story.NodeClaim)
	}
	claimEvents, err := c.Events(ctx, "NodeClaim", story.NodeClaim)
	if err != nil {
		return nil, err
	}
	nodeEvents, err := c.Events(ctx, "Node", story.Node)
	story.Timeline = view.Timeline(subject, slices.Concat(claimEvents, nodeEvents))
	return story, err
}

// subjectsNamed returns the live machines and then the ended ones, each newest first.
func subjectsNamed(name string, state *cluster.State, records []*v1alpha1.NodeTermination) []view.Subject {
	subjects := lo.Map(state.Named(name), func(m machine.Machine, _ int) view.Subject { return view.Subject{Machine: &m} })
	for _, r := range records {
		if i := slices.IndexFunc(subjects, func(s view.Subject) bool { return s.Machine != nil && record.Name(s.Machine.Claim) == r.Name }); i >= 0 {
			subjects[i].Record = r
		} else if name == r.Name || cluster.Matches(name, r.Spec.Node, r.Spec.NodeClaim, r.Spec.ProviderID) {
			subjects = append(subjects, view.Subject{Record: r})
		}
	}
	return subjects
}

// unmanaged returns an error if the name is that of a Node without a NodeClaim.
func unmanaged(name string, state *cluster.State) error {
	if slices.ContainsFunc(state.OtherNodes, func(n *corev1.Node) bool { return cluster.Matches(name, n.Name, "", n.Spec.ProviderID) }) {
		return fmt.Errorf("node %s has no NodeClaim, so Karpenter does not manage it", name)
	}
	return nil
}

// outlook returns what happens next to one machine, or nil if it is well.
func outlook(ctx context.Context, c *cluster.Cluster, world decide.World, claim string) *view.Outlook {
	node, found := lo.Find(view.NodesOf(world, c.Decide(ctx, world), c.Now), func(n view.Node) bool { return n.NodeClaim == claim })
	return lo.Ternary(found, &node.Outlook, nil)
}
