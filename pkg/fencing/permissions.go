package fencing

import (
	"context"

	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Need says when repair needs a permission.
type Need string

// The needs.
const (
	NeedAlways  Need = "Always"
	NeedReboots Need = "Reboots"
	// NeedEvidence permissions only make the records fuller.
	NeedEvidence Need = "Evidence"
)

// MissingPermission is one that the cloud denies, or that could not be tried.
type MissingPermission struct {
	// Name is the cloud's own, and Effect says what goes wrong without it.
	Name, Effect string
	Need         Need
	// Untried is why the cloud gave no answer. It is nil if the cloud said no.
	Untried error
}

// Permissions lets `kubectl repair check` ask what the controller may do in its cloud.
type Permissions interface {
	// Missing changes nothing in the cloud. The NodeClaim has an instance to try things on, or is nil if none has.
	Missing(ctx context.Context, claim *v1.NodeClaim) []MissingPermission
}
