package decide

import (
	"cmp"
	"time"

	"github.com/samber/lo"
	storagev1 "k8s.io/api/storage/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// MayRemove reports whether repair may hasten a machine's removal. It needs no budget, as the machine is lost already.
func MayRemove(m machine.Machine, pool *nodepool.Pool) bool {
	return pool.Enabled() && Forbidden(m, pool) == ""
}

// MustFence reports whether a deleting machine has no kubelet to drain it, or to stop what is left on it as its
// instance goes. While it has something to lose, the plan must have cleared it.
func MustFence(m machine.Machine, pool *nodepool.Pool, now time.Time) bool {
	if terminating(m) && m.Silent() && !m.Carries().Empty() {
		return true
	}
	if shutdownStalled(m, pool, now) {
		return true
	}
	verdict := diagnosis.Diagnose(pool.Config, m.Claim, m.Node, now)
	if !fenceable(m, verdict) {
		return false
	}
	if !m.HasClaim() { // no plan has it, and stock collects its instance as an orphan
		return !keptForVolumes(m, pool, verdict)
	}
	return doomed(m) || m.Carries().Idle()
}

// shutdownStalled reports whether an instance has had its time to shut down, which stock never forces. No toleration can
// bound that wait: the silence of a machine that shuts down is no fault, and so its start is not stored.
func shutdownStalled(m machine.Machine, pool *nodepool.Pool, now time.Time) bool {
	unheard := m.Node == nil || m.Silent()
	return unheard && terminating(m) && now.Sub(machine.Since(m.Claim, v1.ConditionTypeInstanceTerminating)) >= finite(pool.Config.DrainBound)
}

// OwnsDrain reports whether a deleting machine must be kept from stock's termination, which would end it with pods that
// still serve, or force them out at a deadline that cannot be taken back.
func OwnsDrain(m machine.Machine, pool *nodepool.Pool, now time.Time) bool {
	if machine.RepairOf.Get(m.Claim) == nil || doomed(m) {
		return false
	}
	if pool.LeftToStock() || !pool.OptedIn() {
		return false
	}
	return m.Carries().Workload || keptForVolumes(m, pool, diagnosis.Diagnose(pool.Config, m.Claim, m.Node, now))
}

// drainDeadline returns until when a leaving machine's pods are protected, and the most grace that they get after that.
// It is zero unless a fault is there now: a node that is well again is drained as politely as any other.
func drainDeadline(m machine.Machine, v diagnosis.Verdict) (deadline time.Time, bound time.Duration) {
	began := drainBegan(m)
	if v.Due {
		deadline, bound = faultDeadline(v.Fault, began), v.Fault.DrainBound
	}
	own := m.Claim.Spec.TerminationGracePeriod
	if own == nil || machine.RepairOf.Get(m.Claim) == nil {
		return deadline, bound
	}
	if stocks := began.Add(own.Duration); deadline.IsZero() || !deadline.Before(stocks) {
		return stocks, own.Duration // as stock would, were the drain its own
	}
	return deadline, bound
}

// faultDeadline returns when a fault that is due forces a drain that began then, or the zero time if it never does.
func faultDeadline(fault *diagnosis.Fault, began time.Time) time.Time {
	switch {
	case fault.Cordon, fault.DrainBound == nodepool.Never, fault.Planned && fault.EventAt.IsZero():
		return time.Time{}
	case fault.Requested: // which is always due just now
		return began.Add(fault.DrainBound)
	case fault.Planned:
		return lo.Latest(lo.Latest(began, fault.DueAt).Add(fault.DrainBound), nearAt(fault))
	}
	return lo.Latest(began, fault.DueAt).Add(fault.DrainBound)
}

func drainBegan(m machine.Machine) time.Time {
	if p := machine.PreservationOf.Get(m.Claim); p != nil && !p.Parked() {
		return p.DrainBy.Add(-machine.RepairOf.Value(m.Claim).DrainBound.Truncate(time.Second)) // as DrainBy is stored
	}
	return lo.FromPtr(cmp.Or(m.Claim.DeletionTimestamp, lo.FromPtr(m.Node).DeletionTimestamp)).Time
}

// DrainEnd returns when a deleting machine's drain is forced as things stand, by repair or by stock, or the zero time.
func DrainEnd(m machine.Machine, pool *nodepool.Pool, now time.Time) time.Time {
	var ours, stocks time.Time
	if !OwnsDrain(m, pool, now) {
		stocks = m.Deadline()
	}
	if MayRemove(m, pool) {
		verdict := diagnosis.Diagnose(pool.Config, m.Claim, m.Node, now)
		if !keptForVolumes(m, pool, verdict) {
			ours, _ = drainDeadline(m, verdict)
		}
	}
	return times.First(ours, stocks)
}

// StockDeadline returns the deadline that ends stock's wait for a deleting machine's DaemonSets and volumes. It cannot be
// taken back, so it is zero until it has come, and while stock could use it on a workload.
func StockDeadline(m machine.Machine, pool *nodepool.Pool, now time.Time) time.Time {
	drained := machine.Is(m.Claim, v1.ConditionTypeDrained)
	if !drained && m.Carries().Workload && !m.Cleared() {
		return time.Time{}
	}
	deadline := DrainEnd(m, pool, now)
	if drained && !machine.Is(m.Claim, v1.ConditionTypeVolumesDetached) {
		deadline = times.First(deadline, DetachEnd(m, pool))
	}
	if deadline.After(now) {
		return time.Time{}
	}
	return deadline
}

// DetachEnd returns how long a drained machine waits for its volumes.
func DetachEnd(m machine.Machine, pool *nodepool.Pool) time.Time {
	return machine.Since(m.Claim, v1.ConditionTypeDrained).Add(finite(pool.Config.DrainBound))
}

// finite returns the bound for a wait in which Never would protect no pod.
func finite(bound time.Duration) time.Duration {
	if bound == nodepool.Never {
		return nodepool.DefaultDrainBound
	}
	return bound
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
