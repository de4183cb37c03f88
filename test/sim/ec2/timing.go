package ec2

import (
	"cmp"
	"time"
)

// Timing says how long things take. A zero field takes its default, so use a nanosecond for no time at all.
type Timing struct {
	// Boot is the time from a launch, start or reboot until the kubelet starts. Default 1s.
	Boot time.Duration
	// Shutdown is the time spent in shutting-down or stopping. Neither SkipOsShutdown nor Force shortens it. Default 1s.
	Shutdown time.Duration
	// HungShutdown replaces Shutdown when the OS is hung and SkipOsShutdown is not set. Default 5m.
	HungShutdown time.Duration
	// ForceTimeout is how long Force waits for the OS. AWS does not publish it. Default 30s.
	ForceTimeout time.Duration
	// Unknown is how long the API denies that a new instance exists. Default 200ms.
	Unknown time.Duration
	// StateLag is how long the Describe calls take to show a change of state. Default 200ms.
	StateLag time.Duration
	// Listed is how long the API remembers a terminated instance. Default 1h.
	Listed time.Duration
	// CheckPeriod is the time between two runs of the status checks. Default 1m.
	CheckPeriod time.Duration
	// HungCheck is how long after an OS hangs its instance check fails. The next run shows that. Default 1m.
	HungCheck time.Duration
}

var defaultTiming = Timing{
	Boot: time.Second, Shutdown: time.Second, HungShutdown: 5 * time.Minute, ForceTimeout: 30 * time.Second,
	Unknown: 200 * time.Millisecond, StateLag: 200 * time.Millisecond, Listed: time.Hour,
	CheckPeriod: time.Minute, HungCheck: time.Minute,
}

func (t Timing) or(base Timing) Timing {
	return Timing{
		Boot:         cmp.Or(t.Boot, base.Boot),
		Shutdown:     cmp.Or(t.Shutdown, base.Shutdown),
		HungShutdown: cmp.Or(t.HungShutdown, base.HungShutdown),
		ForceTimeout: cmp.Or(t.ForceTimeout, base.ForceTimeout),
		Unknown:      cmp.Or(t.Unknown, base.Unknown),
		StateLag:     cmp.Or(t.StateLag, base.StateLag),
		Listed:       cmp.Or(t.Listed, base.Listed),
		CheckPeriod:  cmp.Or(t.CheckPeriod, base.CheckPeriod),
		HungCheck:    cmp.Or(t.HungCheck, base.HungCheck),
	}
}
