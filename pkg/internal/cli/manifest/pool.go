package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	strictjson "sigs.k8s.io/json"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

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
		return nil, plainly(prefix, err)
	}
	problems, err := strictjson.UnmarshalStrict(data, into, strictjson.DisallowUnknownFields)
	return lo.Map(problems, func(problem error, _ int) string {
		if field, ok := errors.AsType[strictjson.FieldError](problem); ok {
			return prefix + field.FieldPath()
		}
		return problem.Error()
	}), err
}

// plainly rewords a type error, which is nearly always a matter of quotes.
func plainly(prefix string, err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	field := strings.TrimSuffix(prefix+wrong.Field, ".")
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
