package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/awslabs/operatorpkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/node/legacyrepair"
	"sigs.k8s.io/karpenter/pkg/controllers/node/termination/terminator"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/reboot"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	staticprovisioning "sigs.k8s.io/karpenter/pkg/controllers/static/provisioning"

	"sigs.k8s.io/karpenter/pkg/controllers/node/termination"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// open finds the pieces that we need in upstream's list. Each must be there exactly once.
func (k *stock) open(all []controller.Controller, opts *options.Options) error {
	list := &parts{controllers: slices.Clone(all)}
	k.Provisioner = find[*provisioning.Provisioner](list)
	k.Terminator = terminator.NewTerminator(k.Clock, k.Client, find[*terminator.Queue](list), k.Recorder)
	k.reboots = find[*reboot.Controller](list)
	k.disruption = take[*disruption.Controller](list)
	k.Termination = take[*termination.Controller](list)
	k.Queue = take[*disruption.Queue](list)
	list.add(adjusted{Controller: k.Queue, view: k.queueView})
	list.add(adjusted{Controller: take[*lifecycle.Controller](list), view: k.lifecycleView})
	if opts.FeatureGates.StaticCapacity {
		list.add(adjusted{Controller: take[*staticprovisioning.Controller](list), view: k.staticView, wake: &k.staticPools})
	}
	if opts.FeatureGates.NodeRepair && opts.LegacyNodeRepair && len(k.Cloud.RepairPolicies()) > 0 {
		list.add(adjusted{Controller: take[*legacyrepair.Controller](list), view: k.legacyRepairView, wake: source.Func(k.nodesOfChangedPools)})
	}
	k.Controllers = list.controllers
	return errors.Join(list.problems...)
}

type parts struct {
	controllers []controller.Controller
	problems    []error
}

func (p *parts) add(c controller.Controller) { p.controllers = append(p.controllers, c) }

func find[T controller.Controller](p *parts) T {
	var found T
	n := 0
	for _, c := range p.controllers {
		if match, ok := c.(T); ok {
			found, n = match, n+1
		}
	}
	if n != 1 {
		p.problems = append(p.problems, fmt.Errorf("it has %d controllers of type %T, not one", n, found))
	}
	return found
}

func take[T controller.Controller](p *parts) T {
	found := find[T](p)
	p.controllers = slices.DeleteFunc(p.controllers, func(c controller.Controller) bool {
		_, ok := c.(T)
		return ok
	})
	return found
}

// view sees the object that a controller is about to reconcile, or the error from reading it. It may change the
// object, or return NotFound to have it skipped.
type view func(ctx context.Context, key client.ObjectKey, object client.Object, err error) error

// adjusted is a stock controller that reads the object of each reconcile through a view.
type adjusted struct {
	controller.Controller
	view view
	// wake is an extra source, if it is not nil.
	wake source.Source
}

func (a adjusted) Register(ctx context.Context, m manager.Manager) error {
	return a.Controller.Register(ctx, adjustedManager{Manager: m, adjusted: a})
}

type adjustedManager struct {
	manager.Manager
	adjusted adjusted
}

func (m adjustedManager) GetClient() client.Client {
	return viewClient{Client: m.Manager.GetClient(), view: m.adjusted.view}
}

func (m adjustedManager) Add(runnable manager.Runnable) error {
	if m.adjusted.wake != nil {
		c, ok := runnable.(runtimecontroller.Controller)
		if !ok {
			return fmt.Errorf("%T added a %T, which cannot be woken", m.adjusted.Controller, runnable)
		}
		if err := c.Watch(m.adjusted.wake); err != nil {
			return err
		}
	}
	return m.Manager.Add(runnable)
}

type viewClient struct {
	client.Client
	view view
}

func (c viewClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	return c.view(ctx, key, object, c.Client.Get(ctx, key, object, opts...))
}
