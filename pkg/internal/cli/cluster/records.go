package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// records lists those of one pool, or of all. The API server's cache will do for history.
func (c *Cluster) records(ctx context.Context, resource string, into client.ObjectList, pool string, labels client.MatchingLabels) error {
	if pool != "" {
		labels = lo.Assign(labels, client.MatchingLabels{v1.NodePoolLabelKey: pool})
	}
	return c.list(ctx, resource+"."+v1alpha1.Group, into, labels, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
}

// Records lists the terminations of one pool, or of all, newest first.
func (c *Cluster) Records(ctx context.Context, pool string) ([]*v1alpha1.NodeTermination, error) {
	var list v1alpha1.NodeTerminationList
	err := c.records(ctx, "nodeterminations", &list, pool, nil)
	return slices.SortedFunc(slices.Values(lo.ToSlicePtr(list.Items)), func(a, b *v1alpha1.NodeTermination) int {
		return cmp.Or(b.Spec.Time.Compare(a.Spec.Time.Time), cmp.Compare(a.Name, b.Name))
	}), err
}

// Incidents lists those of one pool, or of all, that have the labels, newest first. It may run beside other calls.
func (c *Cluster) Incidents(ctx context.Context, pool string, labels map[string]string) ([]*v1alpha1.NodeIncident, error) {
	var list v1alpha1.NodeIncidentList
	err := c.records(ctx, "nodeincidents", &list, pool, labels)
	return slices.SortedFunc(slices.Values(lo.ToSlicePtr(list.Items)), func(a, b *v1alpha1.NodeIncident) int {
		return cmp.Or(b.Spec.BeganAt.Compare(a.Spec.BeganAt.Time), cmp.Compare(a.Name, b.Name))
	}), err
}
