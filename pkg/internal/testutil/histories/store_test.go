package histories_test

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// This file changes objects, and tells whoever watches them.

// touch notes a change that only a poll would find.
func (c *cluster) touch(m *host) {
	c.version++
	m.version, m.changedAt = m.version+1, c.now
}

func (c *cluster) putClaim(m *host, claim *v1.NodeClaim) {
	c.touch(m)
	m.Claim, claim.ResourceVersion = claim, strconv.Itoa(m.version)
	preservation := claim.Annotations[v1alpha1.PreservedKey]
	m.preserved, m.parked = preservation != "", preservation != "" && !strings.Contains(preservation, `"drainBy"`)
	m.repairing = claim.Annotations[v1alpha1.RepairAnnotationKey] != ""
	awaited := claim.Annotations[v1alpha1.WaitingAnnotationKey]
	m.stalled = strings.Contains(awaited, `"for":"Cloud"`) || strings.Contains(awaited, `"for":"Confirmation"`)
	m.terminating = machine.Is(claim, v1.ConditionTypeInstanceTerminating)
	rebooting := machine.Is(claim, v1.ConditionTypeRebooting)
	if rebooting && !m.rebooting {
		m.askedAt, m.issuedAt = c.now, time.Time{}
	}
	if m.leftAt.IsZero() && m.leaving() {
		m.leftAt = c.now
	}
	m.rebooting = rebooting
	c.claimChanged(m)
}

func (c *cluster) putNode(m *host, node *corev1.Node) {
	c.touch(m)
	if m.Node = node; node != nil {
		node.ResourceVersion = strconv.Itoa(m.version)
	}
	if m.staleNode == nil {
		c.nodeChanged(m)
	}
}

func (c *cluster) edit(m *host, change testutil.Option) {
	changed := machine.Machine{Claim: m.Claim.DeepCopy(), Node: m.Node.DeepCopy()}
	change(&changed)
	c.putClaim(m, changed.Claim)
	c.putNode(m, changed.Node)
}

func (c *cluster) editNode(m *host, change func(*corev1.Node)) {
	node := m.Node.DeepCopy()
	change(node)
	c.putNode(m, node)
}

func (c *cluster) setCondition(m *host, kind string, value metav1.ConditionStatus) {
	if machine.Condition(m.Claim.Status.Conditions, kind).Status != value {
		claim := m.Claim.DeepCopy()
		testutil.SetClaimCondition(claim, kind, value, c.now)
		c.putClaim(m, claim)
	}
}

func (c *cluster) deleteClaim(m *host) {
	if m.Claim.DeletionTimestamp.IsZero() {
		claim := m.Claim.DeepCopy()
		claim.DeletionTimestamp = new(metav1.NewTime(c.now))
		c.putClaim(m, claim)
	}
}

// removeClaim takes the whole machine out of the world.
func (c *cluster) removeClaim(m *host) {
	m.gone = true
	c.touch(m)
	c.claimChanged(m)
}

func copyOf(p *nodepool.Pool) *nodepool.Pool {
	out := *p
	out.NodePool = p.DeepCopy()
	return &out
}

func (c *cluster) putPool(p *pool, change func(*nodepool.Pool)) {
	version := lo.Must(strconv.Atoi(p.ResourceVersion))
	p.Pool = copyOf(p.Pool)
	change(p.Pool)
	p.ResourceVersion = strconv.Itoa(version + 1)
}

// editPool is for a change to more than the status, which the registry reports.
func (c *cluster) editPool(p *pool, change func(*nodepool.Pool)) {
	c.putPool(p, change)
	p.configure(func(cfg *nodepool.Config) { cfg.Storms = p.State.Storms() })
	if p.stale == nil {
		c.poolChanged(p)
	}
}

// configure sets what the registry adds to a block.
func (p *pool) configure(change func(*nodepool.Config)) {
	if p.OptedIn() {
		next, cfg := *p.Pool, *p.Config
		change(&cfg)
		p.Pool, next.Config = &next, &cfg
	}
}

// watch begins to watch the pool anew, as after a start or a change of its block.
func (c *cluster) watch(p *pool) {
	p.watchedSince = c.now
	p.configure(func(cfg *nodepool.Config) { cfg.WatchedSince = c.now })
	for _, m := range c.machines {
		m.untracked = m.untracked || m.pool == p
	}
}

func (m *host) cachedNode() *corev1.Node { return cmp.Or(m.staleNode, m.Node) }

// cached lags in the repair block alone, so that the controller's own writes do not end the lag.
func (p *pool) cached() *nodepool.Pool {
	if p.stale == nil {
		return p.Pool
	}
	out := *p.stale
	out.NodePool, out.State = p.NodePool, p.State
	return &out
}

func (c *cluster) lagging() bool {
	return slices.ContainsFunc(c.machines, func(m *host) bool { return m.staleNode != nil }) ||
		slices.ContainsFunc(c.pools, func(p *pool) bool { return p.stale != nil })
}

// catchUp ends the cache's lag.
func (c *cluster) catchUp() {
	for _, m := range c.machines {
		if m.staleNode != nil {
			m.staleNode = nil
			c.touch(m)
			c.nodeChanged(m)
		}
	}
	for _, p := range c.pools {
		c.refresh(p)
	}
}

func (c *cluster) refresh(p *pool) {
	if p.stale != nil {
		p.stale = nil
		c.poolChanged(p)
	}
}

// registry is controllers.Pools.
type registry struct{ *cluster }

func (r registry) All(context.Context) map[string]*nodepool.Pool {
	return lo.SliceToMap(r.pools, func(p *pool) (string, *nodepool.Pool) { return p.Name, p.cached() })
}

func (r registry) Planned(ctx context.Context) map[string]*nodepool.Pool { return r.All(ctx) }

func (r registry) Of(_ context.Context, member client.Object) *nodepool.Pool {
	return r.findPool(member.GetLabels()[v1.NodePoolLabelKey]).cached()
}

func (r registry) Refresh(_ context.Context, name string) error {
	r.refresh(r.findPool(name))
	return nil
}

func (r registry) Store(_ context.Context, from *nodepool.Pool, state nodepool.State) error {
	p := r.findPool(from.Name)
	switch {
	case !p.State.Equal(from.State):
		return conflict(p.Name)
	case p.State.Equal(state):
		return nil
	case !r.writePool():
		return errCrashed
	}
	r.editPool(p, func(p *nodepool.Pool) { p.State = asStored(state) })
	return nil
}

// asStored returns the state as it is read back from a RepairState.
func asStored(state nodepool.State) nodepool.State {
	return nodepool.RecordOf(&v1alpha1.RepairState{Spec: nodepool.Record{State: state}.Spec()}).State
}

func (registry) OnChange(func(context.Context, string)) {
	panic("only Register listens, and poolChanged stands in for it")
}
