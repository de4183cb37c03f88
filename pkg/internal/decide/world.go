// Package decide says what happens next to every machine, as a pure function of the cluster's objects and the time.
// The controllers carry the plan out; the command line only prints it.
package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// World is a snapshot of the cluster. Deciding changes none of it.
type World struct {
	Pools    map[string]*nodepool.Pool
	Machines []machine.Machine
	// Departed are the last versions of the machines that have gone since a plan was last stored. One can come and go
	// between two plans, and its failure must count all the same.
	Departed []machine.Machine
	// OtherNodes have no NodeClaim. They count toward the storms of their zone and of the cluster.
	OtherNodes []*corev1.Node
	// AwakeSince is when the controller began to lead, if that is known.
	AwakeSince time.Time
	// Unscheduled are the pods that have no node. They are needed only while a faulty machine has a local volume.
	Unscheduled []machine.Pod
	// PDBs are those that may cover a pod of a faulty machine, or that repair has taken pods from.
	PDBs []machine.PDB
	// Pods holds, by the Node's name, all those at both ends of each repair that has unplaced ones.
	Pods map[string][]*corev1.Pod
	// Shifted is true for the zones in which the cloud terminates nothing for now.
	Shifted map[string]bool
}

// NeedsLoad reports whether the plan may depend on what the machine carries. Few do, and looking it up is not free.
func NeedsLoad(m machine.Machine, pool *nodepool.Pool, now time.Time) bool {
	switch phase := m.Phase(); {
	case m.Node == nil && m.Claim.Status.NodeName == "":
		return false
	case m.Deleting():
		return pool.OptedIn() && phase != machine.Released
	case phase != machine.InService:
		return true
	}
	replacement := machine.Replaces.Get(m.Claim) != nil
	if replacement && !pool.Enabled() {
		return true // it may be another pool's guest
	}
	return pool.OptedIn() && unsettled(m, pool, replacement, now)
}

// unsettled reports whether a machine is unwell, or may be soaking or on trial.
func unsettled(m machine.Machine, pool *nodepool.Pool, replacement bool, now time.Time) bool {
	v := diagnosis.Diagnose(pool.Config, m.Claim, m.Node, now)
	soaking := pool.State.Rollout != nil && now.Sub(v.WellSince) < 2*pool.Config.Soak
	onTrial := replacement && !v.Proven(now)
	return soaking || onTrial || !v.Healthy()
}
