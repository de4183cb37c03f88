package kube

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ByUID returns a client whose deletions and merge patches of a Node or a pod fail if the name has passed to another
// since the object was read. Their names recur, and upstream writes to them by name alone.
func ByUID(c client.Client) client.Client { return byUID{c} }

type byUID struct{ client.Client }

func (c byUID) Delete(ctx context.Context, object client.Object, opts ...client.DeleteOption) error {
	options := (&client.DeleteOptions{}).ApplyOptions(opts)
	if mayHaveNamesake(object) {
		asked := lo.FromPtr(options.Preconditions)
		options.Preconditions = &metav1.Preconditions{UID: lo.CoalesceOrEmpty(asked.UID, new(object.GetUID())), ResourceVersion: asked.ResourceVersion}
	}
	return c.Client.Delete(ctx, object, options)
}

func (c byUID) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
	merges := patch.Type() == types.MergePatchType || patch.Type() == types.StrategicMergePatchType
	if merges && mayHaveNamesake(object) {
		patch = patchWithUID{patch}
	}
	return c.Client.Patch(ctx, object, patch, opts...)
}

func mayHaveNamesake(object client.Object) bool {
	switch object.(type) {
	case *corev1.Node, *corev1.Pod:
		return object.GetUID() != ""
	}
	return false
}

// patchWithUID also sets the UID, which the API server lets no patch change.
type patchWithUID struct{ client.Patch }

func (p patchWithUID) Data(object client.Object) ([]byte, error) {
	data, err := p.Patch.Data(object)
	if err != nil {
		return nil, err
	}
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, fmt.Errorf("reading a patch, %w", err)
	}
	if err := unstructured.SetNestedField(fields, string(object.GetUID()), "metadata", "uid"); err != nil {
		return nil, fmt.Errorf("adding the UID to a patch, %w", err)
	}
	return json.Marshal(fields)
}
