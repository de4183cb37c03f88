package decide

import (
	"slices"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// Transition is what an action does to a machine in one phase.
type Transition struct {
	From   machine.Phase
	Action Action
	To     machine.Phase
}

// Transitions lists every action that changes a machine. The gate refuses any other. Beside these, anyone may delete a
// machine in any phase, a reboot ends by itself, and a person may put a preserved machine back in service.
var Transitions = []Transition{
	{machine.InService, Prewarm, machine.Prewarming},
	{machine.InService, Replace, machine.Replacing},
	{machine.InService, Fence, machine.Replacing},
	{machine.InService, Fence, machine.Draining},
	{machine.InService, Reboot, machine.Rebooting},
	{machine.InService, Discard, machine.Draining},
	{machine.InService, Discard, machine.Preserving},
	{machine.InService, GiveBack, machine.Draining},
	{machine.Prewarming, Await, machine.Replacing},
	{machine.Prewarming, Commit, machine.Draining},
	{machine.Prewarming, Commit, machine.Preserving},
	{machine.Prewarming, CallOff, machine.InService},
	{machine.Replacing, Commit, machine.Draining},
	{machine.Replacing, Commit, machine.Preserving},
	{machine.Replacing, CallOff, machine.InService},
	{machine.Preserving, Keep, machine.Preserved},
	{machine.Preserving, Expire, machine.Draining},
	{machine.Preserved, Expire, machine.Draining},
	{machine.Draining, Terminate, machine.Fencing},
	{machine.Draining, Terminate, machine.Releasing},
	{machine.Fencing, Terminate, machine.Releasing},
	{machine.Releasing, Release, machine.Released},
}

// Allowed reports whether the action may be taken in that phase.
func Allowed(phase machine.Phase, action Action) bool {
	return slices.ContainsFunc(Transitions, func(t Transition) bool { return t.From == phase && t.Action == action })
}
