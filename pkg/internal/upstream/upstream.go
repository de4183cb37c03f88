// Package upstream alone knows how stock Karpenter is put together. It builds the stock controllers, takes out the two
// that we stand in for, and adjusts what some others see. Each adjustment touches only pools with a repair block.
package upstream

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/option"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/overlay"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/launches"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/pools"
)

// The names that upstream's controllers give themselves in the context.
const (
	nameDisruption     = "disruption"
	nameQueue          = "disruption.queue"
	nameEviction       = "eviction-queue"
	nameProvisioner    = "provisioner"
	nameClaimState     = "state.nodeclaim"
	nameCollector      = "nodeclaim.garbagecollection"
	nameDeprovisioning = "static.deprovisioning"
)

// Karpenter is stock Karpenter, opened up.
type Karpenter struct {
	Clock    clock.Clock
	Recorder events.Recorder
	// Client and Cloud are the ones that every controller must use.
	Client client.Client
	Cloud  cloudprovider.CloudProvider
	// Fencer is one that works with any provider, until a better one is set.
	Fencer fencing.Fencer
	// Live reads past the cache.
	Live  client.Reader
	Pools *pools.Registry
	Gates *launches.Gates

	Cluster     *state.Cluster
	Provisioner *provisioning.Provisioner
	Queue       *disruption.Queue
	Terminator  *terminator.Terminator
	// Controllers are the stock ones, but for disruption and Termination, which ours call.
	Controllers []controller.Controller
	Termination *termination.Controller

	disruption *disruption.Controller
	// stockRepair runs stock's repair method for the pools that have no block. It is nil while that is off.
	stockRepair *disruption.Controller
	staticPools kube.Signal
	running     atomic.Pointer[stockPass]
}

// Assemble builds stock Karpenter around a provider, with every write going through api.
func Assemble(ctx context.Context, op *operator.Operator, api client.Client, cloud cloudprovider.CloudProvider, registry *pools.Registry,
	opts ...option.Function[controllers.ControllerOptions]) (*Karpenter, error) {
	k := &Karpenter{Clock: op.Clock, Recorder: op.EventRecorder, Live: op.GetAPIReader(), Pools: registry, Fencer: fencing.ByDelete(cloud)}
	k.Gates = launches.NewGates(op.Clock, op.GetClient(), registry)
	k.Client = &decoratedClient{Client: api, karpenter: k}
	k.Cloud = &decoratedCloud{CloudProvider: overlay.Decorate(cloud, op.GetClient(), op.InstanceTypeStore), gates: k.Gates}
	matcher, err := health.NewRepairPolicyMatcher(ctx, k.Cloud)
	if err != nil {
		return nil, err
	}
	k.Cluster = state.NewCluster(k.Clock, k.Client, k.Cloud, state.WithRepairPolicyMatcher(matcher))

	stockOptions := *options.FromContext(ctx)
	if matcher != nil {
		stockOptions.FeatureGates.NodeRepair = false // its method is added below, behind a filter
	}
	stock := controllers.NewControllers(options.ToContext(ctx, &stockOptions), op.Manager, passClock{k.Clock, &k.running}, k.Client, k.Recorder,
		k.Cloud, cloud, k.Cluster, op.InstanceTypeStore, op.PredictionStore, opts...)
	if err := k.open(stock, options.FromContext(ctx)); err != nil {
		return nil, fmt.Errorf("this version of Karpenter is not put together as expected, %w", err)
	}
	if matcher != nil {
		method := disruption.NewRepair(disruption.MakeConsolidation(k.Clock, k.Cluster, k.Client, k.Provisioner, k.Cloud, k.Recorder, k.Queue))
		k.stockRepair = disruption.NewController(ctx, k.Clock, k.Client, k.Provisioner, k.Cloud, k.Recorder, k.Cluster, k.Queue, nil,
			disruption.WithMethods(stockRepair{Repair: method, pools: registry}))
	}
	return k, nil
}

// ReviewLaunches has provisioning look again at a pool whose backoff has changed.
func (k *Karpenter) ReviewLaunches(pool string) {
	k.Provisioner.TriggerReconcile()
	k.staticPools.Raise(pool)
}

// stockRepair keeps stock's repair method away from the pools that are ours.
type stockRepair struct {
	*disruption.Repair
	pools *pools.Registry
}

func (r stockRepair) ShouldDisrupt(ctx context.Context, c *disruption.Candidate) bool {
	return !r.pools.All(ctx)[c.NodePool.Name].Ours() && r.Repair.ShouldDisrupt(ctx, c)
}
