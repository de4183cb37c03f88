package kubelet

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

// BootFunc chooses how a new machine behaves, from its image, zone, type, ordinal or tags. Calls may be concurrent.
type BootFunc func(ec2.Instance) Boot

// Boot is how a machine comes up. The zero value is healthy.
type Boot struct {
	// JoinDelay is added to the boot time before the kubelet starts.
	JoinDelay time.Duration
	// NeverJoins means that no Node is registered.
	NeverJoins bool
	// NeverReady keeps the Node at Ready=False.
	NeverReady bool
	// KeepsStartupTaints leaves the NodeClaim's startup taints, which a healthy machine clears.
	KeepsStartupTaints bool
	// NoGPU means that the device plugin never registers the GPU.
	NoGPU bool
	// NeverPosts registers a Node with no status and no instance-type label, and then stays silent.
	NeverPosts bool
	// Conditions are posted from the start, or ConditionsAfter the kubelet starts.
	Conditions      []Condition
	ConditionsAfter time.Duration
}

// Condition is a node condition that a machine reports.
type Condition struct {
	Type            corev1.NodeConditionType
	Status          corev1.ConditionStatus
	Reason, Message string
}

// Always boots every machine the same way.
func Always(b Boot) BootFunc { return func(ec2.Instance) Boot { return b } }

// ForImage boots the machines of one image in the given way, and the others healthy.
func ForImage(image string, b Boot) BootFunc {
	return func(i ec2.Instance) Boot {
		if i.Image == image {
			return b
		}
		return Boot{}
	}
}
