package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// RepairState is what the controller must remember of the NodePool of the same name. It lies outside the NodePool so
// that replacing or deleting the pool cannot erase it. Only the controller writes it, and removes it once neither the
// pool nor any of its machines exists. Its contents are no API.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
type RepairState struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec RepairStateSpec `json:"spec"`
}

// RepairStateList is a list of RepairStates.
//
// +kubebuilder:object:root=true
type RepairStateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RepairState `json:"items"`
}

// RepairStateSpec has no schema below its fields, so that an older CRD drops nothing that a newer controller stores.
type RepairStateSpec struct {
	// NodePool is the pool as it was last seen. Its machines keep that policy after the pool is deleted.
	// +required
	// +kubebuilder:pruning:PreserveUnknownFields
	NodePool runtime.RawExtension `json:"nodePool"`
	// State is what the pool has learned from machines that may no longer exist.
	// +required
	// +kubebuilder:pruning:PreserveUnknownFields
	State runtime.RawExtension `json:"state"`
}
