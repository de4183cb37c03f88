package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

// setbackLife is a little more than the period at which the controller repeats a standing event.
const setbackLife = 11 * time.Minute

// Decide runs the controller's own decision. It changes nothing in the cluster.
func (c *Cluster) Decide(ctx context.Context, world plan.World) (plan.Plan, error) {
	world.Load = c.loader(ctx, world.Machines)
	world.Shifted = map[string]bool{}
	for _, pool := range world.Pools {
		for _, zone := range stored.StateOf.Value(pool).ShiftedZones {
			world.Shifted[zone] = true
		}
	}
	decided := plan.Decide(world, c.Now)
	// Only a repair that is about to start can have had a setback, so a calm cluster's events are never listed.
	if !slices.ContainsFunc(decided.Steps, func(s plan.Step) bool { return s.Action == plan.Replace || s.Action == plan.Reboot }) {
		return decided, nil
	}
	events, err := c.events(ctx, client.MatchingFields{"involvedObject.kind": "NodeClaim", "reason": v1alpha1.EventBlocked})
	if err != nil {
		return plan.Plan{}, err
	}
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	latest := lo.KeyBy(events, func(e corev1.Event) types.UID { return e.InvolvedObject.UID })
	world.Machines = slices.Clone(world.Machines)
	for i, m := range world.Machines {
		world.Machines[i].Setback = setbackOf(latest[m.Claim.UID], c.Now)
	}
	return plan.Decide(world, c.Now), nil
}

// setbackOf reads "Repair is held: <why>; it is tried again every <period>. <cause>".
func setbackOf(e corev1.Event, now time.Time) *plan.Setback {
	why, rest, found := strings.Cut(strings.TrimPrefix(e.Message, notify.Held), notify.TriedAgain)
	every, _, _ := strings.Cut(rest, ". ")
	period, err := time.ParseDuration(every)
	if !found || err != nil || now.Sub(e.LastTimestamp.Time) > setbackLife {
		return nil
	}
	return &plan.Setback{Why: why + notify.TriedAgain + every, RetryAt: now.Add(period), Due: true}
}

// loader stands in for the controller's, which needs an index that the API server lacks.
func (c *Cluster) loader(ctx context.Context, machines []plan.Machine) func(string) plan.Load {
	var attachments *storagev1.VolumeAttachmentList
	var attachmentsErr error
	known := map[string]plan.Load{}
	return func(name string) plan.Load {
		if load, ok := known[name]; ok {
			return load
		}
		if attachments == nil {
			attachments = &storagev1.VolumeAttachmentList{}
			attachmentsErr = listError("volumeattachments.storage.k8s.io", c.Client.List(ctx, attachments))
		}
		pods, podsErr := c.Workload(ctx, name)
		for _, err := range lo.Compact([]error{podsErr, attachmentsErr}) {
			c.Warn(err.Error() + "; nodes are assumed to have some")
		}
		known[name] = plan.Load{
			Workload: podsErr != nil || len(pods) > 0,
			Volumes: attachmentsErr != nil ||
				slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName == name }) ||
				slices.ContainsFunc(machines, func(m plan.Machine) bool {
					return m.Node != nil && m.Node.Name == name && len(m.Node.Status.VolumesAttached)+len(m.Node.Status.VolumesInUse) > 0
				}),
		}
		return known[name]
	}
}
