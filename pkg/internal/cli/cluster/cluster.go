// Package cluster reads what the command line needs from an API server, and makes do when part of it is off limits.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// clusterScoped lists the kinds of Kubernetes' own that we use and that have no namespace. None of Karpenter's has one.
var clusterScoped = []string{"Node", "PersistentVolume", "VolumeAttachment", "SelfSubjectReview"}

// Connect returns a client that knows every kind in advance, and so spends no round trips on discovery.
func Connect(config *rest.Config) (client.Client, error) {
	// Upstream registers its own kinds in this scheme.
	if err := v1alpha1.AddToScheme(scheme.Scheme); err != nil {
		return nil, err
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	for kind := range scheme.Scheme.AllKnownTypes() {
		scope := meta.RESTScopeNamespace
		if strings.HasSuffix(kind.Group, nodepool.Kind.Group) || slices.Contains(clusterScoped, kind.Kind) {
			scope = meta.RESTScopeRoot
		}
		mapper.Add(kind, scope)
	}
	mapper.Add(crdKind, meta.RESTScopeRoot)
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return client.New(config, client.Options{Mapper: mapper})
}

// Unavailable is a resource that is not installed, or that the user may not read. Other errors end a command.
type Unavailable struct{ message string }

func (u *Unavailable) Error() string { return u.message }

// listError says what to do about a failed list. It passes nil through.
func listError(resource string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return &Unavailable{fmt.Sprintf("you may not list %s; ask for get and list on it", resource)}
	case apierrors.IsNotFound(err) && strings.HasSuffix(resource, v1alpha1.Group):
		return &Unavailable{fmt.Sprintf("the %s CRD is not installed; apply karpenter-repair's install.yaml", resource)}
	case apierrors.IsNotFound(err):
		return &Unavailable{fmt.Sprintf("this cluster has no %s; check the context, and that Karpenter is installed", resource)}
	}
	return fmt.Errorf("listing %s: %w", resource, err)
}

// Cluster is one command's connection. It is not safe for concurrent use.
type Cluster struct {
	Client client.Client
	// Now is the one instant that the whole command speaks of.
	Now time.Time
	// Pauses are those that were in force when the pools were last read.
	Pauses nodepool.Pauses
	// Warnings says what the answer lacks.
	Warnings []string
	// defaults are those that the controllers have published, by the group of their NodeClasses.
	defaults map[string]nodepool.Defaults
}

// Warn adds a warning.
func (c *Cluster) Warn(message string) {
	c.Warnings = append(c.Warnings, text.Clean(message, text.Message))
}

// Tolerate turns an Unavailable into a warning, and returns any other error.
func (c *Cluster) Tolerate(err error) error {
	if unavailable, ok := errors.AsType[*Unavailable](err); ok {
		c.Warn(unavailable.Error())
		return nil
	}
	return err
}

// Without warns of what follows from a failure to read something that the command can do without. It passes over nil.
func (c *Cluster) Without(err error, consequence string) {
	if err != nil {
		c.Warn(err.Error() + "; " + consequence)
	}
}

func (c *Cluster) list(ctx context.Context, resource string, into client.ObjectList, options ...client.ListOption) error {
	return listError(resource, c.Client.List(ctx, into, options...))
}

// Events lists the events of every cluster-scoped object that has had that name.
func (c *Cluster) Events(ctx context.Context, kind, name string) []corev1.Event {
	if name == "" {
		return nil
	}
	fields := client.MatchingFields{"involvedObject.kind": kind, "involvedObject.name": name}
	var list corev1.EventList
	c.Without(c.list(ctx, "events", &list, client.InNamespace(metav1.NamespaceDefault), fields), "the timeline has none")
	return list.Items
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

// Workload names a node's pods, as its record would.
func (c *Cluster) Workload(ctx context.Context, node string) []string {
	pods, err := lookup.Pods(ctx, c.Client, node)
	c.Without(listError("pods", err), "the node's are not shown")
	return record.Workload(pods)
}

// Pod returns nil if there is none of that name, or if it cannot be read.
func (c *Cluster) Pod(ctx context.Context, namespace, name string) *corev1.Pod {
	if len(rest.IsValidPathSegmentName(namespace)) > 0 {
		return nil
	}
	var list corev1.PodList
	c.Without(c.list(ctx, "pods", &list, client.InNamespace(namespace), client.MatchingFields{"metadata.name": name}), "only the records are searched")
	return lo.FirstOrEmpty(lo.ToSlicePtr(list.Items))
}
