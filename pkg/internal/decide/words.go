package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// This file words decisions for events and the command line. No decision reads what it writes.

// Why completes the step's action, in words that stay the same for as long as the situation does.
func (s Step) Why() string {
	switch {
	case s.Action == Hold && s.Obstacle == NoReplacement:
		return s.Describe(NoReplacement) + "; it is tried again every " + text.Duration(machine.SetbackDelay)
	case s.Obstacle != "" && s.Action == Leave:
		return s.Note + ", and repair does not hasten that: " + s.Describe(s.Obstacle)
	case s.Obstacle != "":
		return s.Describe(s.Obstacle)
	case s.Setback != nil && s.Verdict.Due && !s.Setback.Early && s.Action != CallOff && s.Action != Await:
		return s.Note + "; at the last attempt, " + s.Describe(NoReplacement)
	}
	return s.Note
}

// Prospect is the step's obstacle and Why, with the hold that awaits a repair that is not yet due.
func (s Step) Prospect() (Obstacle, string) {
	obstacle := Forbidden(s.Machine, s.Pool)
	if s.Action != Wait || obstacle == "" {
		return s.Obstacle, s.Why()
	}
	return obstacle, s.Why() + ", and will be held: " + s.Describe(obstacle)
}

// Describe says how the obstacle stands in the step's way, and until when.
//
//nolint:gocyclo // one case for each obstacle
func (s Step) Describe(obstacle Obstacle) string {
	switch obstacle {
	case Veto:
		return `the annotation karpenter.sh/do-not-repair is "true", until it is removed`
	case Disabled:
		if !s.Pool.OptedIn() {
			return "the NodePool has no repair block"
		}
		return fmt.Sprintf("the NodePool's repair mode is %s, until that is changed", s.Pool.Config.Mode)
	case Paused:
		return s.Pool.Pause.String()
	case Invalid:
		return "the NodePool's repair block is invalid, until it is corrected: " + text.Clean(s.Pool.Invalid.Error(), 2*text.Quote)
	case NoBudget:
		b, until := s.PoolPlan.Budget, "another disruption in the pool has finished"+text.If(s.Holders != "", ": "+s.Holders)
		if b.Allowed == 0 {
			until = lo.Ternary(b.Until.IsZero(), "it is changed", text.Time(b.Until))
		}
		return fmt.Sprintf("the disruption budget %s allows %s at a time, until %s", b.Binding, text.Count(b.Allowed, "node"), until)
	case InStorm:
		return s.describeStorm()
	case BackingOff:
		until := lo.Ternary(s.At.After(s.PoolPlan.Now), text.Time(s.At), "a probe has come up healthy")
		return fmt.Sprintf("the pool's launches are backing off, until %s: %s", until, s.PoolPlan.Backoff.Describe(s.PoolPlan.Now))
	case NoReplacement:
		return s.describeSetback()
	case Disrupting:
		return "another disruption of this node is under way, until that ends"
	case RateLimited:
		r, window := s.PoolPlan.RateLimit, text.Duration(s.Pool.Config.RateWindow)
		until := lo.If(r.Allowed == 0, "it is raised").ElseIf(s.At.IsZero(), window+" after the repairs under way have ended").Else(text.Time(s.At))
		return fmt.Sprintf("the rate limit of %s within %s is reached, until %s or until the cloud confirms its death; `kubectl repair retry %s` starts the count anew", text.Count(r.Allowed, "node"), window, until, s.Pool.Name)
	case Chained:
		suspect := text.If(s.Chain.Suspect != "", ". They ran "+s.Chain.Suspect+", which no healthy node does, so no node is launched for it meanwhile")
		return fmt.Sprintf("%d machines in a row have needed repair soon after taking over, so this chain is slowed until %s%s", s.Chain.Links, text.Time(s.At), suspect)
	case LocalVolume:
		return fmt.Sprintf("the local volumes of %s would be lost with it, until a person runs %s", text.List(machine.ClaimNames(s.Carries().Local)), s.requestCommand())
	case Cordoned:
		return "its policy is Cordon, so its pods run on, until they have finished or a person runs " + s.requestCommand()
	case Replicas:
		return s.describeReplica()
	case ZonalShift:
		return fmt.Sprintf("zone %s is under a zonal shift, in which no instance can be terminated, until the shift ends", s.Zone())
	}
	return string(obstacle)
}

func (s Step) requestCommand() string {
	return fmt.Sprintf("`kubectl repair request %s --reason TEXT`", cmp.Or(lo.FromPtr(s.Node).Name, s.Claim.Name))
}

func (s Step) describeReplica() string {
	until := "the pod " + s.Replica.For + " is Ready"
	if s.Replica.For == "" {
		until = "its missing pod is made and Ready"
	}
	otherwise := "you delete its pods here yourself"
	if s.Silent() {
		otherwise = "you stop the instance"
	}
	return fmt.Sprintf("the PodDisruptionBudget %s has a replica down, and its pods here may still serve, until %s or %s", s.Replica.PDB, until, otherwise)
}

// DescribeDrain says how long a drain spares protected pods.
func DescribeDrain(fault *diagnosis.Fault) string {
	if fault.DrainBound == nodepool.Never {
		return "a drain with no deadline"
	}
	drain := "a drain that is forced after " + text.Duration(fault.DrainBound)
	if fault.Planned && !fault.EventAt.IsZero() {
		drain += ", and not before " + text.Time(nearAt(fault))
	}
	return drain
}

func (s Step) describeStorm() string {
	switch s.Storm {
	case NodesReturning:
		return "a storm is on and silent nodes are coming back by themselves, until none has for " + text.Duration(s.Pool.Config.Probation)
	case NoProofYet:
		return "a storm is on, until the pool has made a healthy node since, or a person runs " + s.requestCommand()
	case TakingTurns:
	}
	return "a storm is on, so repairs take turns, until a replacement ahead of this one has proved healthy"
}

var setbacks = map[machine.SetbackCause]string{
	machine.NoRoom:            "the pod $name would have nowhere to go: $error",
	machine.NoFit:             "the pod $name would have nowhere to go: $error. That node is kept for it, until the pod fits some node or is deleted",
	machine.NoProof:           "a storm is on, and no new node can be launched as proof: $error",
	machine.CannotLaunch:      "no replacement can be launched: $error",
	machine.AtNodeLimit:       "the static pool is at limits.nodes, which leaves no room for a replacement, until that is raised$remedy",
	machine.Surplus:           "the static pool has more nodes than replicas, until it has scaled down",
	machine.NotSynced:         "Karpenter cannot schedule, until every NodeClaim in the cluster has launched",
	machine.NotSimulated:      "scheduling could not be simulated: $error",
	machine.NotDisruptable:    "Karpenter will not disrupt it: $error",
	machine.OthersFirst:       "other repairs went first",
	machine.BudgetInUse:       "the disruption budget is in use, until another disruption in the pool has finished",
	machine.NothingToLaunch:   "its pods fit on other nodes, so there is nothing to launch early",
	machine.ReplacementGone:   "its replacement $name is gone",
	machine.ReplacementFailed: "its replacement $name failed: $error",
	machine.AttemptFailed:     "an attempt failed: $error",
}

func (s Step) describeSetback() string {
	cause, pool := s.Setback.Cause, lo.FromPtr(s.PoolPlan)
	remedy := lo.Ternary(pool.State.Storm != nil, ": in a storm no node goes first", " or the TerminateFirstRepair gate is on")
	why := strings.NewReplacer("$name", s.Setback.Name, "$error", s.Setback.Error, "$remedy", remedy).Replace(cmp.Or(setbacks[cause], string(cause)))
	if !slices.Contains([]machine.SetbackCause{machine.NoRoom, machine.NoProof, machine.CannotLaunch, machine.NotSimulated}, cause) {
		return why
	}
	if s.Claim.Labels[v1.CapacityTypeLabelKey] == v1.CapacityTypeReserved && pool.State.Storm == nil {
		why += ". If its capacity reservation is full, the TerminateFirstRepair gate lets it go first"
	}
	if len(pool.Backoff.Delays) > 0 {
		why = fmt.Sprintf("the pool's launches are backing off (%s), and %s", pool.Backoff.Describe(pool.Now), why)
	}
	return why
}

// Cause gives the reason for the step's repair, and then its evidence.
func (s Step) Cause() string {
	if s.Verdict.Fault == nil {
		return "The node has no fault"
	}
	return fmt.Sprintf("%s: %s", s.Verdict.Fault.Reason, s.Verdict.Fault.Detail)
}

// Intent completes "would" and "will".
func (s Step) Intent() string {
	if s.Action == Prewarm {
		return "launch its replacement early: " + s.Note
	}
	deletes := slices.Contains([]Action{Discard, Commit, GiveBack, Expire}, s.Action)
	verb := lo.If(s.Preserve, "preserve").ElseIf(deletes, "delete").Else(strings.ToLower(string(s.Action)))
	return fmt.Sprintf("%s the node: %s", verb, s.Note)
}

// DescribeStorm gives the counts, the pace and the zones of the pool's storm.
func (p *PoolPlan) DescribeStorm() string {
	counts := "Unhealthy nodes: " + strings.Join(p.reading.Scopes, ", ")
	if p.Unproven > 0 {
		counts += fmt.Sprintf(", counting %s of this pool with no healthy replacement yet", text.Count(p.Unproven, "repair"))
	}
	if calm := p.State.Storm.CalmSince; !calm.IsZero() {
		counts = "Unhealthy nodes are below the threshold, and the storm ends at " + text.Time(calm.Add(p.Config.Probation)) + " if they stay so"
	}
	story := fmt.Sprintf("%s. Repairing %d at a time, replacement first: a dead node goes once its replacement has initialized, "+
		"a sick one once its replacement has been healthy for %s", counts, p.Window, text.Duration(p.Config.Probation))
	if len(p.FailingZones) > 0 {
		story += ". Launches that can go elsewhere avoid " + text.List(p.FailingZones)
	}
	return story
}

// DescribeWait completes "it waits".
func DescribeWait(w machine.Wait) string {
	switch w.For {
	case machine.AwaitPods, machine.AwaitVolumes:
		return fmt.Sprintf("for %s, %s", cmp.Or(DescribeBlockers(w), "its "+strings.ToLower(string(w.For))), describeDeadline(w.Until.Time))
	case machine.AwaitCloud:
		return "until the cloud terminates the instance, which it refuses to do: " + w.Error
	case machine.AwaitShutdown:
		return "until the instance has shut down" + shutdowns[w.Shutdown]
	case machine.AwaitConfirmation:
		return "because the cloud cannot find the instance, which counts as gone if that is still so at " + text.Time(w.Until.Time) +
			". It may still be writing. If you know that it is gone, give the Node the taint node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
	case machine.AwaitAPIServer:
		return "until the API server accepts a write: " + w.Error
	}
	return "for " + string(w.For) // from a later version
}

func describeDeadline(at time.Time) string {
	if at.IsZero() {
		return "with no deadline"
	}
	return "until " + text.Time(at)
}

// Describe tells a protected pod what is coming.
func (d Drain) Describe(node string) string {
	lead := "Node " + node + " is being drained for repair. This pod is protected " + describeDeadline(d.Until)
	switch {
	case d.Until.IsZero():
		return lead
	case d.Reboot:
		return lead + ", and then the node is rebooted"
	}
	return lead + ", and may then be deleted"
}

var shutdowns = map[fencing.Shutdown]string{
	fencing.Immediate: "",
	fencing.Graceful:  ", as its type cannot skip the operating system's shutdown",
	fencing.Forced:    ", which is now forced",
}

// DescribeBlockers lists the pods or VolumeAttachments of a wait.
func DescribeBlockers(w machine.Wait) string {
	list := strings.Join(lo.Map(w.Blockers, func(b machine.Blocker, _ int) string { return describeBlocker(w.For, b) }), ", ")
	return list + lo.Ternary(w.More > 0, fmt.Sprintf(" and %d more", w.More), "")
}

func describeBlocker(awaited machine.Awaited, b machine.Blocker) string {
	switch {
	case awaited == machine.AwaitVolumes:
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
