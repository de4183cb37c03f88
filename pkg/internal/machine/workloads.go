package machine

import (
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Pod is what decisions need to know of a workload's pod.
type Pod struct {
	// Workload names the owner that outlives it.
	Workload             string
	CreatedAt, StartedAt time.Time
	// Claims are the PersistentVolumeClaims that it mounts, as namespace/name.
	Claims []string
}

// PodOf describes a pod.
func PodOf(pod *corev1.Pod) Pod {
	return Pod{WorkloadOf(pod), pod.CreationTimestamp.Time, lo.FromPtrOr(pod.Status.StartTime, pod.CreationTimestamp).Time, ClaimsOf(pod)}
}

// Interchangeable reports whether the pod's owner makes another as soon as this one is deleted, whether or not it stops.
func Interchangeable(pod *corev1.Pod) bool {
	owner := lo.FromPtr(metav1.GetControllerOfNoCopy(pod))
	return slices.Contains([]string{"apps/v1/ReplicaSet", "v1/ReplicationController", "batch/v1/Job"}, owner.APIVersion+"/"+owner.Kind)
}

// PodName returns the pod's namespace/name.
func PodName(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// DeletedAt returns when a pod that is terminating was deleted. Its timestamp is the end of its grace period.
func DeletedAt(pod *corev1.Pod) time.Time {
	return pod.DeletionTimestamp.Add(-time.Duration(lo.FromPtr(pod.DeletionGracePeriodSeconds)) * time.Second)
}

// PodCondition returns the pod's condition of that type, which is zero if it has none.
func PodCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	condition, _ := lo.Find(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	return condition
}

// PodReady reports whether the pod is Ready.
func PodReady(pod *corev1.Pod) bool {
	return PodCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// Owner is a workload as people know it: the Deployment, not its ReplicaSet. A bare pod is its own.
type Owner struct{ Kind, Namespace, Name string }

// OwnerOf returns the workload of a pod.
func OwnerOf(pod *corev1.Pod) Owner {
	kind, name := "Pod", pod.Name
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		kind, name = owner.Kind, owner.Name
	}
	if deployment, ok := strings.CutSuffix(name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok && kind == "ReplicaSet" {
		kind, name = "Deployment", deployment
	}
	return Owner{text.Clean(kind, text.Quote), pod.Namespace, text.Clean(name, text.Message)}
}

// WorkloadOf names a pod's owner, such as "Deployment default/web".
func WorkloadOf(pod *corev1.Pod) string {
	owner := OwnerOf(pod)
	return text.Clean(owner.Kind+" "+owner.Namespace+"/"+owner.Name, text.Quote)
}
