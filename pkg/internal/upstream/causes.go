package upstream

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Explainer knows why stock's controllers delete NodeClaims.
type Explainer struct {
	Client client.Reader
	Fencer fencing.Fencer
	Queue  *disruption.Queue
}

// Explain says why the stock controller in the context deletes a NodeClaim. Its reason is Unknown for any other.
func (e Explainer) Explain(ctx context.Context, claim *v1.NodeClaim, launchErr error) machine.Cause {
	name := injection.GetControllerName(ctx)
	cause := machine.Cause{Initiator: lo.CoalesceOrEmpty(name, "unknown")}
	switch name {
	case nameQueue:
		e.explainCommand(claim, &cause)
	case nameLifecycle:
		cause.Reason, cause.Detail = explainLaunch(claim, launchErr)
	case "nodeclaim.expiration":
		cause.Reason, cause.Detail = v1alpha1.ReasonExpired, "it reached its expireAfter of "+text.Duration(lo.FromPtr(claim.Spec.ExpireAfter.Duration))
	case nameCollector:
		cause.Reason, cause.Detail = v1alpha1.ReasonInstanceGone, "the cloud no longer lists its instance"
	case nameReboot:
		cause.Reason, cause.Detail = v1alpha1.ReasonRebootFailed, rebootOutcome(claim)
	case nameDeprovisioning:
		cause.Reason, cause.Detail = v1alpha1.ReasonScaledDown, "its static NodePool had more nodes than replicas"
	case "node.health":
		cause.Reason, cause.Detail = v1alpha1.ReasonUnhealthy, "legacy node repair"+e.symptoms(ctx, claim)
	case "node.termination":
		cause.Reason, cause.Detail, cause.Initiator = v1alpha1.ReasonNodeDeleted, "its Node was deleted from outside Karpenter", v1alpha1.InitiatorExternal
		if e.instanceGone(ctx, claim) {
			cause.Reason, cause.Detail = v1alpha1.ReasonInstanceGone, "its instance was already gone when its Node was deleted"
		}
	}
	if cause.Reason == "" {
		cause.Reason, cause.Detail = v1alpha1.ReasonUnknown, "it was ended by the controller "+cause.Initiator
	}
	return cause
}

func (e Explainer) symptoms(ctx context.Context, claim *v1.NodeClaim) (list string) {
	m, _ := lookup.MachineOf(ctx, e.Client, claim) // without its Node the detail is only poorer
	for _, seen := range lo.Slice(record.EvidenceOf(m), 0, 3) {
		list += fmt.Sprintf("; %s is %s", seen.Type, seen.Status)
	}
	return list
}

func (e Explainer) explainCommand(claim *v1.NodeClaim, cause *machine.Cause) {
	cmd := commandOf(e.Queue, claim)
	if cmd == nil {
		return
	}
	cause.Initiator = nameDisruption
	cause.Replacements = replacementsOf(claim, cmd)
	switch cmd.Reason() {
	case v1.DisruptionReasonDrifted:
		cause.Reason, cause.Detail = v1alpha1.ReasonDrifted, "it no longer matches its NodePool or NodeClass: "+machine.Condition(claim.Status.Conditions, v1.ConditionTypeDrifted).Reason
	case v1.DisruptionReasonEmpty:
		cause.Reason, cause.Detail = v1alpha1.ReasonEmpty, "it ran no workload"
	case v1.DisruptionReasonUnderutilized:
		cause.Reason, cause.Detail = v1alpha1.ReasonUnderutilized, fmt.Sprintf("consolidation of %s into %s",
			text.Count(len(cmd.Candidates), "node"), lo.Ternary(len(cmd.Replacements) == 0, "the others", "a cheaper one"))
	case v1.DisruptionReasonUnhealthy:
		result := lo.FindOrElse(cmd.Candidates, cmd.Candidates[0], func(c *disruption.Candidate) bool { return c.NodeClaim.Name == claim.Name }).RepairPolicyResult
		cause.Reason, cause.Detail = v1alpha1.ReasonUnhealthy, fmt.Sprintf("stock node repair: %s is %s (%s)", result.Condition, result.ConditionStatus, result.Reason)
	}
}

// replacementsOf leaves out what the command launches for pending pods, or for the pods of other nodes.
func replacementsOf(claim *v1.NodeClaim, cmd *disruption.Command) []string {
	return lo.FilterMap(cmd.Replacements, func(r *disruption.Replacement, _ int) (string, bool) {
		return r.Name, len(r.Pods) == 0 || lo.SomeBy(r.Pods, func(p *corev1.Pod) bool { return p.Spec.NodeName == claim.Status.NodeName })
	})
}

func explainLaunch(claim *v1.NodeClaim, launchErr error) (v1alpha1.TerminationReason, string) {
	switch {
	case machine.Is(claim, v1.ConditionTypeLaunched):
		return v1alpha1.ReasonRegistrationTimeout, "its instance did not join the cluster in time"
	case cloudprovider.IsInsufficientCapacityError(launchErr):
		return v1alpha1.ReasonInsufficientCapacity, launchErr.Error()
	case cloudprovider.IsNodeClassNotReadyError(launchErr):
		return v1alpha1.ReasonNodeClassNotReady, launchErr.Error()
	}
	return v1alpha1.ReasonLaunchTimeout, "no instance was launched in time: " + machine.Condition(claim.Status.Conditions, v1.ConditionTypeLaunched).Message
}

// instanceGone tells a Node that the cloud controller manager removed from one that someone deleted.
func (e Explainer) instanceGone(ctx context.Context, claim *v1.NodeClaim) bool {
	if m, err := lookup.MachineOf(ctx, e.Client, claim); err != nil || machine.Ready(m.Node) == corev1.ConditionTrue {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	state, err := e.Fencer.State(ctx, claim)
	return err == nil && state != fencing.Alive
}
