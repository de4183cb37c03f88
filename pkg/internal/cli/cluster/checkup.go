package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

var crdKind = apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")

// Await waits until the controller has done something, and reports whether it has.
func Await(ctx context.Context, done func(context.Context) bool) bool {
	const poll, patience = 200 * time.Millisecond, 15 * time.Second
	return wait.PollUntilContextTimeout(ctx, poll, patience, true, func(ctx context.Context) (bool, error) { return done(ctx), nil }) == nil
}

// Checkup asks the leader, by way of that pool, and leaves nothing behind. It returns nil if no leader answers.
func (c *Cluster) Checkup(ctx context.Context, name string) (answer *nodepool.Checkup, err error) {
	pool := &unstructured.Unstructured{}
	pool.SetGroupVersionKind(nodepool.Kind)
	pool.SetName(name)
	annotate := func(annotations map[string]string) error {
		pool.SetAnnotations(annotations)
		return kube.PatchAnnotations(ctx, c.Client, pool, v1alpha1.CheckAnnotationKey, v1alpha1.CheckupAnnotationKey)
	}
	if err := annotate(map[string]string{v1alpha1.CheckAnnotationKey: text.Time(c.Now)}); err != nil {
		return nil, fmt.Errorf("annotating NodePool %s: %w", name, err)
	}
	Await(ctx, func(ctx context.Context) bool {
		if c.Client.Get(ctx, client.ObjectKey{Name: name}, pool) == nil {
			answer = nodepool.CheckupOf.Get(pool)
		}
		return answer != nil
	})
	if err := annotate(nil); err != nil {
		c.Warn(fmt.Sprintf("NodePool %s keeps the check's annotation, which does no harm: %v", name, err))
	}
	return answer, nil
}

// Schema returns what a CRD stores.
func (c *Cluster) Schema(ctx context.Context, name string) (apiextensionsv1.JSONSchemaProps, error) {
	object, crd := &unstructured.Unstructured{}, apiextensionsv1.CustomResourceDefinition{}
	object.SetGroupVersionKind(crdKind)
	err := c.Client.Get(ctx, client.ObjectKey{Name: name}, object)
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &crd)
	}
	stored, _ := lo.Find(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage })
	return lo.FromPtr(lo.FromPtr(stored.Schema).OpenAPIV3Schema), err
}
