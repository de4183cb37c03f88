package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const duration = "a duration such as 0s, 90s or 1h30m"

// choices says what a field takes, by its name, where its type does not.
var choices = map[string]string{
	"mode":                  fmt.Sprintf("%s, %s or %s", v1alpha1.ModeEnabled, v1alpha1.ModeDryRun, v1alpha1.ModeDisabled),
	"action":                fmt.Sprintf("%s, %s, %s or %s", v1alpha1.ActionReplace, v1alpha1.ActionReboot, v1alpha1.ActionCordon, v1alpha1.ActionIgnore),
	"localVolumes":          fmt.Sprintf("%s or %s", v1alpha1.LocalVolumesKeep, v1alpha1.LocalVolumesRelease),
	"conditionStatus":       `"True", "False" or "Unknown", in quotes`,
	"consolidateAfter":      duration + ", or Never",
	"expireAfter":           duration + ", or Never",
	"initializationTimeout": "a duration such as 30m, or Never",
	"duration":              "a duration such as 8h or 30m",
	"stormThreshold":        `a count, or a percentage such as 20%`,
}

// explain names the value that decode refuses, and what belongs there. A field with a decoder of its own gives an error
// with no path, so the value is found by decoding one branch at a time.
func explain(path string, value any, decode func(any) error) error {
	switch value := value.(type) {
	case map[string]any:
		if decode(map[string]any{}) != nil {
			break
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			branch := func(v any) error { return decode(map[string]any{key: v}) }
			if branch(value[key]) != nil {
				return explain(strings.TrimPrefix(path+"."+key, "."), value[key], branch)
			}
		}
	case []any:
		if decode([]any{}) != nil {
			break
		}
		branch := func(v any) error { return decode([]any{v}) }
		for i, item := range value {
			if branch(item) != nil {
				return explain(fmt.Sprintf("%s[%d]", path, i), item, branch)
			}
		}
	}
	return refusal(path, value, decode(value))
}

// refusal says what the field takes, where that is known.
func refusal(path string, value any, err error) error {
	wanted := choices[path[strings.LastIndex(path, ".")+1:]]
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wanted == "" {
		wanted = describeType(wrong.Type)
	}
	if wanted == "" {
		return fmt.Errorf("%s cannot be %s: %w", path, describeValue(value), err)
	}
	return fmt.Errorf("%s must be %s, not %s", path, wanted, describeValue(value))
}

func describeType(t reflect.Type) string {
	if t == reflect.TypeFor[v1alpha1.Duration]() {
		return "a duration such as 90s or 1h30m"
	}
	switch t.Kind() {
	case reflect.String:
		return "a string, in quotes"
	case reflect.Bool:
		return "true or false, without quotes"
	case reflect.Int32, reflect.Int64:
		return "a whole number"
	case reflect.Struct, reflect.Map:
		return "a mapping"
	case reflect.Slice:
		return "a list"
	}
	return ""
}

func describeValue(value any) string {
	switch value := value.(type) {
	case map[string]any:
		return "a mapping"
	case []any:
		return "a list"
	case bool:
		return "a boolean, which is how YAML reads an unquoted " + lo.Ternary(value, "True, On or Yes", "False, Off or No")
	case string:
		return fmt.Sprintf("%q", text.Clean(value, text.Quote))
	}
	return fmt.Sprintf("the number %v", value)
}
