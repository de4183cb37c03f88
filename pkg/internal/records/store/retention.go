package store

import (
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/options"
)

// shortestGap and longestGap bound the time between two lists of the records.
const shortestGap, longestGap = 10 * time.Second, 10 * time.Minute

// retain removes the records that are too old or too many, if any can be. It logs the first of a run of failures.
func (w *Writer) retain(ctx context.Context) {
	now, o := w.Clock.Now(), options.FromContext(ctx)
	if !w.created.Swap(false) && now.Before(w.retainAt) {
		return
	}
	records, err := w.list(ctx)
	expired, next := sweep(records, o.RecordRetention, o.RecordLimit, now)
	err = errors.Join(append(kube.Each(expired, func(r metav1.ObjectMeta) error { return w.remove(ctx, r) }), err)...)
	if err != nil && !w.retainFailing {
		log.FromContext(ctx).Error(err, "failed removing old "+w.Kind+"s; "+hint)
	}
	w.retainFailing = err != nil
	if err == nil || unavailable(err) {
		w.retainAt = now.Add(min(next, longestGap))
	} else {
		w.retainAt = now
	}
}

func (w *Writer) remove(ctx context.Context, r metav1.ObjectMeta) error {
	record := &metav1.PartialObjectMetadata{ObjectMeta: r}
	record.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(w.Kind))
	return client.IgnoreNotFound(w.Client.Delete(ctx, record))
}

// sweep returns the records that must go, and how long it is until the next one must.
func sweep(records []metav1.ObjectMeta, retention time.Duration, limit int, now time.Time) ([]metav1.ObjectMeta, time.Duration) {
	slices.SortStableFunc(records, func(a, b metav1.ObjectMeta) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for i := max(len(records)-limit, 0); i < len(records); i++ {
		if left := retention - now.Sub(records[i].CreationTimestamp.Time); left > 0 {
			return records[:i], left
		}
	}
	return records, retention
}

// list reads only the records' metadata.
func (w *Writer) list(ctx context.Context) ([]metav1.ObjectMeta, error) {
	var all []metav1.ObjectMeta
	kind := &metav1.PartialObjectMetadataList{}
	kind.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(w.Kind + "List"))
	err := kube.EachListed(ctx, w.Live, kind, func(item *metav1.PartialObjectMetadata) {
		all = append(all, metav1.ObjectMeta{Name: item.Name, CreationTimestamp: item.CreationTimestamp})
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}
