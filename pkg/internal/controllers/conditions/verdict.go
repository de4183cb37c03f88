package conditions

import (
	"slices"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/utils/pretty"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// headOfQueue is how many of a pool's machines are told who has the slots. To tell all would cost a write to each
// whenever a slot changes hands.
const headOfQueue = 5

// verdict is a NodeClaim's NeedsRepair condition. The zero value is that of a machine that is well.
type verdict struct {
	reason, message string
	// substance is the same for messages that differ only in a detector's words.
	substance string
	// busy is set while repair or stock is writing to the NodeClaim, and changesAt is when repair next will.
	busy      bool
	changesAt time.Time
}

// verdictsOf words the steps, by the NodeClaim's name.
func verdictsOf(steps []decide.Step) map[string]verdict {
	verdicts, queued := map[string]verdict{}, map[string]int{}
	for _, step := range steps {
		if step.Holders != "" {
			queued[step.PoolName()]++
		}
		if queued[step.PoolName()] > headOfQueue {
			step.Holders = ""
		}
		if needsRepair(step) {
			verdicts[step.Claim.Name] = verdictOf(step)
		}
	}
	return verdicts
}

// needsRepair is false for a machine that is merely going, though it falls silent as it does.
func needsRepair(step decide.Step) bool {
	switch {
	case conditionOf(step.Claim).Type != "" && step.Deleting():
		return true
	case !machine.Staying(step.Claim) && !step.Deleting(), machine.RepairOf.Get(step.Claim) != nil:
		return true
	case step.Deleting():
		return step.Verdict.Due && step.Carries().Workload && !step.Reclaimed()
	}
	return step.Verdict.Failing() || lo.FromPtr(step.Verdict.Fault).Planned || step.Phase() == machine.Rebooting
}

func verdictOf(step decide.Step) verdict {
	v := verdict{reason: string(step.Next()), changesAt: step.At, busy: step.Next() == decide.NextRemove}
	_, next := step.Prospect()
	switch {
	case step.Action == decide.Hold:
		next = "repair is held: " + next
	case slices.Contains([]decide.Action{decide.Wait, decide.Await, decide.Keep, decide.Leave}, step.Action):
	case step.DryRun:
		v.reason, v.busy, next = string(v1alpha1.ModeDryRun), false, "but for DryRun, repair would "+step.Intent()
	case step.Action == decide.CallOff, step.Action == decide.Force:
		v.busy = true
	default:
		v.busy, next = true, "repair will "+step.Intent()
	}
	if step.Unpreservable != "" {
		next += ". It cannot be preserved: " + step.Unpreservable
	}
	v.message = text.Clean(pretty.Sentence(text.Clean(faultOf(step), 2*text.Quote))+". "+pretty.Sentence(next), text.Message)
	v.substance = v.reason + next + step.Verdict.Fault.Substance()
	return v
}

// faultOf says what is wrong, or else what was when the repair began.
func faultOf(step decide.Step) string {
	preservation := machine.PreservationOf.Get(step.Claim)
	switch {
	case preservation != nil:
		return preservation.Detail
	case step.Phase() == machine.Rebooting:
		return lo.CoalesceOrEmpty(machine.LastReboot(step.Claim).Message, "it needs a reboot")
	case step.Verdict.Fault != nil:
		return step.Verdict.Fault.Detail
	}
	return "it shows no fault now"
}
