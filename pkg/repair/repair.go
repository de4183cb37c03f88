// Package repair builds Karpenter's core controllers with node repair added. A provider calls New where it would have
// called upstream's NewControllers; cmd/controller-kwok is the shortest example.
package repair

import (
	"context"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/option"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/operator"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/health"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/latejoin"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/preserve"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/repair"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/schema"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/termination"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/options"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/pools"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

// Our flags must be known before upstream's NewOperator parses the command line.
func init() {
	coreoptions.Injectables = append(coreoptions.Injectables, &options.Options{})
}

// Provider is what a cloud brings.
type Provider struct {
	// Cloud is the provider without upstream's overlay decorator, which New adds.
	Cloud cloudprovider.CloudProvider
	// Fencer ends the instances of dead nodes. If it is nil, Cloud's Delete does.
	Fencer fencing.Fencer
}

// Karpenter is ready to be registered with the operator.
type Karpenter struct {
	Controllers []controller.Controller
	// Client and Cloud are for the provider's own controllers.
	Client client.Client
	Cloud  cloudprovider.CloudProvider
}

// New builds the controllers. It fails if upstream is not put together as this version expects.
func New(ctx context.Context, op *operator.Operator, provider Provider, opts ...option.Function[controllers.ControllerOptions]) (*Karpenter, error) {
	registry := pools.NewRegistry(op.GetCache(), op.GetAPIReader(), provider.Cloud, pools.Defaults{
		AllNodePools: options.FromContext(ctx).AllNodePools, Policies: provider.Cloud.RepairPolicies(),
	})
	k, err := upstream.Assemble(ctx, op, provider.Cloud, registry, opts...)
	if err != nil {
		return nil, err
	}
	if provider.Fencer == nil {
		provider.Fencer = fencing.ByDelete(k.Cloud)
	}
	notifier := notify.New(op.GetEventRecorderFor(notify.Source)) //nolint:staticcheck // stock's RBAC covers only the core events API
	crd := schema.NewController(op.KubernetesInterface.Discovery().RESTClient(), registry.Reload)
	planner := repair.NewController(k, notifier, crd)
	return &Karpenter{Client: k.Client, Cloud: k.Cloud, Controllers: append(k.Controllers,
		registry, crd, planner,
		health.NewController(k, notifier, planner.Changed),
		termination.NewController(k, notifier, provider.Fencer),
		preserve.NewController(k),
		latejoin.NewController(k),
	)}, nil
}
