package decide

import (
	"slices"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// Action is what happens next to a machine.
type Action string

// The actions.
const (
	// Wait: the machine is unhealthy and not yet due.
	Wait Action = "Wait"
	// Prewarm: it will be due by the time that a machine has booted. Launch its replacement, and leave it as it is.
	Prewarm Action = "Prewarm"
	// Hold: it is due, and something stands in the way.
	Hold Action = "Hold"
	// Fence: it is dead. Delete it, unless that has been done, and launch its replacement at once.
	Fence Action = "Fence"
	// Replace: start a repair that brings up the replacement first.
	Replace Action = "Replace"
	// Reboot: hand it to upstream's reboot controller.
	Reboot Action = "Reboot"
	// Discard: it never served and carries nothing. Delete it.
	Discard Action = "Discard"
	// Await: its repair waits for a replacement.
	Await Action = "Await"
	// Commit: its repair has what it waited for. Delete it.
	Commit Action = "Commit"
	// CallOff: end its repair and keep it.
	CallOff Action = "CallOff"
	// GiveBack: it was launched for a repair that has been called off. Delete it.
	GiveBack Action = "GiveBack"
	// Keep: it is preserved for debugging.
	Keep Action = "Keep"
	// Expire: it has been preserved for long enough. Delete it.
	Expire Action = "Expire"
	// Force: its drain has run out of time. Take the pods that are left.
	Force Action = "Force"
	// Leave: it is faulty and already being deleted.
	Leave Action = "Leave"
	// Terminate and Release are the two halves of a fence. They follow from a deletion, and are in no plan.
	Terminate Action = "Terminate"
	Release   Action = "Release"
)

// Transition is what an action does to a machine in one phase.
type Transition struct {
	From   machine.Phase
	Action Action
	To     machine.Phase
}

// Transitions lists every action that changes a machine. The gate refuses any other. Beside these, anyone may delete a
// machine in any phase, a reboot ends by itself, and a person may put a preserved machine back in service. A fence that
// has terminated nothing lapses if the cloud finds the instance again.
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
	{machine.Rebooting, CallOff, machine.InService},
	{machine.Rebooting, Force, machine.Rebooting},
	{machine.Preserving, Force, machine.Preserving},
	{machine.Preserving, Keep, machine.Preserved},
	{machine.Preserving, Expire, machine.Draining},
	{machine.Preserved, Expire, machine.Draining},
	{machine.Draining, Force, machine.Draining},
	{machine.Draining, Fence, machine.Draining},
	{machine.Draining, Terminate, machine.Fencing},
	{machine.Draining, Terminate, machine.Releasing},
	{machine.Fencing, Terminate, machine.Releasing},
	{machine.Releasing, Release, machine.Released},
}

// Allowed reports whether the action may be taken in that phase.
func Allowed(phase machine.Phase, action Action) bool {
	return slices.ContainsFunc(Transitions, func(t Transition) bool { return t.From == phase && t.Action == action })
}
