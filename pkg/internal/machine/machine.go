// Package machine is what we know of one machine, and what we store on its objects. The stored formats are released:
// fields may be added, and never renamed or given another meaning.
package machine

import (
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Machine is a NodeClaim with its Node, which is nil until it joins.
type Machine struct {
	Claim *v1.NodeClaim
	Node  *corev1.Node
	// Marked is set while a disruption command has the machine.
	Marked bool
	// Setback is the last attempt at its repair, if that failed.
	Setback *Setback
	// Load is nil unless it was looked up.
	Load *Load
}

// Load is what would be lost with a node.
type Load struct {
	Workload, Volumes bool
	Pods              []Pod
	// Local are the claims whose volumes only this node can reach. No drain takes them off it, so Empty ignores them.
	Local []LocalClaim
}

// Empty reports whether nothing would be.
func (l Load) Empty() bool { return !l.Workload && !l.Volumes }

// Carries returns the machine's load. When that is in doubt, there is something to lose.
func (m Machine) Carries() Load {
	return lo.FromPtrOr(m.Load, Load{Workload: m.Node != nil, Volumes: m.Node != nil})
}

// PoolName returns the name of the machine's NodePool.
func (m Machine) PoolName() string { return m.Claim.Labels[v1.NodePoolLabelKey] }

// Zone returns the machine's zone, which is empty until it has launched.
func (m Machine) Zone() string { return m.Claim.Labels[corev1.LabelTopologyZone] }

// Deleting reports whether the NodeClaim or its Node has been deleted.
func (m Machine) Deleting() bool {
	return !m.Claim.DeletionTimestamp.IsZero() || m.Node != nil && !m.Node.DeletionTimestamp.IsZero()
}

// Claimless describes a Node whose NodeClaim was removed by force. The stand-in has no name, and is never written.
func Claimless(node *corev1.Node) Machine {
	return Machine{Node: node, Claim: &v1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Labels: node.Labels, DeletionTimestamp: node.DeletionTimestamp},
		Status:     v1.NodeClaimStatus{ProviderID: node.Spec.ProviderID, NodeName: node.Name},
	}}
}

// HasClaim is false for a machine that is Claimless.
func (m Machine) HasClaim() bool { return m.Claim.Name != "" }

// Deadline returns when the machine's drain must end, or the zero time.
func (m Machine) Deadline() time.Time {
	deadline, _ := time.Parse(time.RFC3339, m.Claim.Annotations[v1.NodeClaimTerminationTimestampAnnotationKey])
	return deadline
}
