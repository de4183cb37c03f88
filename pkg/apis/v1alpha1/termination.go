package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is that of NodeTermination, NodeIncident and RepairPause.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}

// AddToScheme registers our kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &NodeTermination{}, &NodeTerminationList{}, &NodeIncident{}, &NodeIncidentList{}, &RepairPause{}, &RepairPauseList{})
	scheme.AddKnownTypes(GroupVersion, &RepairState{}, &RepairStateList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// InitiatorExternal is the initiator of a deletion from outside Karpenter, when the user is not known.
const InitiatorExternal = "external"

// NodeTermination records why a node was ended, and outlives it. The controller writes it, and removes it once it is
// old. It has the label karpenter.sh/nodepool.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=nterm
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=".spec.node"
// +kubebuilder:printcolumn:name="NodePool",type=string,JSONPath=".spec.nodePool"
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=".spec.reason"
// +kubebuilder:printcolumn:name="Initiator",type=string,JSONPath=".spec.initiator"
// +kubebuilder:printcolumn:name="Lifetime",type=string,JSONPath=".spec.age"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".spec.time"
// +kubebuilder:printcolumn:name="Cause",type=string,JSONPath=".spec.probableCause.class",priority=1
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=".spec.instanceType",priority=1
// +kubebuilder:printcolumn:name="Zone",type=string,JSONPath=".spec.zone",priority=1
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=".spec.imageID",priority=1
// +kubebuilder:printcolumn:name="Detail",type=string,JSONPath=".spec.detail",priority=1
// +kubebuilder:selectablefield:JSONPath=".spec.node"
// +kubebuilder:selectablefield:JSONPath=".spec.nodeClaim"
// +kubebuilder:selectablefield:JSONPath=".spec.reason"
type NodeTermination struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec NodeTerminationSpec `json:"spec"`
}

// NodeTerminationList is a list of NodeTerminations.
//
// +kubebuilder:object:root=true
type NodeTerminationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []NodeTermination `json:"items"`
}

// NodeTerminationSpec is what was known when the node was ended. Only steps, overrides, initiator and probableCause change
// afterwards.
type NodeTerminationSpec struct {
	// reason is the first cause. Later versions may add values.
	Reason TerminationReason `json:"reason"`
	// detail completes the reason.
	// +optional
	Detail string `json:"detail,omitempty"`
	// initiator is the controller that ended the node. For a deletion from outside it is "external", or the user's
	// name if the webhook is on.
	// +optional
	Initiator string `json:"initiator,omitempty"`
	// time is when the node's end was decided.
	Time metav1.Time `json:"time"`

	// nodeClaim is unset for an orphaned instance.
	// +optional
	NodeClaim string `json:"nodeClaim,omitempty"`
	// node is unset if the machine never joined.
	// +optional
	Node string `json:"node,omitempty"`
	// +optional
	NodePool string `json:"nodePool,omitempty"`
	// providerID is unset if no instance was launched, as are the four fields after it.
	// +optional
	ProviderID string `json:"providerID,omitempty"`
	// +optional
	ImageID string `json:"imageID,omitempty"`
	// +optional
	InstanceType string `json:"instanceType,omitempty"`
	// +optional
	Zone string `json:"zone,omitempty"`
	// +optional
	CapacityType string `json:"capacityType,omitempty"`
	// age is how long the machine had existed.
	// +optional
	Age metav1.Duration `json:"age,omitzero"`

	// evidence lists the conditions of the Node and NodeClaim that were not well.
	// +listType=atomic
	// +optional
	Evidence []Evidence `json:"evidence,omitempty"`
	// probableCause is that of the machine's NodeIncident, if it ended during one.
	// +optional
	ProbableCause *ProbableCause `json:"probableCause,omitempty"`
	// pods names, as namespace/name, up to 50 of the node's pods. Those of DaemonSets are left out.
	// +listType=atomic
	// +optional
	Pods []string `json:"pods,omitempty"`
	// podCount counts all such pods.
	// +optional
	PodCount int32 `json:"podCount,omitempty"`
	// replacements names the NodeClaims that were launched in its place, where one was launched for it in particular.
	// +listType=atomic
	// +optional
	Replacements []string `json:"replacements,omitempty"`
	// overrides lists up to 250 pods that repair took in spite of a PodDisruptionBudget or do-not-disrupt.
	// +listType=atomic
	// +optional
	Overrides []Override `json:"overrides,omitempty"`
	// steps lists what happened to the machine, oldest first.
	// +listType=atomic
	// +optional
	Steps []Step `json:"steps,omitempty"`
}

// Evidence is a condition as it stood.
type Evidence struct {
	Type   string `json:"type"`
	Status string `json:"status"`
	// +optional
	Reason string `json:"reason,omitempty"`
	// +optional
	Message string `json:"message,omitempty"`
	// +optional
	Since metav1.Time `json:"since,omitzero"`
}

// Override is a protected pod that repair took all the same.
type Override struct {
	// pod is its namespace/name.
	Pod string `json:"pod"`
	// protection names what should have kept it.
	Protection string      `json:"protection"`
	Time       metav1.Time `json:"time"`
}

// Step is one moment in a machine's life.
type Step struct {
	Name StepName    `json:"name"`
	Time metav1.Time `json:"time"`
}

// StepName names a step. Later versions may add values.
type StepName string

// The steps, in their usual order. A machine goes through only some of them.
const (
	StepCreated             StepName = "Created"
	StepLaunched            StepName = "Launched"
	StepRegistered          StepName = "Registered"
	StepInitialized         StepName = "Initialized"
	StepUnhealthy           StepName = "Unhealthy"
	StepDue                 StepName = "Due"
	StepRepairStarted       StepName = "RepairStarted"
	StepReplacementReady    StepName = "ReplacementReady"
	StepDeleted             StepName = "Deleted"
	StepDrained             StepName = "Drained"
	StepVolumesDetached     StepName = "VolumesDetached"
	StepInstanceTerminating StepName = "InstanceTerminating"
	StepInstanceGone        StepName = "InstanceGone"
	StepPodsReleased        StepName = "PodsReleased"
	StepRemoved             StepName = "Removed"
)
