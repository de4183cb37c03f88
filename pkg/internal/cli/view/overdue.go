package view

import (
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/duration"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// A plan says what a controller would do. This file says where none has done it.

// grace is how long a controller that is running may take over a step.
const grace = 10 * time.Second

// Under returns the status as it stands under that controller, which is nil if nothing is known of it.
func (st Status) Under(c *cluster.Leader) Status {
	st.Controller = c
	for i := range st.Nodes {
		st.Nodes[i].Outlook = st.Nodes[i].Under(c, st.Time)
	}
	return st
}

// Under returns the outlook as it stands under that controller.
func (o Outlook) Under(c *cluster.Leader, now time.Time) Outlook {
	switch late := now.Sub(o.expectedAt); {
	case o.step == nil || o.step.Action == decide.Wait:
	case !o.expectedAt.IsZero() && late >= lo.Ternary(c.Down(), time.Second, grace):
		step, lead := *o.step, "overdue by "+duration.HumanDuration(late)+text.If(c.Down(), ", as the controller is down")+": "
		if step.Action != decide.Leave && step.Action != decide.Force {
			step.Note = "this has not begun"
		}
		o.OverdueSeconds, o.Why = int64(late.Seconds()), clean(lead+step.Why())
	case c.Down():
		o.Why = clean("stalled until the controller is back: " + o.Why)
	}
	return o
}

// expectedAt returns when the step should have been taken, or the zero time if the objects do not show that.
func expectedAt(step decide.Step, machines map[string]machine.Machine) (at time.Time) {
	if step.DryRun {
		return at
	}
	if f := step.Verdict.Fault; step.Verdict.Due && !f.Requested { // a request has no time
		at = f.DueAt
	}
	switch step.Action {
	case decide.Fence, decide.Replace, decide.Reboot, decide.Discard:
		return lo.Latest(at, lo.FromPtr(step.Claim.DeletionTimestamp).Time)
	case decide.Commit:
		repair := machine.RepairOf.Value(step.Claim)
		at = lo.Latest(at, repair.StartedAt.Time)
		for _, name := range repair.Replacements {
			if r, ok := machines[name]; ok {
				at = lo.Latest(at, machine.Since(r.Claim, v1.ConditionTypeInitialized).Add(lo.Ternary(step.PoolPlan.InStorm(), step.Pool.Config.Probation, 0)))
			}
		}
		return at
	case decide.Leave, decide.Force, decide.Expire:
		return step.At
	case decide.Wait, decide.Hold, decide.Prewarm, decide.Await, decide.CallOff, decide.GiveBack, decide.Keep, decide.Terminate, decide.Release:
	}
	return time.Time{}
}
