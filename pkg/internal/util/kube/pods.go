package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// PatchPodStatus sends only what change alters, so it neither undoes the kubelet's conditions nor loses a race with it.
func PatchPodStatus(ctx context.Context, c client.Client, pod *corev1.Pod, change func(*corev1.PodStatus)) error {
	// With no UID to compare with, the patch names this one, and so fails on a newer pod of the same name.
	before, after := pod.DeepCopy(), pod.DeepCopy()
	before.UID = ""
	change(&after.Status)
	return c.Status().Patch(ctx, after, client.StrategicMergeFrom(before))
}

// MarkDisrupted gives a pod the condition that an eviction would, before it is deleted instead. Without it a Job counts
// the pod's end as its own failure.
func MarkDisrupted(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	return markDisrupted(ctx, c, pod, pod.Status.Phase)
}

// TryMarkDisrupted is MarkDisrupted before a deletion that must not be held up.
func TryMarkDisrupted(ctx context.Context, c client.Client, pod *corev1.Pod) {
	if err := IgnoreRace(MarkDisrupted(ctx, c, pod)); err != nil {
		log.FromContext(ctx).Error(err, "failed marking pod as disrupted; is the karpenter-repair RBAC up to date?")
	}
}

// MarkLost is MarkDisrupted for a pod whose machine is known to be gone. If a finalizer will keep the pod, it is failed
// too: a Job may wait for that before it makes another, and no kubelet is left to say it.
func MarkLost(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	if len(pod.Finalizers) == 0 {
		return MarkDisrupted(ctx, c, pod)
	}
	return markDisrupted(ctx, c, pod, corev1.PodFailed)
}

// markDisrupted writes the phase and the condition together, so that a Job never sees a failure without its excuse.
func markDisrupted(ctx context.Context, c client.Client, pod *corev1.Pod, phase corev1.PodPhase) error {
	if podutils.IsTerminal(pod) || podutils.IsOwnedByDaemonSet(pod) || podutils.IsOwnedByNode(pod) {
		return nil
	}
	isTarget := func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget }
	marked := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return isTarget(c) && c.Status == corev1.ConditionTrue })
	if marked && phase == pod.Status.Phase {
		return nil
	}
	return PatchPodStatus(ctx, c, pod, func(status *corev1.PodStatus) {
		status.Phase = phase
		if !marked {
			status.Conditions = append(slices.DeleteFunc(status.Conditions, isTarget), corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
				Reason: "DeletionByKarpenter", Message: "Its node is being terminated",
			})
		}
	})
}
