// Package manifest finds the NodePools in files, and does for them what the API server would: it refuses mistakes in
// the repair block and fills in the default budget.
package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/resource"
	strictjson "sigs.k8s.io/json"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Read takes what `kubectl apply -f` takes. note is told what was skipped, or may not mean what its author thinks.
func Read(paths []string, note func(string)) ([]*unstructured.Unstructured, error) {
	infos, err := resource.NewLocalBuilder().Unstructured().FilenameParam(false, &resource.FilenameOptions{Filenames: paths}).Flatten().Do().Infos()
	if err != nil {
		return nil, err
	}
	var pools []*unstructured.Unstructured
	for _, info := range infos {
		object := info.Object.(*unstructured.Unstructured)
		switch kind := object.GroupVersionKind(); {
		case kind.Kind != nodepool.Kind.Kind || kind.Group != "" && kind.Group != nodepool.Kind.Group:
			note(fmt.Sprintf("skipped %s %s, which is not a Karpenter NodePool", kind.Kind, info.Name))
		case info.Name == "":
			return nil, fmt.Errorf("%s: a NodePool has no metadata.name", info.Source)
		default:
			if err := admit(object, note); err != nil {
				return nil, fmt.Errorf("%s: NodePool %s: %w", info.Source, info.Name, err)
			}
			pools = append(pools, object)
		}
	}
	for _, path := range lo.UniqMap(infos, func(info *resource.Info, _ int) string { return info.Source }) {
		noteRepeatedKeys(path, note)
	}
	if twice := lo.FindDuplicatesBy(pools, (*unstructured.Unstructured).GetName); len(twice) > 0 {
		return nil, fmt.Errorf("NodePool %s is given more than once", twice[0].GetName())
	}
	return pools, nil
}

// noteRepeatedKeys points out what kubectl takes in silence. It passes over a pipe, which cannot be read again.
func noteRepeatedKeys(path string, note func(string)) {
	if stat, err := os.Stat(path); err != nil || !stat.Mode().IsRegular() {
		return
	}
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	decoder := yaml.NewDecoder(file)
	decoder.SetStrict(true)
	for err == nil {
		err = decoder.Decode(new(any))
	}
	if repeated, ok := errors.AsType[*yaml.TypeError](err); ok {
		note(fmt.Sprintf("%s repeats a key, and the last value is used: %v", path, repeated))
	}
}

const defaultBudget = "10%"

// admit checks a NodePool, and fills in its defaults.
func admit(object *unstructured.Unstructured, note func(string)) error {
	if object.GroupVersionKind() != nodepool.Kind {
		return fmt.Errorf("apiVersion must be %s, not %q", nodepool.Kind.GroupVersion(), object.GetAPIVersion())
	}
	var pool v1.NodePool
	unknown, err := unknownFields("", lo.Must(object.MarshalJSON()), &pool)
	if err != nil {
		return err
	}
	// These may belong to a later Karpenter, or be a repair block at the wrong depth.
	for _, field := range lo.Without(unknown, nodepool.Path) {
		note(fmt.Sprintf("NodePool %s: ignored the unknown field %s", pool.Name, field))
	}
	switch block, found, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(nodepool.Path, ".")...); {
	case found && block == nil:
		note(fmt.Sprintf("NodePool %s: %s has no value, which is the same as no block; write repair: {} to opt in", pool.Name, nodepool.Path))
	case found:
		unknown, err := unknownFields(nodepool.Path+".", lo.Must(json.Marshal(block)), &v1alpha1.Repair{})
		if err != nil {
			return err
		} else if len(unknown) > 0 {
			return fmt.Errorf("unknown field %s", strings.Join(unknown, ", "))
		}
	}
	return defaultBudgets(object, pool.Spec.Disruption.Budgets)
}

// unknownFields decodes as the API server does, minding case.
func unknownFields[T v1.NodePool | v1alpha1.Repair](prefix string, data []byte, into *T) ([]string, error) {
	// Only the standard decoder's type errors can be taken apart.
	if err := json.Unmarshal(data, new(T)); err != nil {
		return nil, plainly(prefix, culprit(data, func(part []byte) bool { return json.Unmarshal(part, new(T)) != nil }), err)
	}
	problems, err := strictjson.UnmarshalStrict(data, into, strictjson.DisallowUnknownFields)
	return lo.Map(problems, func(problem error, _ int) string {
		if field, ok := errors.AsType[strictjson.FieldError](problem); ok {
			return prefix + field.FieldPath()
		}
		return problem.Error()
	}), err
}

// culprit finds the first field that is refused by itself, as the error of a type with its own decoder names none.
func culprit(data []byte, refused func([]byte) bool) string {
	var fields map[string]json.RawMessage
	if refused([]byte("{}")) || json.Unmarshal(data, &fields) != nil {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		alone := func(value []byte) bool {
			return refused(lo.Must(json.Marshal(map[string]json.RawMessage{name: value})))
		}
		if alone(fields[name]) {
			return strings.TrimSuffix(name+"."+culprit(fields[name], alone), ".")
		}
	}
	return ""
}

// plainly rewords a type error, which is nearly always a matter of quotes.
func plainly(prefix, path string, err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return fmt.Errorf("%s: %w", prefix+path, err)
	}
	field := strings.TrimSuffix(prefix+lo.CoalesceOrEmpty(wrong.Field, path), ".")
	switch kind := wrong.Type.Kind(); {
	case kind == reflect.String && wrong.Value == "bool":
		return fmt.Errorf(`%s must be a string, and YAML reads an unquoted True or False as a boolean; write "True" or "False" in quotes`, field)
	case kind == reflect.String && strings.HasPrefix(wrong.Value, "number"):
		return fmt.Errorf("%s must be a string, not a number; put it in quotes, and give a duration its unit, as in 90s", field)
	case kind == reflect.Struct || kind == reflect.Map:
		return fmt.Errorf("%s must be a mapping, not %s", field, wrong.Value)
	case kind == reflect.Slice:
		return fmt.Errorf("%s must be a list, not %s", field, wrong.Value)
	}
	return fmt.Errorf("%s must be of type %s, not %s", field, wrong.Type.Kind(), wrong.Value)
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
	if disruption, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "disruption"); disruption == nil {
		unstructured.RemoveNestedField(object.Object, "spec", "disruption")
	}
	return unstructured.SetNestedField(object.Object, converted["budgets"], "spec", "disruption", "budgets")
}
