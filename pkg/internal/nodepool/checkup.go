package nodepool

import (
	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
)

// CheckupOf is the leader's answer to `kubectl repair check`. Both go through a NodePool's annotations, because those
// work with nothing but stock's CRDs and role, and so also when our own install is what is broken.
const CheckupOf = annotation.Key[Checkup](v1alpha1.CheckupAnnotationKey)

// Checkup is what only the controller can find out.
type Checkup struct {
	Version  string    `json:"version"`
	Findings []Finding `json:"findings,omitempty"`
}

// Check names what a finding is about.
type Check string

// The checks.
const (
	CheckLeader    Check = "leader"
	CheckVersions  Check = "versions"
	CheckCRDs      Check = "crds"
	CheckRBAC      Check = "rbac"
	CheckCloud     Check = "iam"
	CheckPauses    Check = "pauses"
	CheckNodePools Check = "nodepools"
)

// Finding is something that is wrong, or may be.
type Finding struct {
	Check Check `json:"check"`
	// Fault is unset for a warning: something that may be meant, or that could not be checked.
	Fault    bool   `json:"fault"`
	NodePool string `json:"nodePool,omitempty"`
	Problem  string `json:"problem"`
	Remedy   string `json:"remedy"`
}
