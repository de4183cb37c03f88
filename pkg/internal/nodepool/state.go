package nodepool

import (
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// State is what a NodePool has learned from machines that may no longer exist.
type State struct {
	Storm *Storm `json:"storm,omitempty"`
	// PastStorms are kept for as long as a change in one of them could count as a flap.
	PastStorms []Span `json:"pastStorms,omitempty"`
	// Ledger has the machines that repair has lately ended or rebooted, oldest first.
	Ledger  []Loss   `json:"ledger,omitempty"`
	Strikes Strikes  `json:"strikes,omitzero"`
	Rollout *Rollout `json:"rollout,omitempty"`
	// PastHalts are of the revisions that the pool left while they were blamed, dated by when it did.
	PastHalts map[Key]Halt `json:"pastHalts,omitempty"`
	// Avoided are the instance types that are blamed.
	Avoided []string `json:"avoided,omitempty"`
	// Outages are by the namespace/name of the PodDisruptionBudget.
	Outages map[string]Outage `json:"outages,omitempty"`
	// Stranded are the claims whose local volumes went with its machines, oldest first.
	Stranded []machine.Stranded `json:"stranded,omitempty"`
	// ShiftedZones are under a zonal shift, and have a machine of the pool that needs repair. Only the controller can ask the cloud.
	ShiftedZones []string `json:"shiftedZones,omitempty"`
}

// Storm is a spell during which the pool repairs only on proof.
type Storm struct {
	Since metav1.Time `json:"since"`
	// Shared is set once it has covered a zone or the cluster. Such pools take turns with each other.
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

// Together is how far apart two nodes may see one and the same event.
const Together = 30 * time.Second

// Span is the time that a storm lasted. Until is unset while it lasts.
type Span struct {
	Since metav1.Time `json:"since"`
	Until metav1.Time `json:"until,omitzero"`
}

// Covers reports whether a change came in the storm, or was one of those that began it.
func (s Span) Covers(at time.Time) bool {
	if at.Before(s.Since.Add(-Together)) {
		return false
	}
	return s.Until.IsZero() || !at.After(s.Until.Time)
}

// Storms returns the past storms and the present one.
func (s State) Storms() []Span {
	if s.Storm == nil {
		return s.PastStorms
	}
	return append([]Span{{Since: s.Storm.Since}}, s.PastStorms...)
}

// Loss is one machine in the ledger. The gate writes it before it acts, so a crash can only count too many.
type Loss struct {
	// Machine names the NodeClaim.
	Machine string      `json:"machine,omitempty"`
	At      metav1.Time `json:"at"`
	// BornAt is when it was launched, and FaultAt when its fault began.
	BornAt  metav1.Time `json:"bornAt,omitzero"`
	FaultAt metav1.Time `json:"faultAt"`
	// Rebooted is set if it was not ended, and Confirmed if the cloud had confirmed its death.
	Rebooted  bool `json:"rebooted,omitempty"`
	Confirmed bool `json:"confirmed,omitempty"`
	// Blameless is set if it had not failed: it went for maintenance, or the cloud took it back.
	Blameless bool `json:"blameless,omitempty"`
	// Explained is set once the pool has fallen back from a blamed image, after which its repair needs no proof.
	Explained bool `json:"explained,omitempty"`
	// Links is its place in its chain. The machines that were launched to replace it count on from there.
	Links int `json:"links,omitempty"`
}

// With returns the state with those losses in its ledger. Each takes the place of its machine's latest, which was an
// earlier attempt or the reboot that did not cure it, unless it is another reboot for a new fault.
func (s State) With(losses []Loss) State {
	s.Ledger = slices.Clone(s.Ledger)
	for _, loss := range losses {
		before, i, known := lo.FindLastIndexOf(s.Ledger, func(l Loss) bool { return l.Machine == loss.Machine })
		again := loss.Rebooted && loss.FaultAt.After(before.At.Time)
		if known && !again {
			s.Ledger = slices.Delete(s.Ledger, i, i+1)
		}
		s.Ledger = append(s.Ledger, loss)
	}
	return s
}

// Outage is a PodDisruptionBudget that repair has taken pods from, until they are back.
type Outage struct {
	// Since is when it took the first. Pods that were made from then on stand in for those taken.
	Since metav1.Time `json:"since"`
	// Pods is how many the budget had then, and ShortSince is how long it has had fewer.
	Pods       int         `json:"pods"`
	ShortSince metav1.Time `json:"shortSince,omitzero"`
}
