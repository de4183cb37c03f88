// Package diagnosis says what is wrong with one machine, as a pure function of its objects and the time.
package diagnosis

import (
	"fmt"
	"slices"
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
	// Stuck means that the node has not initialized, or has lost its registration.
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
	Requested bool
	// Planned is set if nothing has failed, and the cloud has maintenance scheduled for EventAt.
	Planned    bool
	EventAt    time.Time
	DrainBound time.Duration
	Priority   int
}

// Detected reports whether the fault rests on a condition that we write ourselves.
func (f *Fault) Detected() bool {
	return f.Condition == v1alpha1.NodeInstanceHealthy || f.Condition == v1alpha1.NodePodsCanStart || f.Planned
}

// Substance stays the same for as long as the fault does: a detector may reword its message with each write. It may be
// asked of nil.
func (f *Fault) Substance() string {
	switch {
	case f == nil:
		return ""
	case f.Requested:
		return f.Detail
	}
	return fmt.Sprint(f.Kind, f.Reason, f.Condition, f.Flapping, lo.Ternary(f.Flapping, 0, f.DueAt.Unix()))
}

// Verdict is the state of one machine.
type Verdict struct {
	// Initialized is false while the machine boots or reboots.
	Initialized bool
	// Unhealthy is set as soon as a policy matches or a condition flaps, whether or not a repair is due.
	Unhealthy bool
	// UnhealthySince is when that began. Maintenance is no ill health.
	UnhealthySince time.Time
	// Fault is the worst fault that is due, or else the one that falls due first. A machine that is still booting has
	// its timeout here.
	Fault *Fault
	Due   bool
	// Requested is set if someone has asked for a repair, whichever fault is the worst.
	Requested bool
	// Ignored is set if the kubelet is silent, and the pool's policy is to ignore that.
	Ignored bool
	// LaunchFailed is set, since FailedAt, when the fault counts against the pool's ability to make healthy nodes.
	LaunchFailed bool
	FailedAt     time.Time
	// WellSince and ProvenAt are when the machine's probation began and ends. They are zero unless it is healthy.
	WellSince, ProvenAt time.Time
	// History is the stored one, brought up to date.
	History machine.History
	// RecheckAt is when time alone will change the verdict, or zero if it never will.
	RecheckAt time.Time
}

// Healthy reports whether the machine has initialized and shows no fault.
func (v Verdict) Healthy() bool {
	return v.Initialized && v.Fault == nil && !v.Ignored
}

// Failing reports whether the machine is unhealthy, or is due for more than maintenance.
func (v Verdict) Failing() bool {
	if v.Due && !v.Fault.Planned {
		return true
	}
	return v.Unhealthy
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

// Circumstances are what a machine's own objects do not show.
type Circumstances struct {
	// AwakeSince is when the controller began to lead, if that is known.
	AwakeSince time.Time
	// OnTrial is set if the machine was launched for a repair and has yet to take over, and Idle if it runs no workload.
	OnTrial, Idle bool
}

// Diagnose judges a NodeClaim and its Node, which may be nil.
func Diagnose(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, now time.Time) Verdict {
	return Circumstances{}.Diagnose(cfg, claim, node, now)
}

// Diagnose judges a machine in those circumstances.
func (c Circumstances) Diagnose(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, now time.Time) Verdict {
	// Upstream drops a reboot when its NodeClaim is deleted, and leaves the condition as it is.
	rebooting := machine.Is(claim, v1.ConditionTypeRebooting) && claim.DeletionTimestamp.IsZero()
	if rebooting || claim.Status.ProviderID == "" {
		return Verdict{} // upstream bounds both a reboot and a launch
	}
	v := c.examine(cfg, claim, node, now)
	if v.Healthy() {
		v.WellSince = lo.Latest(servingSince(claim, node, now), claim.CreationTimestamp.Time, lastChange(v.History))
		v.ProvenAt = v.WellSince.Add(cfg.Probation)
	}
	if v.Fault == nil {
		return v
	}
	if own := claim.Spec.TerminationGracePeriod; own != nil {
		v.Fault.DrainBound = min(v.Fault.DrainBound, own.Duration)
	}
	if node != nil && machine.Staying(claim) {
		v.Fault.DueAt = c.caughtUp(v.Fault, now)
		v.RecheckAt = times.Soonest(now, v.RecheckAt, v.Fault.DueAt)
	}
	v.Due = !v.Fault.DueAt.After(now)
	if at := c.launchFailsAt(cfg, claim, v); !at.IsZero() && !at.After(now) {
		v.LaunchFailed, v.FailedAt = true, at
	}
	return v
}

// examine finds the worst of a machine's faults.
func (c Circumstances) examine(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, now time.Time) Verdict {
	v, faults := findFaults(cfg, claim, node, now)
	for _, fault := range lo.ToSlicePtr(faults) {
		fault.Cordon = fault.Cordon && !v.Requested
		unfitAt := c.unfitAt(cfg, claim, fault)
		if c.Idle {
			fault.DueAt = times.First(fault.DueAt, unfitAt)
		}
		v.RecheckAt = times.Soonest(now, v.RecheckAt, fault.DueAt, unfitAt)
		if v.Fault == nil || worse(fault, v.Fault, now) {
			v.Fault = fault
		}
	}
	return v
}

func findFaults(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, now time.Time) (v Verdict, faults []Fault) {
	neverCameBack := machine.RebootFailed(claim) && !initialized(claim, node)
	v.Initialized = neverCameBack || initialized(claim, node)
	if v.Initialized && node == nil {
		node = missingNode(claim, now)
	}
	if !v.Initialized {
		faults = startupFaults(cfg, claim, node)
	} else if node != nil {
		v.History = observe(cfg, claim, node, now)
		faults = append(conditionFaults(cfg, claim, node, v.History, now), rejoinFaults(cfg, node)...)
		if neverCameBack {
			faults = append(faults, failedReboot(cfg, claim, node))
		}
		failures := lo.FilterMap(faults, func(f Fault, _ int) (time.Time, bool) { return f.Since, !f.Planned })
		v.Unhealthy, v.UnhealthySince = len(failures) > 0, lo.Latest(failures...)
		v.RecheckAt = historyExpiry(cfg, v.History, now)
	}
	requests := requestFaults(cfg, claim, node, v.Initialized, now)
	v.Requested, faults = len(requests) > 0, slices.Concat(faults, requests, endingFaults(claim))
	v.Ignored = v.Initialized && !v.Unhealthy && !v.Requested && machine.Ready(node) == corev1.ConditionUnknown
	return v, faults
}

// caughtUp returns when the fault is due. After a restart, upstream gets a moment to notice a Node that came up while
// nobody was looking, and our detectors one to take back what is no longer so.
func (c Circumstances) caughtUp(fault *Fault, now time.Time) time.Time {
	const moment = 10 * time.Second
	until := c.AwakeSince.Add(moment)
	if fault.Requested || !until.After(now) {
		return fault.DueAt
	}
	stale := fault.Detected() && fault.DueAt.Before(c.AwakeSince)
	if stale || fault.Kind == Stuck {
		return lo.Latest(fault.DueAt, until)
	}
	return fault.DueAt
}

// unfitAt returns when a fault that began in probation has failed a replacement, however long it is tolerated. Otherwise
// one that never becomes fit would hold a slot for ever, or be launched again without end.
func (c Circumstances) unfitAt(cfg *nodepool.Config, claim *v1.NodeClaim, fault *Fault) time.Time {
	if !c.OnTrial || fault.Kind == Stuck || fault.Requested || fault.Planned || !inProbation(cfg, claim, fault) {
		return time.Time{}
	}
	return fault.Since.Add(cfg.Probation)
}

func inProbation(cfg *nodepool.Config, claim *v1.NodeClaim, fault *Fault) bool {
	return fault.Since.Before(machine.Since(claim, v1.ConditionTypeInitialized).Add(cfg.Probation))
}

// launchFailsAt returns when the machine's fault makes it a failed launch, or the zero time if it never will.
func (c Circumstances) launchFailsAt(cfg *nodepool.Config, claim *v1.NodeClaim, v Verdict) time.Time {
	switch {
	case !rebootedAt(claim).IsZero(), v.Fault.Planned:
		return time.Time{}
	case v.Fault.Requested && !v.Initialized:
		// Or a tool that asks for the repair of every booting node would have them launched without end. A request has no
		// date, so the machine's last progress stands in.
		return lo.Latest(claim.CreationTimestamp.Time, machine.Since(claim, v1.ConditionTypeRegistered))
	case v.Fault.Requested, v.Initialized && !inProbation(cfg, claim, v.Fault):
		return time.Time{}
	}
	return times.First(v.Fault.DueAt, c.unfitAt(cfg, claim, v.Fault))
}

// worse orders faults: those that are due by how much they ask for, and the rest by when they fall due.
func worse(a, b *Fault, now time.Time) bool {
	switch {
	case a.DueAt.After(now), b.DueAt.After(now):
	case a.Cordon != b.Cordon:
		return b.Cordon
	case a.Planned && !b.Planned: // flapping forces no drain, and maintenance must in the end
		return b.Flapping
	case a.Planned != b.Planned:
		return !a.Flapping
	case a.Reboot != b.Reboot:
		return b.Reboot
	case (a.Kind == Dead) != (b.Kind == Dead):
		return a.Kind == Dead
	case a.Flapping != b.Flapping:
		return b.Flapping
	case a.Priority != b.Priority:
		return a.Priority > b.Priority
	}
	return a.DueAt.Before(b.DueAt)
}

// initialized also believes the Node's label, because an unlocked patch upstream can put the condition back to Unknown.
func initialized(claim *v1.NodeClaim, node *corev1.Node) bool {
	switch machine.Condition(claim.Status.Conditions, v1.ConditionTypeInitialized).Status {
	case metav1.ConditionTrue:
		return true
	case metav1.ConditionFalse:
		return false
	}
	return machine.LabelledInitialized(node)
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
	return machine.LastReboot(claim).LastTransitionTime.Time
}

func requestFaults(cfg *nodepool.Config, claim *v1.NodeClaim, node *corev1.Node, initialized bool, now time.Time) []Fault {
	why, ok := machine.Annotation(claim, node, v1alpha1.RequestedAnnotationKey)
	inherited := cfg.TemplateRequest != nil && *cfg.TemplateRequest == why
	if !ok || inherited {
		return nil
	}
	fault := Fault{
		Kind: Sick, Reason: v1alpha1.ReasonUnhealthy, Detail: "repair requested: " + text.Clean(why, text.Quote),
		Since: now, DueAt: now, Requested: true, DrainBound: cfg.DrainBound,
	}
	if !initialized {
		fault.Kind = Stuck
	} else if machine.Ready(node) == corev1.ConditionUnknown {
		fault.Kind = Dead
	}
	return []Fault{fault}
}
