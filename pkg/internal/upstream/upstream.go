// Package upstream alone knows how stock Karpenter is put together. It builds the stock controllers, takes out the two
// that we stand in for, and adjusts what some others see. Each adjustment touches only pools with a repair block
// or a pause.
package upstream

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/option"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/overlay"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/reboot"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool/registry"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream/launches"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// The names that upstream's controllers give themselves in the context.
const (
	nameDisruption     = "disruption"
	nameQueue          = "disruption.queue"
	nameEviction       = "eviction-queue"
	nameProvisioner    = "provisioner"
	nameClaimState     = "state.nodeclaim"
	nameLifecycle      = "nodeclaim.lifecycle"
	nameCollector      = "nodeclaim.garbagecollection"
	nameReboot         = "nodeclaim.reboot"
	nameDeprovisioning = "static.deprovisioning"
)

// Parts is stock Karpenter, as the wiring sees it.
type Parts struct {
	// Controllers are the stock ones, but for disruption and node termination, which ours call.
	Controllers []controller.Controller
	// Client and Cloud are the ones that every controller must use.
	Client client.Client
	Cloud  cloudprovider.CloudProvider

	Queue       Queue
	Method      Method
	Launches    Launches
	Termination Termination
	// Pace must be shown each plan, or no pool that has a block drifts.
	Pace func(context.Context, decide.Plan)
	// Loop returns the disruption loop, with that as its first method.
	Loop func(first func(context.Context) error) controller.Controller
	Explainer
}

// stock implements all of Parts.
type stock struct {
	Clock    clock.Clock
	Recorder events.Recorder
	Client   client.Client
	Cloud    cloudprovider.CloudProvider
	Fencer   fencing.Fencer
	Pools    *registry.Registry
	Launches *launches.Limiter

	Cluster     *state.Cluster
	Provisioner *provisioning.Provisioner
	Queue       *disruption.Queue
	Terminator  *terminator.Terminator
	Controllers []controller.Controller
	Termination *termination.Controller

	disruption *disruption.Controller
	reboots    *reboot.Controller
	// stockRepair runs stock's repair method for the pools that are left to it. It is nil while that is off.
	stockRepair *disruption.Controller
	// waves runs stock's drift within the rooms of the latest plan, by NodePool.
	waves       *disruption.Controller
	rooms       atomic.Pointer[map[string]*decide.Room]
	soaking     atomic.Pointer[map[string]bool]
	staticPools kube.Signal
	running     atomic.Pointer[stockPass]
	loop        Loop
}

// Assemble builds stock Karpenter around a provider, with every write going through api.
func Assemble(ctx context.Context, op *operator.Operator, api client.Client, cloud cloudprovider.CloudProvider, fencer fencing.Fencer, pools *registry.Registry,
	opts ...option.Function[controllers.ControllerOptions]) (Parts, error) {
	k, err := build(ctx, op, api, cloud, fencer, pools, opts...)
	if err != nil {
		return Parts{}, err
	}
	return Parts{Controllers: k.Controllers, Client: k.Client, Cloud: k.Cloud, Queue: k, Method: k, Launches: k, Termination: k, Pace: k.Pace, Loop: k.newLoop,
		Explainer: Explainer{k.Client, fencer, k.Queue}}, nil
}

func build(ctx context.Context, op *operator.Operator, api client.Client, cloud cloudprovider.CloudProvider, fencer fencing.Fencer, pools *registry.Registry,
	opts ...option.Function[controllers.ControllerOptions]) (*stock, error) {
	k := &stock{Clock: op.Clock, Recorder: op.EventRecorder, Pools: pools, Fencer: fencer}
	k.Launches = launches.NewLimiter(op.Clock, op.GetClient(), pools)
	k.Client = &decoratedClient{Client: api, stock: k}
	k.Cloud = &decoratedCloud{CloudProvider: overlay.Decorate(cloud, op.GetClient(), op.InstanceTypeStore), launches: k.Launches, pools: pools}
	matcher, err := health.NewRepairPolicyMatcher(ctx, k.Cloud)
	if err != nil {
		return nil, err
	}
	k.Cluster = state.NewCluster(k.Clock, k.Client, k.Cloud, state.WithRepairPolicyMatcher(matcher))

	stockOptions := *options.FromContext(ctx)
	if matcher != nil {
		stockOptions.FeatureGates.NodeRepair = false // its method is added below, behind a filter
	}
	list := controllers.NewControllers(options.ToContext(ctx, &stockOptions), maskingManager{op.Manager}, passClock{k.Clock, &k.running}, k.Client, k.Recorder,
		k.Cloud, cloud, k.Cluster, op.InstanceTypeStore, op.PredictionStore, opts...)
	if err := k.open(list, options.FromContext(ctx)); err != nil {
		return nil, fmt.Errorf("this version of Karpenter is not put together as expected, %w", err)
	}
	k.waves = k.newWaves(ctx)
	if matcher != nil {
		method := disruption.NewRepair(disruption.MakeConsolidation(k.Clock, k.Cluster, k.Client, k.Provisioner, k.Cloud, k.Recorder, k.Queue))
		k.stockRepair = disruption.NewController(ctx, k.Clock, k.Client, k.Provisioner, k.Cloud, k.Recorder, k.Cluster, k.Queue, nil,
			disruption.WithMethods(stockRepair{Repair: method, pools: pools}))
	}
	return k, nil
}

func (k *stock) Publish(backoffs map[string]backoff.Backoff) {
	for _, pool := range k.Launches.Publish(backoffs) {
		k.Review(pool)
	}
}

func (k *stock) Review(pool string) {
	k.Provisioner.TriggerReconcile()
	k.staticPools.Raise(pool)
}

// stockRepair keeps stock's repair method to the pools that are left to it.
type stockRepair struct {
	*disruption.Repair
	pools *registry.Registry
}

func (r stockRepair) ShouldDisrupt(ctx context.Context, c *disruption.Candidate) bool {
	return r.pools.All(ctx)[c.NodePool.Name].LeftToStock() && r.Repair.ShouldDisrupt(ctx, c)
}

// Queue is Karpenter's cluster state and disruption queue.
type Queue interface {
	// Synced reports whether cluster state has been filled since the start.
	Synced() bool
	// Marked names the NodeClaims that any disruption has.
	Marked() sets.Set[string]
	// HasCommand reports whether a command has the NodeClaim, and UnderRepair whether that is a repair's.
	HasCommand(claim *v1.NodeClaim) bool
	UnderRepair(claim *v1.NodeClaim) bool
	// Mark has stock's methods count the machine as leaving. Unmark undoes that, and all that a repair's command did.
	Mark(claim *v1.NodeClaim)
	Unmark(ctx context.Context, m machine.Machine) error
	// Nominate keeps an empty machine from being consolidated for a while.
	Nominate(ctx context.Context, claim *v1.NodeClaim)
	// Refresh tells cluster state about a NodeClaim ahead of its own watch.
	Refresh(claim *v1.NodeClaim)
	// Wake has the disruption loop run its first method.
	Wake(urgency Urgency)
}

// Method is the Unhealthy disruption method.
type Method interface {
	// Commands turns steps into commands, and says by NodeClaim why the others got none.
	Commands(ctx context.Context, plan decide.Plan, steps []decide.Step) ([]Command, map[string]machine.Setback, error)
	// Resume queues a command that launches nothing.
	Resume(ctx context.Context, step decide.Step) error
}

// Command is a repair that is ready to start. Call either Start or Abandon.
type Command struct {
	Step decide.Step
	// Replacements names the NodeClaims that the repair must wait for. Another command may be the one that Launches them.
	Replacements []string
	Launches     bool
	// Unplaced names the pods that must be seen to fit the replacement.
	Unplaced []string
	// GoesFirst is set if the machine must go to make room for its replacement.
	GoesFirst bool
	Start     func(context.Context) error
	Abandon   func()
}

// Launches holds provisioning to each pool's backoff.
type Launches interface {
	Publish(backoffs map[string]backoff.Backoff)
	// Review has provisioning look at the pool again.
	Review(pool string)
}

// Termination is stock's node termination.
type Termination interface {
	// Finalize is one reconcile of a deleted Node.
	Finalize(ctx context.Context, node *corev1.Node, how Finalizing) (reconcile.Result, error)
	Taint(ctx context.Context, node *corev1.Node) error
	// Drain is one round of evictions, which forces nothing.
	Drain(ctx context.Context, node *corev1.Node) error
}
