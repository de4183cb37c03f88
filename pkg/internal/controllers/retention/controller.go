// Package retention removes the records that are too old or too many.
package retention

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/store"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/options"
)

const (
	shortestGap, longestGap = 10 * time.Second, 10 * time.Minute
	pageSize                = 1000
)

// Controller lists only the records' metadata, and keeps none of it.
type Controller struct {
	clock  clock.Clock
	kind   string
	client client.Client
	live   client.Reader
	wake   kube.Signal

	sweptAt time.Time
	// unavailable is set once it has been logged that records cannot be listed.
	unavailable bool
}

// NewController returns the controller for one kind of record.
func NewController(clk clock.Clock, kind string, c client.Client, live client.Reader) *Controller {
	return &Controller{clock: clk, kind: kind, client: c, live: live}
}

// Register implements operatorpkg's Controller.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	name := "repair.retention" + lo.Ternary(c.kind == "NodeTermination", "", "."+strings.ToLower(c.kind))
	return controllerruntime.NewControllerManagedBy(m).Named(name).
		WatchesRawSource(singleton.Source()).WatchesRawSource(&c.wake).Complete(singleton.AsReconciler(c))
}

// Wake asks for a sweep soon.
func (c *Controller) Wake() { c.wake.Raise("") }

// Reconcile implements singleton.Reconciler.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	if wait := shortestGap - c.clock.Since(c.sweptAt); wait > 0 {
		return reconciler.Result{RequeueAfter: wait}, nil
	}
	c.sweptAt = c.clock.Now()
	records, err := c.list(ctx)
	if store.Unavailable(err) {
		if !c.unavailable {
			log.FromContext(ctx).Error(err, c.kind+"s cannot be kept until the karpenter-repair CRDs and RBAC are installed")
		}
		c.unavailable = true
		return reconciler.Result{RequeueAfter: longestGap}, nil
	} else if err != nil {
		return reconciler.Result{}, err
	}
	c.unavailable = false
	o := options.FromContext(ctx)
	expired, next := sweep(records, o.RecordRetention, o.RecordLimit, c.sweptAt)
	return reconciler.Result{RequeueAfter: lo.Clamp(next, shortestGap, longestGap)}, errors.Join(kube.Each(expired, func(r metav1.ObjectMeta) error {
		record := &metav1.PartialObjectMetadata{ObjectMeta: r}
		record.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(c.kind))
		return client.IgnoreNotFound(c.client.Delete(ctx, record))
	})...)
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

func (c *Controller) list(ctx context.Context) ([]metav1.ObjectMeta, error) {
	var all []metav1.ObjectMeta
	for token := ""; ; {
		page := &metav1.PartialObjectMetadataList{}
		page.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(c.kind + "List"))
		if err := c.live.List(ctx, page, client.Limit(pageSize), client.Continue(token)); err != nil {
			return nil, err
		}
		for _, item := range page.Items {
			all = append(all, metav1.ObjectMeta{Name: item.Name, CreationTimestamp: item.CreationTimestamp})
		}
		if token = page.Continue; token == "" {
			return all, nil
		}
	}
}
