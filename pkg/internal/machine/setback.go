package machine

import (
	"time"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
)

// SetbackOf is an annotation of a NodeClaim. It is a copy for `status`: the controller goes by its own memory.
const SetbackOf annotation.Key[Setback] = v1alpha1.SetbackAnnotationKey

// Setback is why a repair could not start, or could not go on. It only paces attempts, so a restart may forget it.
type Setback struct {
	Cause SetbackCause `json:"cause"`
	// Name is that of the pod or the replacement, and Error is in the words of whatever refused.
	Name  string `json:"name,omitempty"`
	Error string `json:"error,omitempty"`
	// Brief is set if it is expected to pass within moments, and Early if the attempt was to prewarm.
	Brief   bool      `json:"brief,omitempty"`
	Early   bool      `json:"early,omitempty"`
	RetryAt time.Time `json:"-"`
}

// SetbackDelay is how long a repair waits after a setback that is not brief.
const SetbackDelay = 10 * time.Second

// SetbackCause is the kind of a setback.
type SetbackCause string

// The causes of setbacks.
const (
	NoRoom            SetbackCause = "NoRoom"
	NoFit             SetbackCause = "NoFit"
	NoProof           SetbackCause = "NoProof"
	CannotLaunch      SetbackCause = "CannotLaunch"
	AtNodeLimit       SetbackCause = "AtNodeLimit"
	Surplus           SetbackCause = "Surplus"
	NotSynced         SetbackCause = "NotSynced"
	NotSimulated      SetbackCause = "NotSimulated"
	NotDisruptable    SetbackCause = "NotDisruptable"
	OthersFirst       SetbackCause = "OthersFirst"
	BudgetInUse       SetbackCause = "BudgetInUse"
	NothingToLaunch   SetbackCause = "NothingToLaunch"
	ReplacementGone   SetbackCause = "ReplacementGone"
	ReplacementFailed SetbackCause = "ReplacementFailed"
	AttemptFailed     SetbackCause = "AttemptFailed"
)
