// Package v1alpha1 holds the API of karpenter-repair: the repair block of a NodePool, NodeTermination,
// NodeIncident, and the names of the annotations, taints, conditions and events that it reads and writes.
//
// +kubebuilder:object:generate=true
// +groupName=repair.karpenter.sh
package v1alpha1
