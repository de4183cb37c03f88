package view

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

func TestEchoesOfConditionsAreRoutineWhateverTheySay(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: "KernelReady", Status: corev1.ConditionTrue}}}}
	subject := Subject{Machine: &machine.Machine{Claim: &v1.NodeClaim{}, Node: node}}
	for _, c := range []struct {
		source, reason string
		routine        bool
	}{
		{"karpenter", "Drained", true}, {"karpenter", "KernelReady", true}, {"karpenter", "Rebooting", true},
		{"karpenter-repair", "Rebooting", false}, {"karpenter", "FailedDraining", false},
	} {
		entries := Timeline(subject, []corev1.Event{{Source: corev1.EventSource{Component: c.source}, Reason: c.reason, Message: "any words"}})
		if len(entries) != 1 || entries[0].Routine != c.routine {
			t.Errorf("%+v: got %+v", c, entries)
		}
	}
}
