package machine

import (
	"github.com/awslabs/operatorpkg/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// LastReboot returns the condition of the NodeClaim's latest reboot, which is zero if it has had none.
func LastReboot(claim *v1.NodeClaim) status.Condition {
	return Condition(claim.Status.Conditions, v1.ConditionTypeRebooting)
}

// RebootIsOurs reports whether repair asked for the reboot that the NodeClaim is in. Stock's own repair leaves no note.
func RebootIsOurs(claim *v1.NodeClaim) bool {
	return Is(claim, v1.ConditionTypeRebooting) && Reboots.Get(claim) != nil
}

// RebootIssued reports whether upstream has finished a reboot's drain, and turned to the cloud.
func RebootIssued(claim *v1.NodeClaim) bool {
	_, issuing := claim.Annotations[v1.RebootPreBootIDAnnotationKey]
	return issuing || LastReboot(claim).Reason == v1.RebootReasonIssued
}

// RebootFailed reports whether the last reboot could not be issued, or did not bring the node back in time.
func RebootFailed(claim *v1.NodeClaim) bool {
	c := LastReboot(claim)
	return c.Status == metav1.ConditionFalse && c.Reason == v1.RebootReasonFailed
}
