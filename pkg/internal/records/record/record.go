// Package record builds NodeTerminations, as pure functions of a machine's objects.
package record

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	maxPods         = 50
	maxEvidence     = 10
	maxReplacements = 20
)

// Name is the same for a machine in every process, so that it cannot be recorded twice. NodeClaims' names recur, and
// an orphaned instance has none.
func Name(claim *v1.NodeClaim) string {
	base, identity := claim.Name, string(claim.UID)
	if identity == "" {
		base, identity = InstanceID(claim.Status.ProviderID), claim.Status.ProviderID
	}
	base = lo.Substring(base, 0, 200)
	if len(validation.IsDNS1123Subdomain(base)) > 0 {
		base = "machine"
	}
	sum := sha256.Sum256([]byte(identity))
	return fmt.Sprintf("%s-%x", base, sum[:4])
}

// AddInstance completes the record of a NodeClaim that was deleted before its launch had finished.
func AddInstance(r *v1alpha1.NodeTerminationSpec, later v1alpha1.NodeTerminationSpec) {
	if r.ProviderID == "" && later.ProviderID != "" {
		r.ProviderID, r.ImageID, r.InstanceType, r.Zone, r.CapacityType = later.ProviderID, later.ImageID, later.InstanceType, later.Zone, later.CapacityType
	}
}

// Fatal reports whether an incident's outcome is that its machine was taken out of service for good.
func Fatal(outcome v1alpha1.Outcome) bool {
	return outcome == v1alpha1.OutcomeReplaced || outcome == v1alpha1.OutcomeRemoved
}

// InstanceID returns the last part of a provider ID.
func InstanceID(providerID string) string {
	return providerID[strings.LastIndex(providerID, "/")+1:]
}

// New returns the record of a machine whose end has just been decided.
func New(m machine.Machine, cause machine.Cause, pods []*corev1.Pod) *v1alpha1.NodeTermination {
	claim, names := m.Claim, Workload(pods)
	r := &v1alpha1.NodeTermination{ObjectMeta: metav1.ObjectMeta{Name: Name(claim)}, Spec: v1alpha1.NodeTerminationSpec{
		Reason:    v1alpha1.TerminationReason(text.Clean(string(cause.Reason), text.Quote)),
		Detail:    text.Outside(cause.Detail, text.Message),
		Initiator: text.Clean(cause.Initiator, text.Quote), Time: cause.At,
		Node: claim.Status.NodeName, NodePool: m.PoolName(), ProviderID: claim.Status.ProviderID, ImageID: claim.Status.ImageID,
		InstanceType: claim.Labels[corev1.LabelInstanceTypeStable], Zone: m.Zone(), CapacityType: claim.Labels[v1.CapacityTypeLabelKey],
		Evidence: EvidenceOf(m), Pods: lo.Slice(names, 0, maxPods), PodCount: int32(len(names)),
		Replacements: lo.Slice(cause.Replacements, 0, maxReplacements),
	}}
	if claim.UID != "" {
		r.Spec.NodeClaim = claim.Name
	}
	if m.Node != nil {
		r.Spec.Node = m.Node.Name
	}
	if !claim.CreationTimestamp.IsZero() {
		r.Spec.Age.Duration = max(cause.At.Sub(claim.CreationTimestamp.Time), 0).Round(time.Second)
	}
	// An orphan's pool comes from a tag, which may hold anything.
	if pool := m.PoolName(); pool != "" && len(validation.IsValidLabelValue(pool)) == 0 {
		r.Labels = map[string]string{v1.NodePoolLabelKey: pool}
	}
	r.Spec.Steps = Merge(StepsOf(m), At(v1alpha1.StepUnhealthy, cause.UnhealthySince.Time), At(v1alpha1.StepDue, cause.DueAt.Time), At(v1alpha1.StepDeleted, cause.At.Time))
	return r
}

// Workload names the pods as namespace/name, in order, leaving out those of DaemonSets.
func Workload(pods []*corev1.Pod) []string {
	names := lo.FilterMap(pods, func(p *corev1.Pod, _ int) (string, bool) { return machine.PodName(p), machine.IsWorkload(p) })
	slices.Sort(names)
	return names
}

// EvidenceOf lists the conditions that are not well. By convention those named for readiness should be True, and all
// others name a problem.
func EvidenceOf(m machine.Machine) []v1alpha1.Evidence {
	var all []v1alpha1.Evidence
	add := func(kind, status, reason, message string, since metav1.Time) {
		all = append(all, v1alpha1.Evidence{
			Type: text.Clean(kind, text.Quote), Status: text.Clean(status, text.Quote), Reason: text.Clean(reason, text.Quote),
			Message: text.Outside(message, text.Quote), Since: since,
		})
	}
	history := machine.HistoryOf.Value(m.Claim)
	for _, c := range lo.FromPtr(m.Node).Status.Conditions {
		unready := strings.HasSuffix(string(c.Type), "Ready") != (c.Status == corev1.ConditionTrue)
		if _, matched := history[c.Type]; matched || unready {
			add(string(c.Type), string(c.Status), c.Reason, c.Message, c.LastTransitionTime)
		}
	}
	for _, c := range m.Claim.Status.Conditions {
		starting := c.Type == v1.ConditionTypeLaunched || c.Type == v1.ConditionTypeRegistered || c.Type == v1.ConditionTypeInitialized
		stuck := starting && !c.IsTrue()
		if stuck || c.Type == v1.ConditionTypeDrifted || c.Type == v1.ConditionTypeRebooting {
			add(c.Type, string(c.Status), c.Reason, c.Message, c.LastTransitionTime)
		}
	}
	return lo.Slice(all, 0, maxEvidence)
}

// At returns the step, or nothing if the time is zero.
func At(name v1alpha1.StepName, t time.Time) []v1alpha1.Step {
	if t.IsZero() {
		return nil
	}
	return []v1alpha1.Step{{Name: name, Time: metav1.NewTime(t.Truncate(time.Second))}}
}

// StepsOf returns the steps that a machine's objects show.
func StepsOf(m machine.Machine) []v1alpha1.Step {
	fence := machine.FenceOf.Value(cmp.Or(m.Node, &corev1.Node{}))
	since := func(condition string) time.Time { return machine.Since(m.Claim, condition) }
	steps := Merge(
		At(v1alpha1.StepCreated, m.Claim.CreationTimestamp.Time),
		At(v1alpha1.StepLaunched, since(v1.ConditionTypeLaunched)),
		At(v1alpha1.StepRegistered, since(v1.ConditionTypeRegistered)),
		At(v1alpha1.StepInitialized, since(v1.ConditionTypeInitialized)),
		At(v1alpha1.StepRepairStarted, machine.RepairOf.Value(m.Claim).StartedAt.Time),
		At(v1alpha1.StepInstanceTerminating, fence.TerminatingAt),
		At(v1alpha1.StepInstanceTerminating, since(v1.ConditionTypeInstanceTerminating)),
		At(v1alpha1.StepInstanceGone, fence.GoneAt),
		At(v1alpha1.StepPodsReleased, fence.ReleasedAt),
	)
	if !fence.GoneAt.IsZero() {
		return steps // stock goes through the motions of a drain afterwards
	}
	return Merge(steps, At(v1alpha1.StepDrained, since(v1.ConditionTypeDrained)), At(v1alpha1.StepVolumesDetached, since(v1.ConditionTypeVolumesDetached)))
}

var order = []v1alpha1.StepName{
	v1alpha1.StepCreated, v1alpha1.StepLaunched, v1alpha1.StepRegistered, v1alpha1.StepInitialized, v1alpha1.StepUnhealthy,
	v1alpha1.StepDue, v1alpha1.StepRepairStarted, v1alpha1.StepReplacementReady, v1alpha1.StepDeleted, v1alpha1.StepDrained,
	v1alpha1.StepVolumesDetached, v1alpha1.StepInstanceTerminating, v1alpha1.StepInstanceGone, v1alpha1.StepPodsReleased, v1alpha1.StepRemoved,
}

// Merge keeps the first mention of each step, and puts them in order.
func Merge(lists ...[]v1alpha1.Step) []v1alpha1.Step {
	steps := lo.UniqBy(slices.Concat(lists...), func(s v1alpha1.Step) v1alpha1.StepName { return s.Name })
	slices.SortStableFunc(steps, func(a, b v1alpha1.Step) int {
		return cmp.Or(a.Time.Compare(b.Time.Time), cmp.Compare(slices.Index(order, a.Name), slices.Index(order, b.Name)))
	})
	return steps
}

// TimeOf returns when the step happened, or the zero time.
func TimeOf(steps []v1alpha1.Step, name v1alpha1.StepName) time.Time {
	step, _ := lo.Find(steps, func(s v1alpha1.Step) bool { return s.Name == name })
	return step.Time.Time
}
