// Package manifest finds the NodePools in files, and does for them what the API server would: it refuses mistakes in
// the repair block and fills in the default budget.
package manifest

import (
	"bytes"
	"cmp"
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
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// reader gathers the NodePools, and what there is to say of the input.
type reader struct {
	pools []*unstructured.Unstructured
	// size is that of all the sources so far, with their aliases expanded.
	size                       int
	skipped, repeated, unknown []string
	note                       func(string)
}

// Read takes the files that `kubectl apply -f` takes. note is told what was skipped, or may not mean what its author thinks.
func Read(paths []string, recursive bool, note func(string)) ([]*unstructured.Unstructured, error) {
	r := reader{note: note}
	sources, err := lo.FlatMapErr(paths, func(path string, _ int) ([]string, error) { return expand(path, recursive) })
	if err != nil {
		return nil, err
	}
	for _, source := range sources {
		if err := r.read(source); err != nil {
			return nil, fmt.Errorf("%s: %w", lo.Ternary(source == stdin, "standard input", source), err)
		}
	}
	name := (*unstructured.Unstructured).GetName
	r.list("NodePool %s is given more than once, and the last is used", lo.FindDuplicates(lo.Map(r.pools, func(p *unstructured.Unstructured, _ int) string { return name(p) })))
	r.list("the input repeats a key, and the last value is used: %s", r.repeated)
	r.list("ignored the unknown field %s", r.unknown)
	r.list("skipped %s: only Karpenter's NodePools are read", r.skipped)
	last := lo.KeyBy(r.pools, name)
	return slices.DeleteFunc(r.pools, func(pool *unstructured.Unstructured) bool { return last[name(pool)] != pool }), nil
}

// list makes one note for all of a kind, so that no kind crowds out another.
func (r *reader) list(format string, items []string) {
	if len(items) > 0 {
		r.note(fmt.Sprintf(format, text.List(lo.Uniq(items))))
	}
}

func (r *reader) read(source string) error {
	data, err := load(source)
	if err != nil {
		return err
	}
	if err := r.check(data); err != nil {
		return err
	}
	return resource.NewLocalBuilder().Unstructured().Stream(bytes.NewReader(data), "a document").Flatten().Do().Visit(r.add)
}

func (r *reader) add(info *resource.Info, err error) error {
	if err != nil {
		return err
	}
	object := info.Object.(*unstructured.Unstructured)
	kind := object.GroupVersionKind()
	// One with no group is taken for a mistake, and one of another group for some other project's.
	if kind.Kind != nodepool.Kind.Kind || cmp.Or(kind.Group, nodepool.Kind.Group) != nodepool.Kind.Group {
		r.skipped = append(r.skipped, kind.Kind+" "+info.Name)
		return nil
	}
	if len(validation.IsDNS1123Subdomain(info.Name)) > 0 {
		return fmt.Errorf("a NodePool needs a metadata.name of up to 253 lowercase letters, digits, dashes and dots, not %s", describeValue(info.Name))
	}
	if err := r.admit(object); err != nil {
		return fmt.Errorf("NodePool %s: %w", info.Name, err)
	}
	r.pools = append(r.pools, object)
	return nil
}

const defaultBudget = "10%"

// admit checks a NodePool, and fills in its defaults.
func (r *reader) admit(object *unstructured.Unstructured) error {
	if object.GroupVersionKind() != nodepool.Kind {
		return fmt.Errorf("apiVersion must be %s, not %q", nodepool.Kind.GroupVersion(), object.GetAPIVersion())
	}
	block, found, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(nodepool.Path, ".")...)
	if found && block == nil {
		r.note(fmt.Sprintf("NodePool %s: %s has no value, which is the same as no block; write repair: {} to opt in", object.GetName(), nodepool.Path))
	}
	dropNulls(object.Object)
	var pool v1.NodePool
	unknown, err := unknownFields("", object.Object, &pool)
	if err != nil {
		return err
	}
	// These may belong to a later Karpenter, or be a repair block at the wrong depth.
	for _, field := range lo.Without(unknown, nodepool.Path) {
		r.unknown = append(r.unknown, field+" of NodePool "+pool.Name)
	}
	unknown, err = unknownFields(nodepool.Path, block, &v1alpha1.Repair{})
	if err != nil {
		return err
	}
	if len(unknown) > 0 {
		return fmt.Errorf("unknown field %s", strings.Join(unknown, ", "))
	}
	return defaultBudgets(object, pool.Spec.Disruption.Budgets)
}

// unknownFields decodes the value at a path as the API server does, minding case.
func unknownFields[T v1.NodePool | v1alpha1.Repair](path string, value any, into *T) ([]string, error) {
	// Only the standard decoder's type errors can be taken apart.
	decode := func(v any) error { return json.Unmarshal(lo.Must(json.Marshal(v)), new(T)) }
	if decode(value) != nil {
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
			dropNulls(field)
			if field == nil {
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
