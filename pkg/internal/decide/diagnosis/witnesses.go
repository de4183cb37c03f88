package diagnosis

import (
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// withCloudsWord weighs the InstanceHealthy fault against the kubelet's silence. Two witnesses that agree need no
// toleration, and neither does a machine that is off. That replaces only the built-in waits: a pool's own InstanceHealthy
// policy decides such a machine alone, and failing that its own Ready policy does.
func withCloudsWord(cfg *nodepool.Config, node *corev1.Node, faults []Fault) []Fault {
	instance, ready := nodeutils.GetCondition(node, v1alpha1.NodeInstanceHealthy), nodeutils.GetCondition(node, corev1.NodeReady)
	i := slices.IndexFunc(faults, about(v1alpha1.NodeInstanceHealthy))
	if i < 0 || !(machine.Machine{Node: node}).ConfirmedDead() {
		return faults
	}
	fault, found := faults[i], fencing.Fault(instance.Reason)
	silence, silent := lo.Find(faults, about(corev1.NodeReady))
	if ready.Status != corev1.ConditionUnknown { // as it soon will be
		ready, silent = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, Reason: "NodeStatusUnknown"}, false
	}
	switch {
	case cfg.Decides(instance):
	case cfg.Decides(ready):
		return slices.Delete(faults, i, i+1)
	case found.Off():
		fault.DueAt = fault.Since
	default:
		fault.DueAt = lo.Latest(fault.Since, silence.Since)
	}
	if silent {
		fault.Since, fault.Detail = lo.Earliest(fault.Since, silence.Since), fault.Detail+", and "+silence.Detail
	}
	if found == fencing.FaultTerminated {
		fault.Reason = v1alpha1.ReasonInstanceGone
	}
	fault.Kind, fault.Reboot = Dead, fault.Reboot && !found.Off() // a cloud reboots only what runs
	faults[i] = fault
	return slices.DeleteFunc(faults, about(corev1.NodeReady))
}

func about(condition corev1.NodeConditionType) func(Fault) bool {
	return func(f Fault) bool { return f.Condition == condition && !f.Flapping }
}

// endingFaults is the fault of a machine that was deleted because the cloud said that it is going. That explains it, and
// forces nothing: the notice may be an old one, and the monitor soon says whether the instance is off.
func endingFaults(claim *v1.NodeClaim) []Fault {
	how := machine.EndingOf.Value(claim)
	if how == "" || how == fencing.Reclaimed || claim.DeletionTimestamp.IsZero() {
		return nil
	}
	at := claim.DeletionTimestamp.Time
	return []Fault{{
		Kind: Sick, Reason: v1alpha1.ReasonInterrupted, Detail: "the cloud announced that the instance is " + strings.ToLower(text.Clean(string(how), text.Quote)),
		Since: at, DueAt: at, DrainBound: nodepool.Never, Priority: -1,
	}}
}
