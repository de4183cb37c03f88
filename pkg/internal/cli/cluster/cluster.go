// Package cluster reads what the command line needs from an API server, and makes do when part of it is off limits.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Connect returns a client that knows its few kinds in advance, and so spends no round trips on discovery.
func Connect(config *rest.Config) (Client, error) {
	// Upstream registers its own kinds in this scheme.
	if err := v1alpha1.AddToScheme(scheme.Scheme); err != nil {
		return nil, err
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []schema.GroupVersionKind{
		nodepool.Kind, nodepool.Kind.GroupVersion().WithKind("NodeClaim"), v1alpha1.GroupVersion.WithKind("NodeTermination"),
		v1alpha1.GroupVersion.WithKind("NodeIncident"), corev1.SchemeGroupVersion.WithKind("Node"), storagev1.SchemeGroupVersion.WithKind("VolumeAttachment"),
		corev1.SchemeGroupVersion.WithKind("PersistentVolume"),
	} {
		mapper.Add(kind, meta.RESTScopeRoot)
	}
	mapper.Add(v1alpha1.GroupVersion.WithKind("RepairPause"), meta.RESTScopeRoot)
	mapper.Add(v1alpha1.GroupVersion.WithKind("RepairState"), meta.RESTScopeRoot)
	mapper.Add(policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), meta.RESTScopeNamespace)
	mapper.Add(appsv1.SchemeGroupVersion.WithKind("StatefulSet"), meta.RESTScopeNamespace)
	mapper.Add(crdKind, meta.RESTScopeRoot)
	mapper.Add(authenticationv1.SchemeGroupVersion.WithKind("SelfSubjectReview"), meta.RESTScopeRoot)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Event"), meta.RESTScopeNamespace)
	mapper.Add(coordinationv1.SchemeGroupVersion.WithKind("Lease"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), meta.RESTScopeNamespace)
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	raw, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	config.NegotiatedSerializer = nil
	typed, err := client.New(config, client.Options{Mapper: mapper})
	return connection{typed, raw}, err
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
	case apierrors.IsNotFound(err) && resource == terminations:
		return &Unavailable{"the NodeTermination CRD is not installed, so ended nodes are not recorded; apply karpenter-repair's install.yaml"}
	case apierrors.IsNotFound(err) && resource == incidents:
		return &Unavailable{"the NodeIncident CRD is not installed, so causes and downtime are not recorded; apply karpenter-repair's install.yaml"}
	case apierrors.IsNotFound(err):
		return &Unavailable{fmt.Sprintf("this cluster has no %s; check the context, and that Karpenter is installed", resource)}
	}
	return fmt.Errorf("listing %s: %w", resource, err)
}

// Cluster is one command's connection. It is not safe for concurrent use.
type Cluster struct {
	Client Client
	// Now is the one instant that the whole command speaks of.
	Now time.Time
	// Pauses are those that were in force when the pools were last read.
	Pauses nodepool.Pauses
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

// Events lists the events of every cluster-scoped object that has had that name.
func (c *Cluster) Events(ctx context.Context, kind, name string) ([]corev1.Event, error) {
	if name == "" {
		return nil, nil
	}
	fields := client.MatchingFields{"involvedObject.kind": kind, "involvedObject.name": name}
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

// Workload names a node's pods, as its record would.
func (c *Cluster) Workload(ctx context.Context, node string) ([]string, error) {
	pods, err := lookup.Pods(ctx, c.Client, node)
	return record.Workload(pods), listError("pods", err)
}

// Pod returns nil if there is none of that name, or if the user may not look.
func (c *Cluster) Pod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	if len(rest.IsValidPathSegmentName(namespace)) > 0 {
		return nil, nil
	}
	var list corev1.PodList
	err := c.Client.List(ctx, &list, client.InNamespace(namespace), client.MatchingFields{"metadata.name": name})
	return lo.FirstOrEmpty(lo.ToSlicePtr(list.Items)), c.Tolerate(listError("pods", err))
}
