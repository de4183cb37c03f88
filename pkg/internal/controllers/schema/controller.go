// Package schema watches whether the cluster's NodePool CRD can hold a repair block. It reads the published OpenAPI
// document, which needs no permission.
package schema

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"k8s.io/client-go/openapi"
	"k8s.io/client-go/rest"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

const pollPeriod = 15 * time.Second

// Controller logs each time that the field goes missing, and each time that it comes back.
type Controller struct {
	api     openapi.ClientWithContext
	changed func(context.Context)
	// failure is set while the last read has failed.
	failure atomic.Pointer[error]

	mu   sync.Mutex
	last answer
}

// NewController returns a controller that calls changed when the field has gone or come, and when the schema can be
// read again.
func NewController(api rest.Interface, changed func(context.Context)) *Controller {
	return &Controller{api: openapi.NewClientWithContext(api), changed: changed}
}

// Register implements operatorpkg's Controller.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named("repair.schema").WatchesRawSource(singleton.Source()).Complete(singleton.AsReconciler(c))
}

// Reconcile implements singleton.Reconciler.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	if _, err := c.check(ctx, false); err != nil {
		log.FromContext(ctx).V(1).Info("could not read the nodepool schema", "error", err.Error())
	}
	return reconciler.Result{RequeueAfter: pollPeriod}, nil
}

// Missing reads the document afresh, whatever the index says. After a failure it leaves the retries to Reconcile, so
// that an endpoint that hangs does not hold up every plan.
func (c *Controller) Missing(ctx context.Context) (bool, error) {
	if err := c.failure.Load(); err != nil {
		return false, *err
	}
	return c.check(ctx, true)
}

func (c *Controller) check(ctx context.Context, afresh bool) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if afresh {
		c.last.hash = ""
	}
	bounded, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	now, err := read(bounded, c.api, c.last)
	if err != nil {
		c.failure.Store(&err)
		return false, err
	}
	was, recovered := c.last.missing, c.failure.Swap(nil) != nil
	c.last = now
	if now.missing && !was {
		log.FromContext(ctx).Error(errors.New("the NodePool CRD has no "+nodepool.Path),
			"repair cannot be configured, and any repair block has been dropped; install the karpenter-repair CRDs, then apply the NodePools again")
	} else if was && !now.missing {
		log.FromContext(ctx).Info("the NodePool CRD now has " + nodepool.Path)
	}
	if now.missing != was || recovered {
		c.changed(ctx)
	}
	return now.missing, nil
}
