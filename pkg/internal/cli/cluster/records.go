package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

const (
	terminations = "nodeterminations." + v1alpha1.Group
	incidents    = "nodeincidents." + v1alpha1.Group
)

type (
	termination = v1alpha1.NodeTermination
	incident    = v1alpha1.NodeIncident
)

var terminationColumns = columns[termination]{
	"Name":       func(r *termination) any { return &r.Name },
	"Node":       func(r *termination) any { return &r.Spec.Node },
	"NodeClaim":  func(r *termination) any { return &r.Spec.NodeClaim },
	"NodePool":   func(r *termination) any { return &r.Spec.NodePool },
	"ProviderID": func(r *termination) any { return &r.Spec.ProviderID },
	"Image":      func(r *termination) any { return &r.Spec.ImageID },
	"Type":       func(r *termination) any { return &r.Spec.InstanceType },
	"Zone":       func(r *termination) any { return &r.Spec.Zone },
	"Capacity":   func(r *termination) any { return &r.Spec.CapacityType },
	"Reason":     func(r *termination) any { return &r.Spec.Reason },
	"Detail":     func(r *termination) any { return &r.Spec.Detail },
	"Initiator":  func(r *termination) any { return &r.Spec.Initiator },
	"Time":       func(r *termination) any { return &r.Spec.Time },
	"Lifetime":   func(r *termination) any { return &r.Spec.Age },
	"PodCount":   func(r *termination) any { return &r.Spec.PodCount },
	"Pods":       func(r *termination) any { return listOf(&r.Spec.Pods) },
	"Cause":      func(r *termination) any { return classOf(&r.Spec.ProbableCause) },
}

var incidentColumns = columns[incident]{
	"Name":          func(r *incident) any { return &r.Name },
	"Machine":       func(r *incident) any { return &r.Spec.Machine },
	"Node":          func(r *incident) any { return &r.Spec.Node },
	"NodeClaim":     func(r *incident) any { return &r.Spec.NodeClaim },
	"NodePool":      func(r *incident) any { return &r.Spec.NodePool },
	"ProviderID":    func(r *incident) any { return &r.Spec.ProviderID },
	"Image":         func(r *incident) any { return &r.Spec.ImageID },
	"Type":          func(r *incident) any { return &r.Spec.InstanceType },
	"Zone":          func(r *incident) any { return &r.Spec.Zone },
	"Capacity":      func(r *incident) any { return &r.Spec.CapacityType },
	"Reason":        func(r *incident) any { return &r.Spec.Reason },
	"Condition":     func(r *incident) any { return &r.Spec.Condition },
	"Detail":        func(r *incident) any { return &r.Spec.Detail },
	"Status":        func(r *incident) any { return &r.Spec.ConditionStatus },
	"Began":         func(r *incident) any { return &r.Spec.BeganAt },
	"Due":           func(r *incident) any { return &r.Spec.DueAt },
	"Ended":         func(r *incident) any { return &r.Spec.EndedAt },
	"Outcome":       func(r *incident) any { return &r.Spec.Outcome },
	"WouldHaveBeen": func(r *incident) any { return &r.Spec.WouldHaveBeen },
	"Spells":        func(r *incident) any { return &r.Spec.Spells },
	"Healed":        func(r *incident) any { return &r.Spec.LongestHealed },
	"Holds":         func(r *incident) any { return listOf(&r.Spec.Holds) },
	"Workloads":     func(r *incident) any { return listOf(&r.Spec.Workloads) },
	"Cause":         func(r *incident) any { return classOf(&r.Spec.ProbableCause) },
}

func classOf(cause **v1alpha1.ProbableCause) *v1alpha1.CauseClass {
	*cause = &v1alpha1.ProbableCause{}
	return &(*cause).Class
}

func inPool(pool string) labels.Set {
	return lo.Ternary(pool == "", nil, labels.Set{v1.NodePoolLabelKey: pool})
}

// Records lists the terminations of one pool, or of all, newest first. Only Fill adds their evidence, steps and
// replacements, and more of the probable cause than its class.
func (c *Cluster) Records(ctx context.Context, pool string) ([]*v1alpha1.NodeTermination, error) {
	records, err := summaries(ctx, c.Client, "nodeterminations", inPool(pool), terminationColumns)
	if errors.Is(err, errOldColumns) {
		var whole v1alpha1.NodeTerminationList
		err = c.Client.List(ctx, &whole, client.MatchingLabels(inPool(pool)))
		records = lo.ToSlicePtr(whole.Items)
	}
	if err != nil {
		return nil, listError(terminations, err)
	}
	slices.SortFunc(records, func(a, b *termination) int {
		return cmp.Or(b.Spec.Time.Compare(a.Spec.Time.Time), cmp.Compare(a.Name, b.Name))
	})
	return records, nil
}

// Incidents lists the incidents of one pool, or of all, newest first. Only Fill adds their evidence, and more of the
// probable cause than its class. It may run beside other calls.
func (c *Cluster) Incidents(ctx context.Context, pool string) ([]*v1alpha1.NodeIncident, error) {
	return c.incidents(ctx, inPool(pool))
}

// OpenIncidents is Incidents for those that may still change.
func (c *Cluster) OpenIncidents(ctx context.Context, pool string) ([]*v1alpha1.NodeIncident, error) {
	return c.incidents(ctx, labels.Merge(inPool(pool), labels.Set{v1alpha1.OpenLabelKey: "true"}))
}

func (c *Cluster) incidents(ctx context.Context, selector labels.Set) ([]*v1alpha1.NodeIncident, error) {
	all, err := summaries(ctx, c.Client, "nodeincidents", selector, incidentColumns)
	if err != nil {
		return nil, listError(incidents, err)
	}
	slices.SortFunc(all, func(a, b *incident) int {
		return cmp.Or(b.Spec.BeganAt.Compare(a.Spec.BeganAt.Time), cmp.Compare(a.Name, b.Name))
	})
	return all, nil
}

// Fill reads the whole of a record that was listed. One that has just been removed stays as it is.
func (c *Cluster) Fill(ctx context.Context, record client.Object) error {
	err := c.Client.Get(ctx, client.ObjectKeyFromObject(record), record)
	if apierrors.IsForbidden(err) {
		c.Warn(fmt.Sprintf("you may not get the record %s, so its evidence is left out; ask for get on %s and %s", record.GetName(), terminations, incidents))
		return nil
	}
	return client.IgnoreNotFound(err)
}
