package view

import (
	"cmp"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Outlook is what is wrong with a machine, and what happens to it next.
type Outlook struct {
	// State is Dead, Sick or Stuck once a repair is due, and otherwise Unhealthy, Maintenance, Starting, Rebooting, Preserved or Healthy.
	State  string    `json:"state"`
	Reason string    `json:"reason,omitempty"`
	Detail string    `json:"detail,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// Action is the next step: Wait, Prewarm, Hold, Fence, Replace, Reboot, Discard, Await, Commit, CallOff, GiveBack, Keep,
	// Expire, Force, Leave or None.
	Action   string    `json:"action"`
	Why      string    `json:"why"`
	Obstacle string    `json:"obstacle,omitempty"`
	At       time.Time `json:"at,omitzero"`
	DryRun   bool      `json:"dryRun,omitempty"`
	Preserve bool      `json:"preserve,omitempty"`
	// OverdueSeconds is how long ago the action should have been taken, or the wait have ended.
	OverdueSeconds int64 `json:"overdueSeconds,omitempty"`

	// seen is the action as people are told it.
	seen       decide.Next
	step       *decide.Step
	expectedAt time.Time
}

// Node is a machine that is not simply well.
type Node struct {
	Machine
	Outlook
}

// NodesOf lists the plan's steps in their order, and then the machines that are worth a line without having one.
func NodesOf(world decide.World, decided decide.Plan, now time.Time) []Node {
	machines := lo.KeyBy(world.Machines, func(m machine.Machine) string { return m.Claim.Name })
	nodes := lo.Map(decided.Steps, func(step decide.Step, _ int) Node {
		o := outlookOf(step)
		o.step, o.expectedAt = &step, expectedAt(step, machines)
		return Node{Live(step.Machine), o}
	})
	planned := lo.KeyBy(decided.Steps, func(step decide.Step) string { return step.Claim.Name })
	reboots := lo.KeyBy(decided.Reboots, func(step decide.Step) string { return step.Claim.Name })
	for _, m := range world.Machines {
		if lo.HasKey(planned, m.Claim.Name) || m.Deleting() {
			continue
		}
		if step, ok := reboots[m.Claim.Name]; ok {
			nodes = append(nodes, Node{Live(m), rebooting(step)})
		} else if outlook, ok := unplanned(m, world.Pools[m.PoolName()], now); ok {
			nodes = append(nodes, Node{Live(m), outlook})
		}
	}
	return nodes
}

func outlookOf(step decide.Step) Outlook {
	obstacle, why := step.Prospect()
	o := Outlook{
		State: "Healthy", Action: string(step.Action), Why: clean(why), Obstacle: string(obstacle),
		At: instant(step.At), DryRun: step.DryRun, Preserve: step.Preserve, seen: step.Next(),
	}
	if f := step.Verdict.Fault; f != nil {
		o.Reason, o.Detail, o.Since = string(f.Reason), clean(f.Detail), instant(f.Since)
		o.State = lo.If(step.Verdict.Due, string(f.Kind)).ElseIf(step.Verdict.Initialized, "Unhealthy").Else("Starting")
		if !step.Verdict.Failing() && f.Planned {
			o.State = "Maintenance"
		}
	}
	if p := machine.PreservationOf.Get(step.Claim); p != nil {
		o.State, o.Reason, o.Detail = "Preserved", clean(string(p.Reason)), quote(p.Detail)
	}
	return o
}

func rebooting(step decide.Step) Outlook {
	o := outlookOf(step)
	o.State, o.Since, o.step = "Rebooting", instant(machine.Since(step.Claim, v1.ConditionTypeRebooting)), &step
	return o
}

func unplanned(m machine.Machine, pool *nodepool.Pool, now time.Time) (Outlook, bool) {
	if pool.OptedIn() {
		verdict := diagnosis.Diagnose(pool.Config, m.Claim, m.Node, now)
		if verdict.Ignored {
			return leftAlone(m.Node, "its kubelet is silent, and the pool's policy is to ignore that; `kubectl repair request` fences it"), true
		}
		if verdict.Fault == nil {
			return cannotStartPods(m.Node)
		}
		at := verdict.Fault.DueAt
		return outlookOf(decide.Step{Machine: m, Pool: pool, Verdict: verdict, Action: decide.Wait, Note: "it times out at " + text.Time(at), At: at}), true
	}
	if m.Node == nil || !machine.Is(m.Claim, v1.ConditionTypeInitialized) || machine.Ready(m.Node) == corev1.ConditionTrue {
		return Outlook{}, false
	}
	return leftAlone(m.Node, "the NodePool has no repair block, so the node is left to stock Karpenter"), true
}

func leftAlone(node *corev1.Node, why string) Outlook {
	ready := nodeutils.GetCondition(node, corev1.NodeReady)
	return Outlook{
		State: "Unhealthy", Detail: clean(fmt.Sprintf("Ready is %s (%s)", ready.Status, ready.Reason)), Since: instant(ready.LastTransitionTime.Time),
		Action: "None", Why: why,
	}
}

// cannotStartPods shows what our own detector has found, which no built-in policy covers.
func cannotStartPods(node *corev1.Node) (Outlook, bool) {
	if node == nil {
		return Outlook{}, false
	}
	c := nodeutils.GetCondition(node, v1alpha1.NodePodsCanStart)
	return Outlook{
		State: "Unhealthy", Detail: clean(fmt.Sprintf("%s is %s (%s): %s", c.Type, c.Status, c.Reason, quote(c.Message))), Since: instant(c.LastTransitionTime.Time),
		Action: "None", Why: "no policy acts on it",
	}, c.Status == corev1.ConditionFalse || c.Status == corev1.ConditionUnknown
}

func (o Outlook) next() string {
	return cmp.Or(string(o.seen), o.Action) + text.If(o.Preserve, " and preserve") + text.If(o.DryRun, " (dry run)")
}

func (o Outlook) color() screen.Color {
	due := lo.Contains([]diagnosis.Kind{diagnosis.Dead, diagnosis.Sick, diagnosis.Stuck}, diagnosis.Kind(o.State))
	return lo.Ternary(due, screen.Red, screen.Yellow)
}

func drawNodes(s *screen.Screen, nodes []Node) {
	if len(nodes) == 0 {
		s.Line("", "No node is unhealthy, stuck or preserved.")
	}
	header := []string{"NODE", "NODEPOOL", "STATE", "NEXT", "WHEN", "+SINCE", "+NODECLAIM", "+TYPE", "+ZONE", "+IMAGE", "WHY"}
	s.Table(header, lo.Map(nodes, func(n Node, _ int) []screen.Cell {
		why := text.If(n.Detail != "", text.Clean(n.Detail, s.Limit(80, text.Message))+"; ") + n.Why
		row := screen.Cells(n.Name(), n.NodePool, n.State, n.next(), s.Relative(n.At), s.Relative(n.Since), n.NodeClaim, n.InstanceType, n.Zone, n.ImageID, why)
		row[2].Color = n.color()
		if n.OverdueSeconds > 0 {
			row[4] = screen.Cell{Text: "overdue", Color: screen.Red}
		}
		return row
	}))
}
