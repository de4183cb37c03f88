package nodepool

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
)

// StateOf is the annotation in which earlier releases kept the state. It counts until the pool has a RepairState.
const StateOf annotation.Key[State] = v1alpha1.StateAnnotationKey

// State is what a NodePool has learned from machines that may no longer exist.
type State struct {
	Storm         *Storm        `json:"storm,omitempty"`
	Launches      Launches      `json:"launches,omitzero"`
	Losses        Losses        `json:"losses,omitzero"`
	SharedChanges SharedChanges `json:"sharedChanges,omitempty"`
	// Outages are by the namespace/name of the PodDisruptionBudget.
	Outages map[string]Outage `json:"outages,omitempty"`
	// ShiftedZones are under a zonal shift, and have a machine of the pool that needs repair. Only the controller can ask the cloud.
	ShiftedZones []string `json:"shiftedZones,omitempty"`
}

// Storm is a spell during which the pool repairs only on proof.
type Storm struct {
	Since metav1.Time `json:"since"`
	// Shared is set once the storm has covered a zone or the cluster. Such pools take turns.
	Shared bool `json:"shared,omitempty"`
	// Zones are those that launches avoid.
	Zones []string `json:"zones,omitempty"`
	// CalmSince is when the counts fell to the threshold or below. It is unset while they are above.
	CalmSince metav1.Time `json:"calmSince,omitzero"`
	// Proofs holds when each replacement passed probation, by name.
	Proofs map[string]metav1.Time `json:"proofs,omitempty"`
	// FailedAt is when a replacement last failed.
	FailedAt metav1.Time `json:"failedAt,omitzero"`
}

// Launches holds the failed launches that no success has answered.
type Launches struct {
	// Fingerprint identifies the template and NodeClass that the failures belong to.
	Fingerprint string `json:"fingerprint,omitempty"`
	// ResetAt is when the failures were last cleared by a change or a retry. Earlier launches no longer count.
	ResetAt metav1.Time `json:"resetAt,omitzero"`
	// LastCause is the cause of the latest failure.
	LastCause string    `json:"lastCause,omitempty"`
	Failures  []Failure `json:"failures,omitempty"`
}

// Scope sets some launches apart from the pool's others. Their failures say nothing of the rest.
type Scope struct {
	// Resource is an extended resource that they were for, such as a GPU.
	Resource string `json:"resource,omitempty"`
	// Host is a NodePool that does not repair, in which they were launched as replacements.
	Host string `json:"host,omitempty"`
}

// Failure stands for the failed launches of one batch in one zone and of one instance type.
type Failure struct {
	Zone         string                     `json:"zone,omitempty"`
	InstanceType string                     `json:"instanceType,omitempty"`
	Reason       v1alpha1.TerminationReason `json:"reason"`
	Scope
	LaunchedAt metav1.Time `json:"launchedAt"`
	FailedAt   metav1.Time `json:"failedAt"`
	// LastFailedAt is when the last of those launches failed, if that was later than the first.
	LastFailedAt metav1.Time `json:"lastFailedAt,omitzero"`
	// PoolWorks, ZoneWorks and TypeWorks say what the successes of the same batch or a later one have cleared.
	PoolWorks bool `json:"poolWorks,omitempty"`
	ZoneWorks bool `json:"zoneWorks,omitempty"`
	TypeWorks bool `json:"typeWorks,omitempty"`
}
