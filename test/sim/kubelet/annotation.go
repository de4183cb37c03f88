package kubelet

import corev1 "k8s.io/api/core/v1"

const (
	// FaultAnnotation on a Node breaks its machine with kubectl alone. The values are dead, hung, sick and recover.
	FaultAnnotation = "simulator/fault"
	// SickCondition is the condition that the value sick sets to False.
	SickCondition corev1.NodeConditionType = "KernelReady"
)

func (f *Fleet) applyFault(node, fault string) {
	m := f.Machine(node)
	if m == nil {
		return
	}
	switch fault {
	case "":
	case "dead":
		m.Kill()
	case "hung":
		m.Hang()
	case "sick":
		m.SetCondition(SickCondition, corev1.ConditionFalse, "SoftLockup", "asked for by "+FaultAnnotation)
	case "recover":
		m.Recover()
		m.update(m.cure)
	default:
		m.note(FaultAnnotation + " must be dead, hung, sick or recover, not " + fault)
	}
}
