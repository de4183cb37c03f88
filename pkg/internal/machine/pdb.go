package machine

import (
	"strconv"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// PDB is a PodDisruptionBudget with the pods that it covers.
type PDB struct {
	// Name is its namespace/name.
	Name string
	// Pods are those that may be serving, or are yet to.
	Pods []*corev1.Pod
	// Desired is how many must stay Ready. Expected is how many their owners want, or zero if that is not known.
	Desired, Expected int
	// Ordered holds the first ordinal of each OrderedReady StatefulSet among their owners, by name.
	Ordered map[string]int
}

// PDBOf describes a budget, given the pods that it selects and their StatefulSets.
func PDBOf(budget *policyv1.PodDisruptionBudget, selected []*corev1.Pod, owners []*appsv1.StatefulSet) PDB {
	b := PDB{Name: budget.Namespace + "/" + budget.Name, Desired: int(budget.Status.DesiredHealthy), Ordered: map[string]int{}}
	b.Pods = lo.Reject(selected, func(pod *corev1.Pod, _ int) bool {
		madeUpFor := podutils.IsTerminating(pod) && Interchangeable(pod)
		return madeUpFor || podutils.IsTerminal(pod)
	})
	// As for an eviction, a budget that Kubernetes has not worked out allows nothing.
	if budget.Status.ObservedGeneration < budget.Generation || budget.Status.ExpectedPods == 0 {
		b.Desired = len(b.Pods)
	}
	for _, set := range owners {
		if set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement {
			b.Ordered[set.Name] = int(lo.FromPtr(set.Spec.Ordinals).Start)
		}
	}
	// Under a plain minAvailable, Kubernetes expects whatever pods there are, finished ones included.
	if least := budget.Spec.MinAvailable; least == nil || least.Type == intstr.String {
		b.Expected = int(budget.Status.ExpectedPods)
	}
	return b
}

// StatefulSetOf names the pod's StatefulSet, if it has one, and gives the pod's ordinal in it.
func StatefulSetOf(pod *corev1.Pod) (name string, ordinal int) {
	if !IsStateful(pod) {
		return "", 0
	}
	name = metav1.GetControllerOfNoCopy(pod).Name
	ordinal, _ = strconv.Atoi(strings.TrimPrefix(pod.Name, name+"-"))
	return name, ordinal
}
