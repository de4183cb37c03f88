// Package annotation keeps typed values in annotations, as JSON.
package annotation

import (
	"encoding/json"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Key is a key whose value is a T in JSON.
type Key[T any] string

// Get returns the value, or nil if it is missing or unreadable. Forgetting is always the safe side: it restarts a
// timer or calls a repair off.
func (a Key[T]) Get(object metav1.Object) *T {
	raw, ok := object.GetAnnotations()[string(a)]
	if !ok {
		return nil
	}
	var value *T
	if json.Unmarshal([]byte(raw), &value) != nil {
		return nil
	}
	return value
}

// Value is Get with the zero value in place of nil.
func (a Key[T]) Value(object metav1.Object) T {
	return lo.FromPtr(a.Get(object))
}

// Set stores the value, or removes the annotation if the value is empty. It replaces the object's map of annotations
// and leaves the old one as it was.
func (a Key[T]) Set(object metav1.Object, value T) {
	if encoded := encode(value); encoded == "" {
		a.Remove(object)
	} else {
		object.SetAnnotations(lo.Assign(object.GetAnnotations(), map[string]string{string(a): encoded}))
	}
}

// Remove deletes the annotation.
func (a Key[T]) Remove(object metav1.Object) {
	if _, ok := object.GetAnnotations()[string(a)]; ok {
		object.SetAnnotations(lo.OmitByKeys(object.GetAnnotations(), []string{string(a)}))
	}
}

// Equals reports whether Set would change nothing.
func (a Key[T]) Equals(object metav1.Object, value T) bool {
	return object.GetAnnotations()[string(a)] == encode(value)
}

func encode[T any](value T) string {
	encoded := string(lo.Must(json.Marshal(value)))
	if encoded == "{}" || encoded == "[]" || encoded == string(lo.Must(json.Marshal(new(T)))) {
		return ""
	}
	return encoded
}
