// Package schema watches whether the cluster's NodePool CRD can hold a repair block. It reads the published OpenAPI
// document, which needs no permission.
package schema

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/config"
)

const pollPeriod = 15 * time.Second

// Controller logs each time that the field goes missing, and each time that it comes back.
type Controller struct {
	api     rest.Interface
	changed func(context.Context)

	mu sync.Mutex
	// url names the version of the document that was last read.
	url     string
	missing bool
}

// NewController returns a controller that calls changed when the field has gone or come.
func NewController(api rest.Interface, changed func(context.Context)) *Controller {
	return &Controller{api: api, changed: changed}
}

// Register implements operatorpkg's Controller.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named("repair.schema").WatchesRawSource(singleton.Source()).Complete(singleton.AsReconciler(c))
}

// Reconcile implements singleton.Reconciler.
func (c *Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	c.Missing(ctx)
	return reconciler.Result{RequeueAfter: pollPeriod}, nil
}

// Missing asks the API server. If that fails, the last answer stands.
func (c *Controller) Missing(ctx context.Context) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	was := c.missing
	if err := c.read(ctx); err != nil {
		log.FromContext(ctx).V(1).Info("could not read the nodepool schema", "error", err.Error())
	}
	if c.missing && !was {
		log.FromContext(ctx).Error(errors.New("the NodePool CRD has no "+config.Path),
			"repair cannot be configured, and any repair block has been dropped; install the karpenter-repair CRDs, then apply the NodePools again")
	} else if was && !c.missing {
		log.FromContext(ctx).Info("the NodePool CRD now has " + config.Path)
	}
	if c.missing != was {
		c.changed(ctx)
	}
	return c.missing
}

func (c *Controller) read(ctx context.Context) error {
	var index handler3.OpenAPIV3Discovery
	if err := get(ctx, c.api, "/openapi/v3", &index); err != nil {
		return err
	}
	url := index.Paths["apis/karpenter.sh/v1"].ServerRelativeURL
	if url == c.url || url == "" {
		return nil
	}
	var document spec3.OpenAPI
	if err := get(ctx, c.api, url, &document); err != nil {
		return err
	}
	if document.Components == nil || document.Components.Schemas["sh.karpenter.v1.NodePool"] == nil {
		return errors.New("no NodePool is published")
	}
	_, found := document.Components.Schemas["sh.karpenter.v1.NodePool"].Properties["spec"].Properties["disruption"].Properties["repair"]
	c.url, c.missing = url, !found
	return nil
}

func get[T any](ctx context.Context, api rest.Interface, url string, into *T) error {
	body, err := api.Get().RequestURI(url).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("getting %s, %w", url, err)
	}
	return json.Unmarshal(body, into)
}
