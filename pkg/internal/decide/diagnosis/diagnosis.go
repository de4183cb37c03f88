// Package diagnosis says what is wrong with one machine, as a pure function of its objects and the time.
package diagnosis

import (
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// Kind decides how a machine is repaired.
type Kind string

// The kinds of fault.
const (
	// Dead means that the kubelet is silent, and so cannot drain anything.
	Dead Kind = "Dead"
	// Sick means that the node may still be serving.
	Sick Kind = "Sick"
	// Stuck means that the node has not initialized.
	Stuck Kind = "Stuck"
)

// Fault is a reason to repair a machine, now or once its time is up.
type Fault struct {
	Kind   Kind
	Reason v1alpha1.TerminationReason
	// Detail is bounded, printable text.
	Detail string
	// Condition is the Node's condition behind the fault, if there is one.
	Condition corev1.NodeConditionType
	Since     time.Time
	DueAt     time.Time
	Reboot    bool
	// Cordon is set if the machine is only to get no new pods, until it is empty.
	Cordon   bool
	Flapping bool
	// Requested is set when someone asked for the repair.
	Requested  bool
	DrainBound time.Duration
	Priority   int
}

// Detected reports whether the fault rests on a condition that we write ourselves.
func (f *Fault) Detected() bool {
	return f.Condition == v1alpha1.NodeInstanceHealthy || f.Condition == v1alpha1.NodePodsCanStart
}

// Verdict is the state of one machine.
type Verdict struct {
	// Initialized is false while the machine boots or reboots.
	Initialized bool
	// Unhealthy is set as soon as a policy matches or a condition flaps, whether or not a repair is due.
	Unhealthy bool
	// Fault is the worst fault that is due, or else the one that falls due first. A machine that is still booting has
	// its timeout here.
	Fault *Fault
	Due   bool
	// Requested is set if someone has asked for a repair, whichever fault is the worst.
	Requested bool
	// LaunchFailed is set when the fault is due and counts against the pool's ability to make healthy nodes.
	LaunchFailed bool
	// ProvenAt is when the machine passes, or passed, probation. It is zero unless it is initialized and healthy.
	ProvenAt time.Time
	// ReturnedAt is when a silent kubelet last came back by itself.
	ReturnedAt time.Time
	// History is the stored one, brought up to date.
	History machine.History
	// RecheckAt is when time alone will change the verdict, or zero if it never will.
	RecheckAt time.Time
}

// Healthy reports whether the machine has initialized and shows no fault.
func (v Verdict) Healthy() bool {
	return v.Initialized && v.Fault == nil
}

// Proven reports whether the machine has been healthy for the whole of probation.
func (v Verdict) Proven(now time.Time) bool {
	return v.Healthy() && !v.ProvenAt.After(now)
}

// Dead reports whether the machine is due for fencing.
func (v Verdict) Dead() bool {
	return v.Due && v.Fault.Kind == Dead && !v.Fault.Reboot
}

// BeforeReboot judges a machine as if its reboot had not been asked for.
func BeforeReboot(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, now time.Time) Verdict {
	before := *claim
	before.Status.Conditions = lo.Reject(claim.Status.Conditions, func(c status.Condition, _ int) bool { return c.Type == v1.ConditionTypeRebooting })
	return Diagnose(cfg, &before, node, now)
}

// Diagnose judges a NodeClaim and its Node, which may be nil.
func Diagnose(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, now time.Time) Verdict {
	// Upstream drops a reboot when its NodeClaim is deleted, and leaves the condition as it is.
	if machine.Is(claim, v1.ConditionTypeRebooting) && claim.DeletionTimestamp.IsZero() || claim.Status.ProviderID == "" {
		return Verdict{} // upstream bounds both a reboot and a launch
	}
	var v Verdict
	var faults []Fault
	neverCameBack := machine.RebootFailed(claim) && !initialized(claim, node)
	v.Initialized = neverCameBack || initialized(claim, node)
	if v.Initialized && node == nil {
		node = missingNode(claim, now)
	}
	if !v.Initialized {
		faults = startupFaults(cfg, claim, node)
	} else if node != nil {
		v.History = observe(cfg, claim, node, now)
		faults = conditionFaults(cfg, claim, node, v.History, now)
		if neverCameBack {
			faults = append(faults, failedReboot(cfg, claim, node))
		}
		v.Unhealthy = len(faults) > 0
		v.ReturnedAt = v.History[corev1.NodeReady].ReturnedAt.Time
		v.RecheckAt = historyExpiry(cfg, v.History, now)
	}
	requests := requestFaults(cfg, claim, node, v.Initialized, now)
	faults, v.Requested = append(faults, requests...), len(requests) > 0
	for i := range faults {
		faults[i].Cordon = faults[i].Cordon && !v.Requested
		v.RecheckAt = times.Soonest(now, v.RecheckAt, faults[i].DueAt)
		if v.Fault == nil || worse(&faults[i], v.Fault, now) {
			v.Fault = &faults[i]
		}
	}
	initializedAt := machine.Since(claim, v1.ConditionTypeInitialized)
	if v.Fault == nil {
		if v.Initialized {
			v.ProvenAt = lo.Latest(servingSince(claim, node, now), claim.CreationTimestamp.Time, lastChange(v.History)).Add(cfg.Probation)
		}
		return v
	}
	if own := claim.Spec.TerminationGracePeriod; own != nil {
		v.Fault.DrainBound = min(v.Fault.DrainBound, own.Duration)
	}
	v.Due = !v.Fault.DueAt.After(now)
	v.LaunchFailed = v.Due && !v.Fault.Requested && rebootedAt(claim).IsZero() &&
		(!v.Initialized || v.Fault.Since.Before(initializedAt.Add(cfg.Probation)))
	return v
}

// worse orders faults: those that are due by how much they ask for, and the rest by when they fall due.
func worse(a, b *Fault, now time.Time) bool {
	aDue, bDue := !a.DueAt.After(now), !b.DueAt.After(now)
	switch {
	case aDue != bDue:
		return aDue
	case aDue && a.Cordon != b.Cordon:
		return b.Cordon
	case aDue && a.Reboot != b.Reboot:
		return b.Reboot
	case aDue && (a.Kind == Dead) != (b.Kind == Dead):
		return a.Kind == Dead
	case aDue && a.Flapping != b.Flapping:
		return b.Flapping
	case aDue && a.Priority != b.Priority:
		return a.Priority > b.Priority
	}
	return a.DueAt.Before(b.DueAt)
}

// initialized also believes the Node's label, because an unlocked patch upstream can put the condition back to Unknown.
func initialized(claim *v1.NodeClaim, node *corev1.Node) bool {
	status := machine.Condition(claim.Status.Conditions, v1.ConditionTypeInitialized).Status
	return status == metav1.ConditionTrue ||
		status != metav1.ConditionFalse && node != nil && node.Labels[v1.NodeInitializedLabelKey] == "true"
}

// servingSince returns when the machine initialized. Upstream labels the Node before it sets the condition, and in
// between that moment is now.
func servingSince(claim *v1.NodeClaim, node *corev1.Node, now time.Time) time.Time {
	if !machine.Is(claim, v1.ConditionTypeInitialized) && machine.Ready(node) == corev1.ConditionTrue {
		return now
	}
	return machine.Since(claim, v1.ConditionTypeInitialized)
}

// rebootedAt returns when the last reboot ended, or the zero time.
func rebootedAt(claim *v1.NodeClaim) time.Time {
	return machine.Condition(claim.Status.Conditions, v1.ConditionTypeRebooting).LastTransitionTime.Time
}

func requestFaults(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, initialized bool, now time.Time) []Fault {
	why, ok := machine.Annotation(claim, node, v1alpha1.RequestedAnnotationKey)
	if !ok || cfg.TemplateRequest != nil && *cfg.TemplateRequest == why {
		return nil
	}
	fault := Fault{
		Kind: Sick, Reason: v1alpha1.ReasonUnhealthy, Detail: "repair requested: " + text.Clean(why, text.Quote),
		Since: now, DueAt: now, Requested: true, DrainBound: cfg.DrainBound,
	}
	if !initialized {
		fault.Kind = Stuck
	} else if node != nil && silent(cfg, node) {
		fault.Kind = Dead
	}
	return []Fault{fault}
}
