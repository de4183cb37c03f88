// Package kube holds the few habits that every controller here shares.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
)

const (
	cachePoll     = 5 * time.Millisecond
	cachePatience = 5 * time.Second
	conflictDelay = 100 * time.Millisecond
)

// Parallelism bounds Each. A test that must be repeatable sets it to one.
var Parallelism = 50

// Deleting lets only deleted objects through a watch.
var Deleting = predicate.NewPredicateFuncs(func(o client.Object) bool { return !o.GetDeletionTimestamp().IsZero() })

// Object is an API object that can copy itself.
type Object[T client.Object] interface {
	client.Object
	DeepCopy() T
}

// Patch applies change to a copy of the object and returns that. It writes only if something changed, and only if the
// object is still as it was read.
func Patch[T Object[T]](ctx context.Context, c client.Client, object T, change func(T)) (T, error) {
	return patch(object, change, func(changed T, p client.Patch) error { return c.Patch(ctx, changed, p) })
}

// PatchAndAwait is Patch, and then AwaitCached.
func PatchAndAwait[T Object[T]](ctx context.Context, c client.Client, object T, change func(T)) error {
	written, err := Patch(ctx, c, object, change)
	if err != nil {
		return err
	}
	return AwaitCached(ctx, c, written)
}

// Annotate stores a value on a copy of the object, whatever else has changed, and returns that copy. A zero value is removed.
func Annotate[T Object[T], V any](ctx context.Context, c client.Client, object T, key annotation.Key[V], value V) (T, error) {
	changed := object.DeepCopy()
	key.Set(changed, value)
	return changed, PatchAnnotations(ctx, c, changed, string(key))
}

// RemoveAnnotations is Annotate for keys that are to go.
func RemoveAnnotations[T Object[T]](ctx context.Context, c client.Client, object T, keys ...string) (T, error) {
	changed := object.DeepCopy()
	changed.SetAnnotations(nil)
	return changed, PatchAnnotations(ctx, c, changed, keys...)
}

// AnnotateAndAwait is Annotate, and then AwaitCached.
func AnnotateAndAwait[T Object[T], V any](ctx context.Context, c client.Client, object T, key annotation.Key[V], value V) error {
	written, err := Annotate(ctx, c, object, key, value)
	if err != nil {
		return err
	}
	return AwaitCached(ctx, c, written)
}

// PatchStatus is Patch for the status.
func PatchStatus[T Object[T]](ctx context.Context, c client.Client, object T, change func(T)) (T, error) {
	return patch(object, change, func(changed T, p client.Patch) error { return c.Status().Patch(ctx, changed, p) })
}

func patch[T Object[T]](object T, change func(T), send func(T, client.Patch) error) (T, error) {
	changed := object.DeepCopy()
	change(changed)
	if equality.Semantic.DeepEqual(object, changed) {
		return changed, nil
	}
	return changed, send(changed, client.MergeFromWithOptions(object, client.MergeFromWithOptimisticLock{}))
}

// PatchAnnotations writes those annotations as the object has them, or lacks them, whatever else has changed.
func PatchAnnotations(ctx context.Context, c client.Client, object client.Object, keys ...string) error {
	values := map[string]*string{}
	for _, key := range keys {
		values[key] = nil
		if value, ok := object.GetAnnotations()[key]; ok {
			values[key] = &value
		}
	}
	encoded := lo.Must(json.Marshal(values))
	return c.Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":%s}}`, encoded)))
}

// Await waits, for a few seconds at most, until a cache shows a write, so that the next decision is not made on the
// state before it.
func Await(ctx context.Context, shown func() bool) error {
	err := wait.PollUntilContextTimeout(ctx, cachePoll, cachePatience, true, func(context.Context) (bool, error) { return shown(), nil })
	if err != nil {
		return fmt.Errorf("waiting for the cache to show a write, %w", err)
	}
	return nil
}

// AwaitCached waits until the cache holds that version of the object or a later one.
func AwaitCached[T Object[T]](ctx context.Context, cache client.Reader, written T) error {
	return Await(ctx, func() bool {
		cached := written.DeepCopy()
		return cache.Get(ctx, client.ObjectKeyFromObject(written), cached) == nil && AtLeast(cached, written)
	})
}

// AtLeast reports whether a is the same version of an object as b, or a later one.
func AtLeast(a, b client.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return err == nil && order >= 0
}

// Each works on the items in parallel, and returns an error for each. One that fails or panics does not stop the others.
func Each[T any](items []T, work func(T) error) []error {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(Parallelism)
	for i, item := range items {
		group.Go(func() error {
			errs[i] = Guard(func() error { return work(item) })
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return errs
}

// EachListed reads all objects of the list's kind from the API server, a page at a time.
func EachListed[T runtime.Object](ctx context.Context, live client.Reader, kind client.ObjectList, visit func(T), opts ...client.ListOption) error {
	pages := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		list := kind.DeepCopyObject().(client.ObjectList)
		return list, live.List(ctx, list, append(opts, client.Limit(page.Limit), client.Continue(page.Continue))...)
	})
	return pages.EachListItem(ctx, metav1.ListOptions{Limit: 1000}, func(item runtime.Object) error {
		visit(item.(T))
		return nil
	})
}

// Guard turns a panic into an error, so that a fault in repair cannot take provisioning down with it.
func Guard(work func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return work()
}

// Raced reports whether a write failed only because its object had changed or gone.
func Raced(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}

// IgnoreRace drops the error of a write that lost to another, which a later look makes up for.
func IgnoreRace(err error) error {
	if Raced(err) {
		return nil
	}
	return err
}

// RetryRaces looks again shortly, and logs nothing, if a reconcile lost a race.
func RetryRaces(result reconcile.Result, err error) (reconcile.Result, error) {
	switch {
	case Raced(err):
		return reconcile.Result{RequeueAfter: conflictDelay}, nil
	case err != nil:
		return reconcile.Result{}, err
	}
	return result, nil
}

// At requeues for that instant, or not at all if it is zero.
func At(t, now time.Time) reconcile.Result {
	if t.IsZero() {
		return reconcile.Result{}
	}
	return reconcile.Result{RequeueAfter: max(t.Sub(now), time.Millisecond)}
}
