package kube

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// MarkDisrupted gives a pod the condition that an eviction would, before it is deleted instead. Without it a Job counts
// the pod's end as its own failure.
func MarkDisrupted(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	isTarget := func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget }
	if marked, _ := lo.Find(pod.Status.Conditions, isTarget); marked.Status == corev1.ConditionTrue || podutils.IsTerminal(pod) || podutils.IsOwnedByDaemonSet(pod) || podutils.IsOwnedByNode(pod) {
		return nil
	}
	// With no UID to compare with, the patch names this one, and so fails on a newer pod of the same name.
	before, after := pod.DeepCopy(), pod.DeepCopy()
	before.UID = ""
	after.Status.Conditions = append(slices.DeleteFunc(after.Status.Conditions, isTarget), corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "DeletionByKarpenter", Message: "Its node is being terminated",
	})
	return c.Status().Patch(ctx, after, client.StrategicMergeFrom(before))
}
