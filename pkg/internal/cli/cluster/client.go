// Package cluster reads what the command line needs from an API server, and makes do when part of it is off limits.
package cluster

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Connect returns a client that knows its few kinds in advance, and so spends no round trips on discovery.
func Connect(config *rest.Config) (client.Client, error) {
	// Upstream registers its own kinds in this scheme.
	if err := v1alpha1.AddToScheme(scheme.Scheme); err != nil {
		return nil, err
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []schema.GroupVersionKind{
		nodepool.Kind, nodepool.Kind.GroupVersion().WithKind("NodeClaim"), v1alpha1.GroupVersion.WithKind("NodeTermination"),
		corev1.SchemeGroupVersion.WithKind("Node"), storagev1.SchemeGroupVersion.WithKind("VolumeAttachment"),
	} {
		mapper.Add(kind, meta.RESTScopeRoot)
	}
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Event"), meta.RESTScopeNamespace)
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return client.New(config, client.Options{Mapper: mapper})
}

// Unavailable is a resource that is not installed, or that the user may not read. Other errors end a command.
type Unavailable struct{ message string }

func (u *Unavailable) Error() string { return u.message }

const terminations = "nodeterminations." + v1alpha1.Group

// listError says what to do about a failed list. It passes nil through.
func listError(resource string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return &Unavailable{fmt.Sprintf("you may not list %s; ask for get and list on it", resource)}
	case apierrors.IsNotFound(err) && resource == terminations:
		return &Unavailable{"the NodeTermination CRD is not installed, so ended nodes are not recorded; apply karpenter-repair's install.yaml"}
	case apierrors.IsNotFound(err):
		return &Unavailable{fmt.Sprintf("this cluster has no %s; check the context, and that Karpenter is installed", resource)}
	}
	return fmt.Errorf("listing %s: %w", resource, err)
}
