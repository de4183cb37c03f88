package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Cluster is one command's connection. It is not safe for concurrent use.
type Cluster struct {
	Client client.Client
	// Now is the one instant that the whole command speaks of.
	Now time.Time
	// Warnings says what the answer lacks.
	Warnings []string
}

// Warn adds a warning, once.
func (c *Cluster) Warn(message string) {
	c.Warnings = lo.Uniq(append(c.Warnings, text.Clean(message, text.Message)))
}

// Tolerate turns an Unavailable into a warning, and returns any other error.
func (c *Cluster) Tolerate(err error) error {
	if unavailable, ok := errors.AsType[*Unavailable](err); ok {
		c.Warn(unavailable.Error())
		return nil
	}
	return err
}

// Records lists the terminations of one pool, or of all, newest first.
func (c *Cluster) Records(ctx context.Context, pool string) ([]*v1alpha1.NodeTermination, error) {
	var list v1alpha1.NodeTerminationList
	// The API server's cache will do for history, and spares it decoding thousands of objects from etcd.
	options := []client.ListOption{&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}}
	if pool != "" {
		options = append(options, client.MatchingLabels{v1.NodePoolLabelKey: pool})
	}
	if err := c.Client.List(ctx, &list, options...); err != nil {
		return nil, listError(terminations, err)
	}
	records := lo.ToSlicePtr(list.Items)
	slices.SortFunc(records, func(a, b *v1alpha1.NodeTermination) int {
		return cmp.Or(b.Spec.Time.Compare(a.Spec.Time.Time), cmp.Compare(a.Name, b.Name))
	})
	return records, nil
}

// Events lists the events of every cluster-scoped object that has had that name.
func (c *Cluster) Events(ctx context.Context, kind, name string) ([]corev1.Event, error) {
	if name == "" {
		return nil, nil
	}
	return c.events(ctx, client.MatchingFields{"involvedObject.kind": kind, "involvedObject.name": name})
}

func (c *Cluster) events(ctx context.Context, fields client.MatchingFields) ([]corev1.Event, error) {
	var list corev1.EventList
	err := c.Client.List(ctx, &list, client.InNamespace(metav1.NamespaceDefault), fields)
	return list.Items, c.Tolerate(listError("events", err))
}

// FirstSeen returns when an event first happened. Its timestamps are whole seconds, but client-go ends its name with
// the time in nanoseconds.
func FirstSeen(e *corev1.Event) time.Time {
	first := lo.CoalesceOrEmpty(e.FirstTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
	nanos, err := strconv.ParseInt(e.Name[strings.LastIndex(e.Name, ".")+1:], 16, 64)
	if exact := time.Unix(0, nanos); err == nil && exact.Unix() == first.Unix() {
		return exact
	}
	return first
}

// Workload names a node's pods as namespace/name, leaving out those of DaemonSets.
func (c *Cluster) Workload(ctx context.Context, node string) ([]string, error) {
	pods, err := lookup.Pods(ctx, c.Client, node)
	names := lo.FilterMap(pods, func(p *corev1.Pod, _ int) (string, bool) { return p.Namespace + "/" + p.Name, machine.IsWorkload(p) })
	slices.Sort(names)
	return names, listError("pods", err)
}
