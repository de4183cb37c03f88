package decide

import (
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// MayRemove reports whether repair may hasten a machine's removal. It needs no budget, as the machine is lost already.
func MayRemove(m machine.Machine, pool *nodepool.Pool) bool {
	return pool.Enabled() && Forbidden(m, pool) == ""
}

// MustFence reports whether a deleting machine has no kubelet to drain it, or to stop what is left on it as its
// instance goes.
func MustFence(m machine.Machine, cfg *nodepool.Config, now time.Time) bool {
	verdict, silent := diagnosis.Diagnose(cfg, m.Claim, m.Node, now), machine.Ready(m.Node) == corev1.ConditionUnknown
	terminating := machine.Is(m.Claim, v1.ConditionTypeInstanceTerminating)
	// What kept a machine from joining may also hang its shutdown, which stock never forces.
	if verdict.Due && (verdict.Fault.Kind == diagnosis.Dead || verdict.Fault.Kind == diagnosis.Stuck && (silent || m.Node == nil && terminating)) {
		return true
	}
	return silent && terminating && !m.Carries().Empty()
}

// DrainDeadline returns when a deleting machine's drain must end, or zero if nothing bounds it yet.
func DrainDeadline(m machine.Machine, cfg *nodepool.Config, deletedAt, now time.Time) time.Time {
	verdict := diagnosis.Diagnose(cfg, m.Claim, m.Node, now)
	if keptForVolumes(m, cfg, verdict) && !machine.Is(m.Claim, v1.ConditionTypeDrained) {
		return time.Time{} // whoever deleted it did not ask to override a PDB
	}
	if preservation := machine.PreservationOf.Get(m.Claim); preservation != nil && !preservation.Parked() {
		return preservation.DrainBy.Time
	}
	if repair := machine.RepairOf.Get(m.Claim); repair != nil && !repair.Prewarm {
		return deletedAt.Add(repair.DrainBound.Duration)
	}
	if verdict.Due && verdict.Fault.Kind == diagnosis.Stuck {
		return deletedAt.Add(verdict.Fault.DrainBound)
	}
	// The rest were deleted for some other reason. A deadline cannot be taken back, so theirs is set only once it has
	// come: until then the node may recover, and its PDBs must hold.
	var bounds []time.Time
	if verdict.Due {
		bounds = append(bounds, lo.Latest(deletedAt, lo.Ternary(verdict.Fault.Requested, deletedAt, verdict.Fault.DueAt)).Add(verdict.Fault.DrainBound))
	}
	if machine.Is(m.Claim, v1.ConditionTypeDrained) && !machine.Is(m.Claim, v1.ConditionTypeVolumesDetached) {
		bounds = append(bounds, machine.Since(m.Claim, v1.ConditionTypeDrained).Add(cfg.DrainBound))
	}
	if first := lo.Earliest(bounds...); !first.After(now) {
		return first
	}
	return time.Time{}
}

// DetachBound is how long a fenced Node is kept for its volumes to be detached. Kubernetes begins that at once only
// while the Node exists, so until it has begun the wait is the longest.
func DetachBound(pool *nodepool.Pool, attachments []*storagev1.VolumeAttachment) time.Duration {
	const shortest, longest = 15 * time.Second, 2 * time.Minute
	if !pool.OptedIn() || lo.SomeBy(attachments, func(a *storagev1.VolumeAttachment) bool { return a.DeletionTimestamp.IsZero() }) {
		return longest
	}
	return lo.Clamp(pool.Config.DrainBound, shortest, longest)
}
