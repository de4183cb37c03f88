package fencing

import (
	"context"

	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Fault is what a cloud can find wrong with an instance. It is the reason of the Node's InstanceHealthy condition.
type Fault string

// The faults of an instance.
const (
	// FaultStopped and FaultTerminated mean that the machine is certainly off.
	FaultStopped    Fault = "Stopped"
	FaultTerminated Fault = "Terminated"
	// FaultInstanceCheck means that the cloud cannot reach its operating system, and FaultSystemCheck that its host has failed.
	FaultInstanceCheck Fault = "InstanceCheckFailed"
	FaultSystemCheck   Fault = "SystemCheckFailed"
)

// Off reports whether the fault means that the machine runs nothing.
func (f Fault) Off() bool { return f == FaultStopped || f == FaultTerminated }

// Monitor asks a cloud about its instances, which it often knows to be dead before Kubernetes does.
type Monitor interface {
	// Faults returns those of the NodeClaims' instances that have one, by provider ID. One that the cloud does not mention
	// has none. An error is no evidence about any of them.
	//
	// It is called every few seconds, by one caller, and must pace its own calls to the cloud. urgent is set while a
	// kubelet is silent or an instance has a fault, so that a fresher answer is worth more calls.
	Faults(ctx context.Context, claims []*v1.NodeClaim, urgent bool) (map[string]Fault, error)
}
