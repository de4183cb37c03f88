package kubelet

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The exit codes of a process that a signal ended.
const (
	exitSIGKILL = 137
	exitSIGTERM = 143
)

// PodReady reports whether the API shows the pod as running and ready, and not being deleted.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

func (k *kubelet) postRunning(ctx context.Context, pod *corev1.Pod) error {
	if PodReady(pod) {
		return nil
	}
	return k.postPhase(ctx, pod, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}})
}

// postWaiting reports a pod that has no sandbox yet.
func (k *kubelet) postWaiting(ctx context.Context, pod *corev1.Pod) error {
	return k.postPhase(ctx, pod, corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}})
}

// postStopped reports a deleted pod as Failed, since the simulated process does not handle the signal.
func (k *kubelet) postStopped(ctx context.Context, pod *corev1.Pod) error {
	end := &corev1.ContainerStateTerminated{ExitCode: exitSIGTERM, Reason: "Error", FinishedAt: metav1.Now()}
	switch {
	case pod.Status.Phase != corev1.PodRunning:
		end.ExitCode, end.Reason = exitSIGKILL, "ContainerStatusUnknown"
	case pod.Annotations[IgnoresSIGTERMAnnotation] == "true":
		end.ExitCode = exitSIGKILL
	}
	return k.postPhase(ctx, pod, corev1.PodFailed, corev1.ContainerState{Terminated: end})
}

// postPhase puts every container in one state, and keeps the conditions that others own, such as DisruptionTarget.
func (k *kubelet) postPhase(ctx context.Context, pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) error {
	pod, now := pod.DeepCopy(), metav1.Now()
	status, running := &pod.Status, state.Running != nil
	status.Phase = phase
	if status.StartTime == nil {
		status.StartTime = &now
	}
	for _, t := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		condition := corev1.PodCondition{Type: t, Status: corev1.ConditionTrue, LastTransitionTime: now}
		switch {
		case running || t == corev1.PodInitialized:
		case t == corev1.PodReadyToStartContainers:
			condition.Status = corev1.ConditionFalse
		case phase == corev1.PodPending:
			condition.Status, condition.Reason = corev1.ConditionFalse, "ContainersNotReady"
		default:
			condition.Status, condition.Reason = corev1.ConditionFalse, "PodFailed"
		}
		for _, old := range status.Conditions {
			if old.Type == t && old.Status == condition.Status {
				condition.LastTransitionTime = old.LastTransitionTime
			}
		}
		status.Conditions = append(slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == t }), condition)
	}
	status.ContainerStatuses = nil
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: running, Started: &running, State: state,
		})
	}
	_, err := k.fleet.kube.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return client.IgnoreNotFound(err)
}
