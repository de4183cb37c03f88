// Package machine is what we know of one machine, and what we store on its objects. The stored formats are released:
// fields may be added, and never renamed or given another meaning.
package machine

import (
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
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
	// Objects are those same pods. They may be a cache's own.
	Objects []*corev1.Pod
	// Local are the claims whose volumes only this node can reach. No drain takes them off it, so Empty ignores them.
	Local []LocalClaim
}

// LoadOf sums up what is on a Node. attached is set if it has a VolumeAttachment.
func LoadOf(node *corev1.Node, pods []*corev1.Pod, attached bool, local []LocalClaim) Load {
	pods = lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return IsWorkload(pod) })
	return Load{
		Workload: len(pods) > 0,
		Volumes:  attached || len(node.Status.VolumesAttached) > 0 || len(node.Status.VolumesInUse) > 0,
		Pods:     lo.Map(pods, func(pod *corev1.Pod, _ int) Pod { return PodOf(pod) }),
		Objects:  pods,
		Local:    local,
	}
}

// Empty reports whether nothing would be.
func (l Load) Empty() bool { return !l.Workload && !l.Volumes }

// Bare reports whether it is Empty, and has no local volume either.
func (l Load) Bare() bool { return l.Empty() && len(l.Local) == 0 }

// Idle reports whether it has neither workload nor data of its own.
func (l Load) Idle() bool { return !l.Workload && len(l.Local) == 0 }

// Carries returns the machine's load. When that is in doubt, there is something to lose.
func (m Machine) Carries() Load {
	return lo.FromPtrOr(m.Load, Load{Workload: m.Node != nil, Volumes: m.Node != nil})
}

// PoolName returns the name of the machine's NodePool.
func (m Machine) PoolName() string { return m.Claim.Labels[v1.NodePoolLabelKey] }

// Zone returns the machine's zone, which is empty until it has launched.
func (m Machine) Zone() string { return m.Claim.Labels[corev1.LabelTopologyZone] }

// InstanceType is empty until the machine has launched.
func (m Machine) InstanceType() string { return m.Claim.Labels[corev1.LabelInstanceTypeStable] }

// Deleting reports whether the NodeClaim or its Node has been deleted.
func (m Machine) Deleting() bool { return !m.Claim.DeletionTimestamp.IsZero() || m.NodeDeleting() }

// NodeDeleting reports whether its Node has been deleted, and is still there.
func (m Machine) NodeDeleting() bool { return m.Node != nil && !m.Node.DeletionTimestamp.IsZero() }

// Silent reports whether its kubelet has stopped posting.
func (m Machine) Silent() bool { return Ready(m.Node) == corev1.ConditionUnknown }

// CloudFault returns what the cloud finds wrong with the instance, if anything.
func (m Machine) CloudFault() fencing.Fault {
	if m.Node == nil {
		return ""
	}
	c := nodeutils.GetCondition(m.Node, v1alpha1.NodeInstanceHealthy)
	if c.Status != corev1.ConditionFalse {
		return ""
	}
	return fencing.Fault(c.Reason)
}

// ConfirmedDead reports whether the cloud says that it is off, or fails a check of it while its kubelet is silent too.
func (m Machine) ConfirmedDead() bool {
	fault := m.CloudFault()
	if fault.Off() {
		return true
	}
	return fault != "" && m.Silent()
}

// FormerNode stands in for a Node that was removed by force, whose instance may still hold local volumes. It has no
// labels.
func (m Machine) FormerNode() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Claim.Status.NodeName}, Spec: corev1.NodeSpec{ProviderID: m.Claim.Status.ProviderID}}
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
