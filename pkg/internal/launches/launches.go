// Package launches enforces each pool's launch backoff and failing zones, wherever the launch comes from.
package launches

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/pools"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

// Gates steers scheduling by the gates of the latest plan, and checks each launch against a fresh one.
type Gates struct {
	clock     clock.Clock
	cache     client.Reader
	pools     *pools.Registry
	published atomic.Pointer[map[string]backoff.Gate]
	// launching makes launches take turns while a pool has failures, so that only one is the probe.
	launching sync.Mutex
}

// NewGates returns gates that are all open.
func NewGates(clk clock.Clock, cache client.Reader, registry *pools.Registry) *Gates {
	return &Gates{clock: clk, cache: cache, pools: registry}
}

// Publish replaces the gates of all pools.
func (g *Gates) Publish(gates map[string]backoff.Gate) { g.published.Store(&gates) }

// Of returns the pool's gate as last published.
func (g *Gates) Of(pool string) backoff.Gate { return lo.FromPtr(g.published.Load())[pool] }

// Mask returns the instance types with the offerings that are held shown as unavailable, as if they were sold out.
func (g *Gates) Mask(pool string, types []*cloudprovider.InstanceType) []*cloudprovider.InstanceType {
	gate, now := g.Of(pool), g.clock.Now()
	if len(gate.Holds) == 0 {
		return types
	}
	return lo.Map(types, func(original *cloudprovider.InstanceType, _ int) *cloudprovider.InstanceType {
		held := func(o *cloudprovider.Offering) bool { return o.Available && !gate.Allows(o.Zone(), original.Name, now) }
		if !lo.SomeBy(original.Offerings, held) {
			return original
		}
		masked := original.DeepCopy()
		for _, offering := range masked.Offerings {
			offering.Available = offering.Available && !held(offering)
		}
		return masked
	})
}

// Admit calls create if the NodeClaim may launch, having first steered it away from what is held. Refusing here and not
// in the cloud matters: a NodeClaim that exists and cannot launch stalls the whole cluster.
func (g *Gates) Admit(ctx context.Context, claim *v1.NodeClaim, create func() error) error {
	pool := g.pools.Of(ctx, claim)
	if !pool.Enabled() || len(stored.StateOf.Value(pool).Launches.Failures) == 0 {
		return create()
	}
	g.launching.Lock()
	unlock := sync.OnceFunc(g.launching.Unlock)
	defer unlock()
	now := g.clock.Now()
	gate, err := g.fresh(ctx, pool, now)
	if err != nil {
		return err
	}
	if len(gate.Holds) == 0 {
		unlock()
		return create()
	}
	if gate.Closed(now) || !steer(claim, gate, now) {
		return fmt.Errorf("launches of nodepool %s are backing off: %s", pool.Name, gate.Describe(now))
	}
	if err := create(); err != nil {
		return err
	}
	_ = kube.AwaitCached(ctx, g.cache, claim) // it exists either way; at worst a second probe goes
	return nil
}

func (g *Gates) fresh(ctx context.Context, pool *plan.Pool, now time.Time) (backoff.Gate, error) {
	claims, err := snapshot.Members(ctx, g.cache, pool.Name)
	if err != nil {
		return backoff.Gate{}, err
	}
	machines := make([]plan.Machine, len(claims))
	for i := range claims {
		if machines[i], err = snapshot.MachineOf(ctx, g.cache, &claims[i]); err != nil {
			return backoff.Gate{}, err
		}
	}
	return plan.GateOf(g.pools.Fingerprinted(ctx, pool), machines, now), nil
}

// steer rules the held zones and types out, as the provider picks among them by itself. It reports whether any is left.
func steer(claim *v1.NodeClaim, gate backoff.Gate, now time.Time) bool {
	for _, hold := range gate.Holds {
		if !hold.Closed(now) {
			continue
		}
		key, value := corev1.LabelTopologyZone, hold.Zone
		if value == "" {
			key, value = corev1.LabelInstanceTypeStable, hold.InstanceType
		}
		requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
		requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpNotIn, value))
		if left := requirements.Get(key); left.Len() < lo.FromPtrOr(left.MinValues(), 1) {
			return false
		}
		claim.Spec.Requirements = requirements.NodeSelectorRequirements()
	}
	return true
}
