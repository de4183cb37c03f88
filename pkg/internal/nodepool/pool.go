// Package nodepool is what we know of one NodePool, and what we store on it. Upstream's Go type has no field for the
// repair block, so this package reads and checks that itself.
package nodepool

import (
	"encoding/json"
	"slices"

	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// Pool is a NodePool with its repair block.
type Pool struct {
	*v1.NodePool
	// Block is the repair block as it was written, or nil.
	Block *json.RawMessage
	// Defaults is what was added to it.
	Defaults Defaults
	// Config is nil for a pool that has no block.
	Config *Config
	// Implied is set if the pool has no block, and Config holds the defaults because all pools are to be repaired.
	Implied bool
	// Invalid is set if the block cannot be used. Config then holds the defaults, Disabled.
	Invalid error
	// Pause is set while one covers the pool. The pool stays Enabled: it keeps its backoff, and stock keeps off it.
	Pause *Pause
	// Fingerprint changes with the template and the NodeClass. It is empty if the NodeClass cannot be read.
	Fingerprint string
	// Target is what it launches now. It is nil where the Fingerprint is empty.
	Target *Target
	// State is what the pool has stored. WithState sets it.
	State State
	// Deleted is set once the NodePool is gone. Its machines keep its policy, and nothing can be launched in it.
	Deleted bool
}

// OptedIn reports whether the pool has a repair block. It may be asked of nil.
func (p *Pool) OptedIn() bool {
	return p != nil && p.Config != nil
}

// Enabled reports whether repair may act on the pool. It may be asked of nil.
func (p *Pool) Enabled() bool {
	return p.OptedIn() && p.Config.Mode == v1alpha1.ModeEnabled
}

// Guarded reports whether the pool is Enabled, or may be meant to be. A typo in the block, or its loss, stops repair, but
// is nobody's choice to lift a halt or to give up a veto or a disk. It may be asked of nil.
func (p *Pool) Guarded() bool {
	invalid := p.OptedIn() && p.Invalid != nil
	return invalid || p.Enabled()
}

// LeftToStock reports whether stock's repair may act on the pool: it has no block or is in DryRun, and no pause covers it.
// It may be asked of nil.
func (p *Pool) LeftToStock() bool {
	if p == nil {
		return true
	}
	if p.Pause != nil {
		return false
	}
	return !p.OptedIn() || p.Config.Mode == v1alpha1.ModeDryRun
}

// Paused reports whether a pause keeps repair from acting on the pool. It may be asked of nil.
func (p *Pool) Paused() bool {
	return p.Enabled() && p.Pause != nil
}

// Static reports whether the pool keeps a set number of nodes.
func (p *Pool) Static() bool {
	return p.Spec.Replicas != nil
}

// BindsRepair reports whether an entry of a pool's disruption budgets covers repair.
func BindsRepair(b v1.Budget) bool {
	return b.Reasons == nil || slices.Contains(b.Reasons, v1.DisruptionReasonUnhealthy)
}
