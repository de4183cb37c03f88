package kubelet

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GPUResource is the extended resource that a GPU machine registers.
const GPUResource corev1.ResourceName = "nvidia.com/gpu"

// fillStatus writes the kubelet's part of a status, and leaves what others wrote.
func (m *Machine) fillStatus(status *corev1.NodeStatus, v view) {
	t := m.Instance.Type
	status.Capacity = corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(t.CPUs, resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity(t.MemoryMiB*95/100<<20, resource.BinarySI),
		corev1.ResourceEphemeralStorage: resource.MustParse("20Gi"),
		corev1.ResourcePods:             resource.MustParse("110"),
	}
	if t.GPUs > 0 && !v.NoGPU {
		status.Capacity[GPUResource] = *resource.NewQuantity(t.GPUs, resource.DecimalSI)
	}
	for _, name := range v.devices {
		status.Capacity[name] = resource.MustParse("1")
	}
	// Reserve a little CPU, less than Karpenter expects, so that the same pods fit by both reckonings.
	status.Allocatable = maps.Clone(status.Capacity)
	status.Allocatable[corev1.ResourceCPU] = *resource.NewMilliQuantity(t.CPUs*1000-60, resource.DecimalSI)
	status.NodeInfo = corev1.NodeSystemInfo{
		BootID: v.bootID, OSImage: m.Instance.Image, OperatingSystem: "linux", Architecture: "amd64", KubeletVersion: "v1.34.0-simulated",
	}

	want := map[corev1.NodeConditionType]*Condition{
		corev1.NodeReady:          {corev1.NodeReady, corev1.ConditionTrue, "KubeletReady", "kubelet is posting ready status"},
		corev1.NodeMemoryPressure: {corev1.NodeMemoryPressure, corev1.ConditionFalse, "KubeletHasSufficientMemory", "kubelet has sufficient memory available"},
		corev1.NodeDiskPressure:   {corev1.NodeDiskPressure, corev1.ConditionFalse, "KubeletHasNoDiskPressure", "kubelet has no disk pressure"},
		corev1.NodePIDPressure:    {corev1.NodePIDPressure, corev1.ConditionFalse, "KubeletHasSufficientPID", "kubelet has sufficient PID available"},
	}
	switch {
	case v.runtimeDown:
		want[corev1.NodeReady] = notReady("container runtime is down")
	case v.NeverReady:
		want[corev1.NodeReady] = notReady("container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady " +
			"message:Network plugin returns error: cni plugin not initialized")
	case v.registering:
		want[corev1.NodeReady] = notReady("CSINode is not yet initialized")
	}
	for t, c := range v.conditions {
		if c != nil || want[t] == nil {
			want[t] = c
		}
	}
	for _, t := range slices.Sorted(maps.Keys(want)) {
		status.Conditions = v.setCondition(status.Conditions, t, want[t])
	}
}

func notReady(message string) *Condition {
	return &Condition{corev1.NodeReady, corev1.ConditionFalse, "KubeletNotReady", message}
}

// setCondition sets a condition, or removes it if want is nil.
func (v view) setCondition(conditions []corev1.NodeCondition, t corev1.NodeConditionType, want *Condition) []corev1.NodeCondition {
	isIt := func(c corev1.NodeCondition) bool { return c.Type == t }
	if want == nil {
		return slices.DeleteFunc(conditions, isIt)
	}
	n := slices.IndexFunc(conditions, isIt)
	if n < 0 {
		n, conditions = len(conditions), append(conditions, corev1.NodeCondition{Type: t, LastHeartbeatTime: metav1.Now()})
	}
	c := &conditions[n]
	c.LastTransitionTime = v.stamp(*c, want.Status)
	c.Status, c.Reason, c.Message = want.Status, want.Reason, want.Message
	return conditions
}
