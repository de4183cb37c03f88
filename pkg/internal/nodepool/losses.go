package nodepool

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// Losses are the machines that repair has lately taken out of service. Credit, the rate limit and chains all read them.
type Losses struct {
	// ResetAt is when a retry last cleared them.
	ResetAt metav1.Time `json:"resetAt,omitzero"`
	Batches []Loss      `json:"batches,omitempty"`
}

// Loss stands for the machines that were ended from At to Through. It has no names, so that thousands fit.
type Loss struct {
	At      metav1.Time `json:"at"`
	Through metav1.Time `json:"through"`
	// Proven counts those of the Nodes whose pods have since run elsewhere.
	Nodes  int `json:"nodes"`
	Proven int `json:"proven,omitempty"`
	// Unconfirmed is what the rate limit counts: the Nodes whose death the cloud had not confirmed, and the reboots.
	Unconfirmed int `json:"ready,omitempty"`
	// FaultAt is when the first of them became unhealthy, StartedAt when the first repair began, and GoneAt when the last
	// machine had let go of its pods.
	FaultAt   metav1.Time `json:"faultAt"`
	StartedAt metav1.Time `json:"startedAt"`
	GoneAt    metav1.Time `json:"goneAt,omitzero"`
	// PlacedSince is how long none of their pods has been without a node.
	PlacedSince metav1.Time `json:"placedSince,omitzero"`
	// Chain is the longest chain among them, with the workloads of all.
	Chain machine.Chain `json:"chain,omitzero"`
}

// Outage is a PodDisruptionBudget that repair has taken pods from, until they are back.
type Outage struct {
	// Since is when it took the first. Pods that were made from then on stand in for those taken.
	Since metav1.Time `json:"since"`
	// Pods is how many the budget had then, and ShortSince is how long it has had fewer.
	Pods       int         `json:"pods"`
	ShortSince metav1.Time `json:"shortSince,omitzero"`
}

// Together is how far apart two nodes may see one and the same event.
const Together = 30 * time.Second

// SharedChanges says, by condition, when most nodes changed together.
type SharedChanges map[corev1.NodeConditionType][]metav1.Time

// Has reports whether a change was one of those.
func (s SharedChanges) Has(condition corev1.NodeConditionType, at metav1.Time) bool {
	return slices.ContainsFunc(s[condition], func(t metav1.Time) bool { return t.Sub(at.Time).Abs() <= Together })
}
