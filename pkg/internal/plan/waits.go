package plan

import (
	"fmt"
	"strings"

	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

// DescribeWait completes "it waits".
func DescribeWait(w stored.Wait) string {
	blockers := strings.Join(lo.Map(w.Blockers, func(b stored.Blocker, _ int) string { return describeBlocker(w.For, b) }), ", ")
	if w.More > 0 {
		blockers += fmt.Sprintf(" and %d more", w.More)
	}
	until := lo.Ternary(w.Until.IsZero(), "with no deadline", "until "+text.Time(w.Until.Time))
	switch w.For {
	case stored.AwaitPods, stored.AwaitVolumes:
		return fmt.Sprintf("for %s, %s", blockers, until)
	case stored.AwaitCloud:
		return "until the cloud terminates the instance, which it refuses to do: " + w.Error
	case stored.AwaitShutdown:
		return "until the instance has shut down" + shutdowns[w.Shutdown]
	case stored.AwaitConfirmation:
		return "because the cloud cannot find the instance, which counts as gone if that is still so at " + text.Time(w.Until.Time)
	case stored.AwaitAPIServer:
		return "until the API server accepts a write: " + w.Error
	}
	return "for " + string(w.For) // from a later version
}

var shutdowns = map[fencing.Shutdown]string{
	fencing.Graceful: ", as its type cannot skip the operating system's shutdown",
	fencing.Forced:   ", which is now forced",
}

func describeBlocker(awaited stored.Awaited, b stored.Blocker) string {
	switch {
	case awaited == stored.AwaitVolumes:
		return "the VolumeAttachment " + b.Name
	case b.Denied != "":
		return fmt.Sprintf("the pod %s (%s)", b.Name, b.Denied)
	case b.DoNotDisrupt:
		return fmt.Sprintf("the pod %s (%s)", b.Name, v1.DoNotDisruptAnnotationKey)
	case len(b.Budgets) > 0:
		return fmt.Sprintf("the pod %s (PodDisruptionBudget %s)", b.Name, text.List(b.Budgets))
	}
	return fmt.Sprintf("the pod %s to stop", b.Name)
}

// stalled reports whether the machine serves nothing, and only the cloud keeps it from going. It holds no slot, so
// that one instance cannot hold up the repair of all others.
func (s *subject) stalled() bool {
	return s.Deleting() && stored.WaitOf.Value(s.Claim).For == stored.AwaitCloud
}

func (d *decider) leave(s *subject) (Step, bool) {
	step := s.step(Leave, "it is being deleted")
	wait := stored.WaitOf.Get(s.Claim)
	if wait != nil {
		step.Why, step.At = step.Why+", and waits "+DescribeWait(*wait), wait.Until.Time
	}
	return step, s.repair != nil || wait != nil || s.verdict.Due && s.preservation == nil
}

func shifted(zone string) string {
	return fmt.Sprintf("zone %s is under a zonal shift, in which no instance can be terminated, until the shift ends", zone)
}
