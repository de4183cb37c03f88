package cli

import (
	"cmp"
	"context"
	"errors"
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
	var namespace string
	cmd := &cobra.Command{
		Use:   "why NODE|POD|KIND/NAME",
		Short: "Say what happened to a node, live or gone: the probable cause, and who was down for how long",
		Long: "Say what happened to a node, live or gone: the probable cause, and who was down for how long.\n\nNODE is " + machineNames +
			". A pod or a workload stands for the last node that it lost.",
		Example:           "  kubectl repair why ip-10-0-1-7.ec2.internal\n  kubectl repair why i-0123456789abcdef0 -o json\n  kubectl repair why deployment/web -n shop",
		Args:              one(machineNames + ", or a pod or a workload"),
		ValidArgsFunction: a.complete(liveNames, endedNames),
		RunE: a.run(func(ctx context.Context, c *cluster.Cluster, args []string) (answer, error) {
			return storyOf(ctx, c, question{name: args[0], namespace: namespace, home: a.namespace()})
		}),
	}
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "", "The namespace of the pod or workload; without it, all are searched")
	return cmd
}

// archive is all that is known of machines, live or gone.
type archive struct {
	*cluster.State
	records   []*v1alpha1.NodeTermination
	incidents []*v1alpha1.NodeIncident
}

func archiveOf(ctx context.Context, c *cluster.Cluster) (archive, error) {
	listed := lo.Async2(func() ([]*v1alpha1.NodeIncident, error) { return c.Incidents(ctx, "", nil) })
	state, err := c.State(ctx)
	if err != nil {
		return archive{}, err
	}
	c.Without(state.Incomplete(), "what happens next is not known")
	// After the machines, so that one which goes in between is found here.
	records, recordsErr := c.Records(ctx, "")
	incidents, incidentsErr := (<-listed).Unpack()
	return archive{state, records, incidents}, errors.Join(c.Tolerate(recordsErr), c.Tolerate(incidentsErr))
}

func storyOf(ctx context.Context, c *cluster.Cluster, q question) (answer, error) {
	known, err := archiveOf(ctx, c)
	if err != nil {
		return nil, err
	}
	name := bare(q.name)
	subjects, foreign := known.named(name), unmanaged(name, known.State)
	if len(subjects) == 0 && foreign != nil {
		return nil, foreign
	}
	if len(subjects) == 0 {
		return workloadStory(ctx, c, known, q)
	}
	c.Without(foreign, "this is the last recorded machine of that name")
	story := tell(ctx, c, known.State, subjects[0])
	story.Older = lo.Map(subjects[1:], func(s view.Subject, _ int) view.Machine { return s.Identity() })
	return story, nil
}

// tell reads the rest of what is known of one machine.
func tell(ctx context.Context, c *cluster.Cluster, state *cluster.State, subject view.Subject) view.Story {
	story := view.NewStory(subject, c.Now)
	if node := lo.FromPtr(subject.Machine).Node; node != nil && subject.Record == nil {
		story.Pods = c.Workload(ctx, node.Name)
		story.PodCount = len(story.Pods)
	}
	if subject.Machine != nil && state.Incomplete() == nil {
		story.Next = outlook(ctx, c, state.World, story.NodeClaim)
	}
	story.Timeline = view.Timeline(subject, slices.Concat(c.Events(ctx, "NodeClaim", story.NodeClaim), c.Events(ctx, "Node", story.Node)))
	return story
}

// named returns the live machines of that name and then the ended ones, each newest first.
func (a archive) named(name string) []view.Subject {
	keys := lo.Map(a.Named(name), func(m machine.Machine, _ int) string { return record.Name(m.Claim) })
	for _, r := range a.records {
		if name == r.Name || cluster.Matches(name, r.Spec.ProviderID, r.Spec.Node, r.Spec.NodeClaim) {
			keys = append(keys, r.Name)
		}
	}
	for _, i := range a.incidents {
		if name == i.Name {
			return []view.Subject{a.subject(i.Spec.Machine, i)}
		}
		if cluster.Matches(name, i.Spec.ProviderID, i.Spec.Node, i.Spec.NodeClaim) {
			keys = append(keys, i.Spec.Machine)
		}
	}
	return lo.Map(lo.Uniq(keys), func(key string, _ int) view.Subject { return a.subject(key, nil) })
}

// subject gathers what is known of the machine whose record has that name. Its latest incident is told, unless one is given.
func (a archive) subject(key string, incident *v1alpha1.NodeIncident) view.Subject {
	own := lo.Filter(a.incidents, func(i *v1alpha1.NodeIncident, _ int) bool { return i.Spec.Machine == key })
	s := view.Subject{Key: key, Incident: cmp.Or(incident, lo.FirstOrEmpty(own))}
	s.Others = lo.Without(own, s.Incident)
	s.Record, _ = lo.Find(a.records, func(r *v1alpha1.NodeTermination) bool { return r.Name == key })
	if m, ok := lo.Find(a.Machines, func(m machine.Machine) bool { return record.Name(m.Claim) == key }); ok {
		s.Machine = &m
	}
	return s
}

// unmanaged returns an error if the name is that of a Node without a NodeClaim.
func unmanaged(name string, state *cluster.State) error {
	if slices.ContainsFunc(state.OtherNodes, func(n *corev1.Node) bool { return cluster.Matches(name, n.Spec.ProviderID, n.Name) }) {
		return fmt.Errorf("node %s has no NodeClaim, so Karpenter does not manage it", name)
	}
	return nil
}

// outlook returns what happens next to one machine, or nil if it is well.
func outlook(ctx context.Context, c *cluster.Cluster, world decide.World, claim string) *view.Outlook {
	node, found := lo.Find(view.NodesOf(world, c.Decide(ctx, world), c.Now), func(n view.Node) bool { return n.NodeClaim == claim })
	if !found {
		return nil
	}
	return new(node.Under(c.Leader(ctx), c.Now))
}
