package machine

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Phase is how far a machine's repair has come. It is worked out from the objects and not stored, so that it can never
// disagree with them, whichever version wrote them.
type Phase string

// The phases. decide.Transitions says which leads to which.
const (
	InService  Phase = "InService"  // no repair is under way
	Prewarming Phase = "Prewarming" // its replacement was launched ahead of the due time
	Replacing  Phase = "Replacing"  // it is tainted, and waits for its replacement
	Rebooting  Phase = "Rebooting"  // upstream's reboot controller has it
	Preserving Phase = "Preserving" // it is being drained, to be kept for debugging
	Preserved  Phase = "Preserved"  // it is empty, and kept
	Draining   Phase = "Draining"   // it is deleted, and no fence has begun
	Fencing    Phase = "Fencing"    // the cloud has been asked to end it
	Releasing  Phase = "Releasing"  // the cloud has confirmed the end, and its pods and volumes are being let go
	Released   Phase = "Released"   // only its objects are left
)

// BeingFenced reports whether a fence has begun and is not finished. The instance is beyond saving, whatever has been set since.
func (p Phase) BeingFenced() bool { return p == Fencing || p == Releasing }

// Phase returns the machine's phase.
func (m Machine) Phase() Phase {
	if m.Deleting() {
		switch fence := FenceOf.Get(lo.CoalesceOrEmpty(m.Node, &corev1.Node{})); {
		case fence == nil:
			return Draining
		case fence.GoneAt.IsZero():
			return Fencing
		default:
			return lo.Ternary(fence.ReleasedAt.IsZero(), Releasing, Released)
		}
	}
	if p := PreservationOf.Get(m.Claim); p != nil {
		return lo.Ternary(p.Parked(), Preserved, Preserving)
	}
	if repair := RepairOf.Get(m.Claim); repair != nil {
		return lo.Ternary(repair.Prewarm, Prewarming, Replacing)
	}
	return lo.Ternary(Is(m.Claim, v1.ConditionTypeRebooting), Rebooting, InService)
}
