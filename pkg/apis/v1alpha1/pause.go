package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RepairPause holds all repair in the cluster, or in one NodePool, for as long as it exists and has not expired. It lies
// outside the NodePool so that applying the pool again cannot undo it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="NodePool",type=string,JSONPath=".spec.nodePool"
// +kubebuilder:printcolumn:name="By",type=string,JSONPath=".spec.by"
// +kubebuilder:printcolumn:name="Until",type=string,JSONPath=".spec.until"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=".spec.reason"
type RepairPause struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec RepairPauseSpec `json:"spec"`
}

// RepairPauseList is a list of RepairPauses.
//
// +kubebuilder:object:root=true
type RepairPauseList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RepairPause `json:"items"`
}

// RepairPauseSpec says what is paused, and why.
type RepairPauseSpec struct {
	// NodePool is the pool that is paused. Without it every pool is, those created later included.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	NodePool string `json:"nodePool,omitempty"`
	// Reason is for whoever finds the pause.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=200
	Reason string `json:"reason"`
	// By is who paused repair, as they gave it. The API server's audit log is the proof.
	// +optional
	// +kubebuilder:validation:MaxLength=200
	By string `json:"by,omitempty"`
	// Since is when it was set. Without it, that is when the object was created.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$`
	Since *metav1.Time `json:"since,omitempty"`
	// Until is when the pause expires. Without it the pause lasts until it is deleted.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$`
	Until *metav1.Time `json:"until,omitempty"`
}
