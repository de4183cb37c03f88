// Package detect turns what the cloud and the pods show into ordinary node conditions. It ends nothing: policies,
// budgets, storms and the gate treat its conditions as they treat any other.
package detect

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// differs reports whether the condition's status or reason has changed. A node that has never had the fault gets no
// condition, so a healthy cluster costs no write.
func differs(node *corev1.Node, want corev1.NodeCondition) bool {
	have := nodeutils.GetCondition(node, want.Type)
	fault, changed := corev1.ConditionFalse, have.Status != want.Status || have.Reason != want.Reason
	if want.Type == v1alpha1.NodeMaintenanceScheduled { // whose message has the event's code and time
		fault, changed = corev1.ConditionTrue, have.Message != want.Message
	}
	if have.Type == "" {
		return want.Status == fault
	}
	return changed
}

// setCondition writes a condition that differs.
func setCondition(ctx context.Context, c client.Client, node *corev1.Node, want corev1.NodeCondition, now time.Time) error {
	have := nodeutils.GetCondition(node, want.Type)
	want.LastHeartbeatTime = metav1.NewTime(now)
	want.LastTransitionTime = lo.Ternary(have.Status == want.Status, have.LastTransitionTime, want.LastHeartbeatTime)
	// Only this condition is sent, so the kubelet's are safe. With the UID, a newer Node of the same name is too.
	return client.IgnoreNotFound(c.Status().Patch(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{want}},
	}, client.StrategicMergeFrom(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}})))
}
