package store

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// record is a pointer to an API object.
type record[R any, P client.Object] interface {
	*R
	kube.Object[P]
}

// Put queues the creation of a record or, if it is there already, its merge into that.
func Put[R any, P record[R, P]](w *Writer, wanted P, merge func(stored, wanted P)) {
	wanted = wanted.DeepCopy()
	w.Queue(wanted.GetName(), func(ctx context.Context) error {
		err := Amend(ctx, w, wanted.GetName(), func(stored P) { merge(stored, wanted.DeepCopy()) })
		if !errors.Is(err, ErrTooEarly) {
			return err
		}
		defer w.created.Store(true) // also after an error, as only the answer may have been lost
		return w.Client.Create(ctx, wanted.DeepCopy())
	})
}

// Amend changes a record now, and leaves alone the fields that only a later version knows. It is ErrTooEarly while
// there is none.
func Amend[R any, P record[R, P]](ctx context.Context, w *Writer, name string, change func(P)) error {
	stored := P(new(R))
	err := w.Live.Get(ctx, client.ObjectKey{Name: name}, stored)
	if err == nil {
		_, err = kube.Patch(ctx, w.Client, stored, change)
	}
	if apierrors.IsNotFound(err) {
		return ErrTooEarly
	}
	return err
}
