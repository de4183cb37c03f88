package termination

import (
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/config"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

// mustFence reports whether a deleting machine has no kubelet to drain it, or to stop what is left on it as its
// instance goes.
func mustFence(m plan.Machine, verdict diagnosis.Verdict, load plan.Load) bool {
	silent := objects.Ready(m.Node) == corev1.ConditionUnknown
	if verdict.Due && (verdict.Fault.Kind == diagnosis.Dead || verdict.Fault.Kind == diagnosis.Stuck && silent) {
		return true
	}
	return silent && objects.Is(m.Claim, v1.ConditionTypeInstanceTerminating) && load != plan.Load{}
}

// drainDeadline returns when a deleting machine's drain must end, or zero if nothing bounds it yet.
func drainDeadline(m plan.Machine, cfg *config.Config, verdict diagnosis.Verdict, now time.Time) time.Time {
	deletedAt := m.Node.DeletionTimestamp.Time
	if preservation := stored.PreservationOf.Get(m.Claim); preservation != nil && !preservation.Parked() {
		return preservation.DrainBy.Time
	}
	if repair := stored.RepairOf.Get(m.Claim); repair != nil && !repair.Prewarm {
		return deletedAt.Add(repair.DrainBound.Duration)
	}
	if verdict.Due && verdict.Fault.Kind == diagnosis.Stuck {
		return deletedAt.Add(verdict.Fault.DrainBound)
	}
	// The rest were deleted for some other reason. A deadline cannot be taken back, so theirs is set only once it has
	// come: until then the node may recover, and its PDBs must hold.
	var bounds []time.Time
	if verdict.Due {
		bounds = append(bounds, objects.Latest(deletedAt, lo.Ternary(verdict.Fault.Requested, deletedAt, verdict.Fault.DueAt)).Add(verdict.Fault.DrainBound))
	}
	if objects.Is(m.Claim, v1.ConditionTypeDrained) && !objects.Is(m.Claim, v1.ConditionTypeVolumesDetached) {
		bounds = append(bounds, objects.Since(m.Claim, v1.ConditionTypeDrained).Add(cfg.DrainBound))
	}
	if first := lo.Earliest(bounds...); !first.After(now) {
		return first
	}
	return time.Time{}
}

// detachBound is how long a fenced Node is kept for its volumes to be detached. Kubernetes begins that at once only
// while the Node exists, so until it has begun the wait is the longest.
func detachBound(pool *plan.Pool, attachments []*storagev1.VolumeAttachment) time.Duration {
	const shortest, longest = 15 * time.Second, 2 * time.Minute
	if !pool.Ours() || lo.SomeBy(attachments, func(a *storagev1.VolumeAttachment) bool { return a.DeletionTimestamp.IsZero() }) {
		return longest
	}
	return lo.Clamp(pool.Config.DrainBound, shortest, longest)
}

// deadlineOf returns when the NodeClaim's drain must end, or the zero time.
func deadlineOf(claim *v1.NodeClaim) time.Time {
	deadline, _ := time.Parse(time.RFC3339, claim.Annotations[v1.NodeClaimTerminationTimestampAnnotationKey])
	return deadline
}
