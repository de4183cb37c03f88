// Package manifest finds the NodePools in files, and does for them what the API server would: it refuses mistakes in
// the repair block and fills in the default budget.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/resource"
	strictjson "sigs.k8s.io/json"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

const maxNotes = 50

// reader gathers the NodePools, and what there is to say of the input.
type reader struct {
	pools          []*unstructured.Unstructured
	notes, skipped []string
}

func (r *reader) note(message string) { r.notes = append(r.notes, message) }

// Read takes what `kubectl apply -f` takes. note is told what was skipped, or may not mean what its author thinks.
func Read(paths []string, recursive bool, note func(string)) ([]*unstructured.Unstructured, error) {
	var r reader
	err := r.read(paths, recursive)
	name := (*unstructured.Unstructured).GetName
	for _, twice := range lo.FindDuplicatesBy(r.pools, name) {
		r.note(fmt.Sprintf("NodePool %s is given more than once, and the last is used", name(twice)))
	}
	notes := slices.Concat(r.notes, r.skipped)
	if len(notes) > maxNotes {
		notes = append(notes[:maxNotes], fmt.Sprintf("left out %d more notes on the input", len(notes)-maxNotes))
	}
	for _, message := range notes {
		note(message)
	}
	if err != nil {
		return nil, err
	}
	last := lo.KeyBy(r.pools, name)
	return slices.DeleteFunc(r.pools, func(pool *unstructured.Unstructured) bool { return last[name(pool)] != pool }), nil
}

func (r *reader) read(paths []string, recursive bool) error {
	documents := splitter{note: r.note}
	for _, path := range paths {
		sources, err := expand(path, recursive)
		if err != nil {
			return err
		}
		for _, source := range sources {
			if err := documents.split(source, r.add); err != nil {
				return fmt.Errorf("%s: %w", nameOf(source), err)
			}
		}
	}
	return nil
}

// add takes the NodePools of a JSON document, which may be a List.
func (r *reader) add(document []byte) error {
	infos, err := resource.NewLocalBuilder().Unstructured().Stream(bytes.NewReader(document), "a document").Flatten().Do().Infos()
	if err != nil {
		return err
	}
	for _, info := range infos {
		object := info.Object.(*unstructured.Unstructured)
		switch kind := object.GroupVersionKind(); {
		case kind.Kind != nodepool.Kind.Kind || kind.Group != "" && kind.Group != nodepool.Kind.Group:
			r.skipped = append(r.skipped, fmt.Sprintf("skipped %s %s, which is not a Karpenter NodePool", kind.Kind, info.Name))
		case len(validation.IsDNS1123Subdomain(info.Name)) > 0:
			return fmt.Errorf("a NodePool needs a metadata.name of up to 253 lowercase letters, digits, dashes and dots, not %s", describeValue(info.Name))
		default:
			if err := admit(object, r.note); err != nil {
				return fmt.Errorf("NodePool %s: %w", info.Name, err)
			}
			r.pools = append(r.pools, object)
		}
	}
	return nil
}

const defaultBudget = "10%"

// admit checks a NodePool, and fills in its defaults.
func admit(object *unstructured.Unstructured, note func(string)) error {
	if object.GroupVersionKind() != nodepool.Kind {
		return fmt.Errorf("apiVersion must be %s, not %q", nodepool.Kind.GroupVersion(), object.GetAPIVersion())
	}
	block, found, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(nodepool.Path, ".")...)
	if found && block == nil {
		note(fmt.Sprintf("NodePool %s: %s has no value, which is the same as no block; write repair: {} to opt in", object.GetName(), nodepool.Path))
	}
	dropNulls(object.Object)
	var pool v1.NodePool
	unknown, err := unknownFields("", object.Object, &pool)
	if err != nil {
		return err
	}
	// These may belong to a later Karpenter, or be a repair block at the wrong depth.
	for _, field := range lo.Without(unknown, nodepool.Path) {
		note(fmt.Sprintf("NodePool %s: ignored the unknown field %s", pool.Name, field))
	}
	if unknown, err = unknownFields(nodepool.Path, block, &v1alpha1.Repair{}); err != nil {
		return err
	} else if len(unknown) > 0 {
		return fmt.Errorf("unknown field %s", strings.Join(unknown, ", "))
	}
	return defaultBudgets(object, pool.Spec.Disruption.Budgets)
}

// unknownFields decodes the value at a path as the API server does, minding case.
func unknownFields[T v1.NodePool | v1alpha1.Repair](path string, value any, into *T) ([]string, error) {
	// Only the standard decoder's type errors can be taken apart.
	if decode := func(v any) error { return json.Unmarshal(lo.Must(json.Marshal(v)), new(T)) }; decode(value) != nil {
		return nil, explain(path, value, decode)
	}
	problems, err := strictjson.UnmarshalStrict(lo.Must(json.Marshal(value)), into, strictjson.DisallowUnknownFields)
	return lo.Map(problems, func(problem error, _ int) string {
		if field, ok := errors.AsType[strictjson.FieldError](problem); ok {
			return strings.TrimPrefix(path+"."+field.FieldPath(), ".")
		}
		return problem.Error()
	}), err
}

// dropNulls removes the fields that have no value, as the API server does.
func dropNulls(value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			if dropNulls(field); field == nil {
				delete(value, key)
			}
		}
	case []any:
		for _, item := range value {
			dropNulls(item)
		}
	}
}

// defaultBudgets matters because a pool without budgets would otherwise read as unlimited.
func defaultBudgets(object *unstructured.Unstructured, budgets []v1.Budget) error {
	if budgets == nil {
		budgets = []v1.Budget{{}}
	}
	for i := range budgets {
		budgets[i].Nodes = lo.CoalesceOrEmpty(budgets[i].Nodes, defaultBudget)
	}
	converted, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&v1.Disruption{Budgets: budgets})
	if err != nil {
		return err
	}
	return unstructured.SetNestedField(object.Object, converted["budgets"], "spec", "disruption", "budgets")
}
