package machine

import (
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// Condition returns the condition of that type, or the zero value. Upstream's StatusConditions writes to its receiver,
// which is not safe on objects that are shared with a cache.
func Condition(conditions []status.Condition, conditionType string) status.Condition {
	for i := range conditions {
		if conditions[i].Type == conditionType {
			return conditions[i]
		}
	}
	return status.Condition{}
}

// Is reports whether the NodeClaim's condition is True.
func Is(claim *v1.NodeClaim, conditionType string) bool {
	return Condition(claim.Status.Conditions, conditionType).Status == metav1.ConditionTrue
}

// Since returns when the NodeClaim's condition became True, or the zero time if it is not True.
func Since(claim *v1.NodeClaim, conditionType string) time.Time {
	if c := Condition(claim.Status.Conditions, conditionType); c.Status == metav1.ConditionTrue {
		return c.LastTransitionTime.Time
	}
	return time.Time{}
}

// Ready returns the status of the Node's Ready condition, which is empty if there is no Node or no such condition.
func Ready(node *corev1.Node) corev1.ConditionStatus {
	if node == nil {
		return ""
	}
	return nodeutils.GetCondition(node, corev1.NodeReady).Status
}

// LabelledInitialized reports whether upstream has labelled the Node, which may be nil, as initialized.
func LabelledInitialized(node *corev1.Node) bool {
	return node != nil && node.Labels[v1.NodeInitializedLabelKey] == "true"
}

// Annotation looks for the key on the Node, which may be nil, and then on the NodeClaim.
func Annotation(claim *v1.NodeClaim, node *corev1.Node, key string) (string, bool) {
	if node != nil {
		if value, ok := node.Annotations[key]; ok {
			return value, true
		}
	}
	value, ok := claim.Annotations[key]
	return value, ok
}

// Vetoed reports whether either object forbids repair.
func Vetoed(claim *v1.NodeClaim, node *corev1.Node) bool {
	onNode := node != nil && node.Annotations[v1.DoNotRepairAnnotationKey] == "true"
	return onNode || claim.Annotations[v1.DoNotRepairAnnotationKey] == "true"
}

// HasTaint reports whether the Node has a taint with that key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// IsWorkload reports whether the pod is more than a fixture of its node, and may still be running.
func IsWorkload(pod *corev1.Pod) bool {
	return !podutils.IsTerminal(pod) && !podutils.IsOwnedByDaemonSet(pod) && !podutils.IsOwnedByNode(pod)
}
