package upstream

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool/registry"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream/launches"
)

// nameHint is an annotation of a NodeClaim template that becomes the NodeClaim's name, and is never stored.
const nameHint = v1alpha1.Group + "/name"

// decoratedClient tells upstream's controllers apart by the name that each puts in its context.
type decoratedClient struct {
	client.Client
	stock *stock
}

func (c *decoratedClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	err := c.Client.Get(ctx, key, object, opts...)
	if volume, ok := object.(*corev1.PersistentVolume); ok {
		unpinIfLost(ctx, volume)
	}
	claim, ok := object.(*v1.NodeClaim)
	if err != nil || !ok {
		return err
	}
	switch injection.GetControllerName(ctx) {
	case nameClaimState:
		hideIfParked(claim)
	case nameQueue:
		if claim.DeletionTimestamp.IsZero() && machine.PreservationOf.Get(claim) != nil && commandOf(c.stock.Queue, claim) == nil {
			return disruption.NewUnrecoverableError(fmt.Errorf("the replacement %s failed, and is preserved", claim.Name))
		}
	}
	return nil
}

func (c *decoratedClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	pass := passOf(ctx)
	if err := pass.checkpoint(); err != nil {
		return err
	}
	err := c.Client.List(ctx, list, opts...)
	if claims, ok := list.(*v1.NodeClaimList); ok && injection.GetControllerName(ctx) == nameCollector {
		c.forgetFound(ctx, claims)
	}
	if pods, ok := list.(*corev1.PodList); ok {
		c.hideOverdue(ctx, pods)
		if injection.GetControllerName(ctx) == nameProvisioner {
			c.unprotectIfEnding(ctx, pods.Items, opts)
			for i := range pods.Items {
				c.stock.Launches.Withhold(&pods.Items[i])
			}
		}
	}
	if nodePools, ok := list.(*v1.NodePoolList); ok {
		avoided, _ := ctx.Value(avoidKey{}).([]string)
		nodePools.Items = slices.DeleteFunc(nodePools.Items, func(pool v1.NodePool) bool { return slices.Contains(avoided, pool.Name) })
		for i := range nodePools.Items {
			chargeUnseen(ctx, &nodePools.Items[i])
			if pass != nil {
				c.paceDrift(ctx, &nodePools.Items[i])
			}
		}
		addBarrenPool(ctx, nodePools)
	}
	return err
}

func (c *decoratedClient) Create(ctx context.Context, object client.Object, opts ...client.CreateOption) error {
	claim, ok := object.(*v1.NodeClaim)
	if !ok {
		return c.Client.Create(ctx, object, opts...)
	}
	if name := claim.Annotations[nameHint]; name != "" {
		claim.Name, claim.Annotations = name, maps.Clone(claim.Annotations)
		delete(claim.Annotations, nameHint)
	}
	c.stock.Launches.Avoid(ctx, claim, c.stock.Cloud)
	return c.stock.Launches.Admit(ctx, claim, func() error { return c.Client.Create(ctx, claim, opts...) })
}

func (c *decoratedClient) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
	if node, ok := object.(*corev1.Node); ok && machine.HasTaint(node, v1.DisruptedTaintKey) {
		if err := passOf(ctx).commit(); err != nil {
			return err
		}
	}
	if claim, ok := object.(*v1.NodeClaim); ok && c.ownsReboot(ctx, claim) {
		return c.patchRebooting(ctx, claim, patch, opts...)
	}
	return c.Client.Patch(ctx, object, patch, opts...)
}

func (c *decoratedClient) Delete(ctx context.Context, object client.Object, opts ...client.DeleteOption) error {
	if claim, ok := object.(*v1.NodeClaim); ok {
		if c.ownsReboot(ctx, claim) {
			return c.failReboot(ctx, claim)
		}
		if err := c.guardDelete(ctx, claim); err != nil {
			return err
		}
	}
	if pod, ok := object.(*corev1.Pod); ok && injection.GetControllerName(ctx) == nameEviction {
		c.markDisrupted(ctx, pod)
	}
	return c.Client.Delete(ctx, object, opts...)
}

// decoratedCloud shows what is under backoff as sold out, to scheduling alone: drift must not take it as withdrawn.
type decoratedCloud struct {
	cloudprovider.CloudProvider
	launches *launches.Limiter
	pools    *registry.Registry
}

func (c *decoratedCloud) GetInstanceTypes(ctx context.Context, pool *v1.NodePool) ([]*cloudprovider.InstanceType, error) {
	if pool != nil && pool.Name == barren {
		return barrenTypes(), nil
	}
	types, err := c.CloudProvider.GetInstanceTypes(ctx, pool)
	if name := injection.GetControllerName(ctx); err == nil && pool != nil && (name == nameProvisioner || name == nameDisruption) {
		return c.forStocksMethods(ctx, pool.Name, c.launches.Mask(ctx, pool, types)), nil
	}
	return types, err
}

func (c *decoratedClient) guardDelete(ctx context.Context, claim *v1.NodeClaim) error {
	switch injection.GetControllerName(ctx) {
	case nameQueue:
		return c.stock.guardQueueDelete(ctx, claim)
	case nameDeprovisioning:
		return c.guardScaleDown(ctx, claim)
	case nameCollector:
		return c.guardCollection(ctx, claim)
	}
	return nil
}

// guardScaleDown keeps a static pool from taking a repair's replacement for a surplus, which it would while the node
// under repair is not marked: just as the repair starts, after a restart, and while it is held between attempts.
func (c *decoratedClient) guardScaleDown(ctx context.Context, claim *v1.NodeClaim) error {
	pool := c.stock.Pools.Of(ctx, claim)
	if pool.LeftToStock() || !pool.Static() {
		return nil
	}
	members, err := lookup.Members(ctx, c.Client, pool.Name)
	if err != nil {
		return err
	}
	kept, err := c.stock.standIns(ctx, pool, members)
	if err != nil {
		return err
	}
	staying := lo.CountBy(members, func(m v1.NodeClaim) bool { return machine.Staying(&m) }) - len(kept)
	if int64(staying) <= *pool.Spec.Replicas {
		return fmt.Errorf("nodepool %s has no surplus once its repairs have ended", pool.Name)
	}
	return nil
}

// guardCollection checks that an instance is really gone. Stock deletes the NodeClaim of any unready node that one
// listing leaves out, which would get round the veto, the budget and a storm's proof.
func (c *decoratedClient) guardCollection(ctx context.Context, claim *v1.NodeClaim) error {
	k := c.stock
	if k.Pools.Of(ctx, claim).LeftToStock() {
		return nil
	}
	switch state, err := k.Fencer.State(ctx, claim); {
	case err != nil:
	case state == fencing.Alive:
		// To a fence, one that is shutting down is alive. Nothing can keep it, so it may be collected.
		if instance, err := k.Cloud.Get(ctx, claim.Status.ProviderID); err == nil && !instance.DeletionTimestamp.IsZero() {
			return nil
		}
	case state == fencing.Terminated || c.believeMissing(ctx, claim):
		return nil
	}
	return skip(client.ObjectKeyFromObject(claim)) // until the collector's next round
}
