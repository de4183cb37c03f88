// Package schema exists because controller-gen writes schemas only for whole kinds. Its one kind carries the repair
// block into config/repair-schema.yaml, and is never installed.
//
// +groupName=schema.repair.karpenter.sh
// +versionName=v1alpha1
package schema

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// Carrier holds the schema that hack/manifests grafts into the NodePool CRD. Do not install it.
type Carrier struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// repair replaces this pool's dead, sick and never-initialized nodes, within the budgets for the reason Unhealthy.
	// An empty block, {}, opts in with every default. If unset, the pool behaves as under stock Karpenter, unless the
	// controller runs with REPAIR_ALL_NODEPOOLS=true, which treats it as {}.
	// +optional
	Repair *v1alpha1.Repair `json:"repair,omitempty"`
}
