package decide

import (
	"cmp"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// keptForVolumes reports whether only a person may end the machine, as its local volumes would go with it. That rules
// out a reboot too: upstream deletes a node whose reboot fails.
func keptForVolumes(m machine.Machine, cfg *nodepool.Config, v diagnosis.Verdict) bool {
	if len(m.Carries().Local) == 0 || cfg.LocalVolumes == v1alpha1.LocalVolumesRelease || v.Requested {
		return false
	}
	kind := lo.FromPtr(v.Fault).Kind
	return kind != diagnosis.Dead && (kind != diagnosis.Stuck || machine.Ready(m.Node) != corev1.ConditionUnknown)
}

func (s *subject) keptForVolumes() bool {
	return s.pool.OptedIn() && keptForVolumes(s.Machine, s.pool.Config, s.verdict)
}

// ReleasesClaims reports whether the pool has the local claims of its ended machines deleted.
func ReleasesClaims(pool *nodepool.Pool) bool {
	return pool.Enabled() && !pool.Paused() && choseRelease(pool)
}

func choseRelease(pool *nodepool.Pool) bool {
	return pool.OptedIn() && pool.Config.LocalVolumes == v1alpha1.LocalVolumesRelease
}

// BudgetBinds reports whether the pod's PodDisruptionBudget holds even past the deadline of its node's drain. The pod is
// about to lose its data, so that budget is all that keeps the other replicas from losing theirs at the same time.
func BudgetBinds(pod *corev1.Pod, m machine.Machine, pool *nodepool.Pool) bool {
	if !pod.DeletionTimestamp.IsZero() || !machine.Uses(pod, m.Carries().Local) {
		return false
	}
	if machine.RepairOf.Get(m.Claim) == nil {
		return pool.Enabled() && choseRelease(pool)
	}
	// A repair's deadline cannot be taken back, so turning Release or repair off must not let it loose.
	_, requested := machine.Annotation(m.Claim, m.Node, v1alpha1.RequestedAnnotationKey)
	return !requested || choseRelease(pool)
}

func (s Step) describeVolumes() string {
	return fmt.Sprintf("the local volumes of %s would be lost with it, until a person runs `kubectl repair request %s --reason TEXT`",
		text.List(machine.ClaimNames(s.Carries().Local)), cmp.Or(lo.FromPtr(s.Node).Name, s.Claim.Name))
}
