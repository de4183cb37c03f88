package machine

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// RebootIsOurs reports whether repair asked for the reboot that the NodeClaim is in. Stock's own repair leaves no note.
func RebootIsOurs(claim *v1.NodeClaim) bool {
	return Is(claim, v1.ConditionTypeRebooting) && Reboots.Get(claim) != nil
}

// RebootIssued reports whether upstream has finished a reboot's drain, and turned to the cloud.
func RebootIssued(claim *v1.NodeClaim) bool {
	_, issuing := claim.Annotations[v1.RebootPreBootIDAnnotationKey]
	return issuing || Condition(claim.Status.Conditions, v1.ConditionTypeRebooting).Reason == v1.RebootReasonIssued
}

// RebootFailed reports whether the last reboot could not be issued, or did not bring the node back in time.
func RebootFailed(claim *v1.NodeClaim) bool {
	c := Condition(claim.Status.Conditions, v1.ConditionTypeRebooting)
	return c.Status == metav1.ConditionFalse && c.Reason == v1.RebootReasonFailed
}
