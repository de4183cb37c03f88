// Package plan decides what happens next to every machine, as a pure function of the cluster's objects and the time.
// The controller carries the plan out; the command line only prints it.
package plan

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/config"
)

// World is a snapshot of the cluster. Deciding changes none of it.
type World struct {
	Pools    map[string]*Pool
	Machines []Machine
	// OtherNodes have no NodeClaim. They count toward the storms of their zone and of the cluster.
	OtherNodes []*corev1.Node
	// AwakeSince is when the controller began to lead, if that is known.
	AwakeSince time.Time
	// Shifted is true for the zones in which the cloud terminates nothing for now.
	Shifted map[string]bool
	// Load says what a Node carries. It is asked only about the few nodes whose fate depends on it.
	Load func(nodeName string) Load
}

// Load is what would be lost with a node.
type Load struct {
	Workload, Volumes bool
}

// Pool is a NodePool with its repair block.
type Pool struct {
	*v1.NodePool
	// Config is nil for a pool that is left to stock Karpenter.
	Config *config.Config
	// Implied is set if the pool has no block, and Config holds the defaults because all pools are to be repaired.
	Implied bool
	// Invalid is set if the block cannot be used. Config then holds the defaults, Disabled.
	Invalid error
	// Fingerprint changes with the template and the NodeClass. It is empty if the NodeClass cannot be read.
	Fingerprint string
}

// Ours reports whether the pool has a repair block. It may be asked of nil.
func (p *Pool) Ours() bool {
	return p != nil && p.Config != nil
}

// Enabled reports whether repair may act on the pool. It may be asked of nil.
func (p *Pool) Enabled() bool {
	return p.Ours() && p.Config.Mode == v1alpha1.ModeEnabled
}

// Static reports whether the pool keeps a set number of nodes.
func (p *Pool) Static() bool {
	return p.Spec.Replicas != nil
}

// Machine is a NodeClaim with its Node, which is nil until it joins.
type Machine struct {
	Claim *v1.NodeClaim
	Node  *corev1.Node
	// Marked is set while a disruption command holds the machine.
	Marked bool
	// Setback is the last attempt to start its repair, if that failed.
	Setback *Setback
}

// Setback is why a repair could not start, or could not go on. It only paces attempts, so a restart may forget it.
type Setback struct {
	Why     string
	RetryAt time.Time
	// Due is unset if the attempt was to prewarm.
	Due bool
}

// PoolName returns the name of the machine's NodePool.
func (m Machine) PoolName() string {
	return m.Claim.Labels[v1.NodePoolLabelKey]
}

// Zone returns the machine's zone, which is empty until it has launched.
func (m Machine) Zone() string {
	return m.Claim.Labels[corev1.LabelTopologyZone]
}

// Deleting reports whether the NodeClaim or its Node has been deleted.
func (m Machine) Deleting() bool {
	return !m.Claim.DeletionTimestamp.IsZero() || m.Node != nil && !m.Node.DeletionTimestamp.IsZero()
}
