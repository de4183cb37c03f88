package ec2

import (
	"slices"
	"time"
)

// Error codes worth injecting. The AWS SDK retries the first two by itself, three attempts in all.
const (
	Throttled     = "RequestLimitExceeded"
	InternalError = "InternalError"
	Unauthorized  = "UnauthorizedOperation"
	NotPermitted  = "OperationNotPermitted"
)

// Fault makes calls fail or wait. Dry runs are exempt, except from Unauthorized. Of several that match a call, the oldest applies.
type Fault struct {
	// Action is the API action, such as TerminateInstances. Empty means every action.
	Action string
	// Code is the error to answer with. Empty means that the call succeeds, after Delay.
	Code string
	// Delay holds the call back before it takes effect.
	Delay time.Duration
	// TakesEffect carries the call out although it is answered with Code, as when a reply is lost.
	TakesEffect bool
	// Times is the number of calls to affect. Zero means until cleared.
	Times int
}

// Inject adds a fault and returns the function that clears it.
func (c *Cloud) Inject(f Fault) (undo func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults = append(c.faults, &f)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.faults = slices.DeleteFunc(c.faults, func(other *Fault) bool { return other == &f })
	}
}

// takeFault returns the fault that applies to a call, or the zero Fault.
func (c *Cloud) takeFault(action string, dryRun bool) Fault {
	for n, f := range c.faults {
		if f.Action != "" && f.Action != action || dryRun && f.Code != Unauthorized {
			continue
		}
		if f.Times--; f.Times == 0 {
			c.faults = slices.Delete(c.faults, n, n+1)
		}
		return *f
	}
	return Fault{}
}

type shortage struct{ zone, instanceType string }

// NoCapacity makes launches of a type in a zone fail with InsufficientInstanceCapacity; empty means any. The
// controller goes on avoiding a failed offering for 3 minutes after the shortage is undone.
func (c *Cloud) NoCapacity(zone, instanceType string) (undo func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &shortage{zone, instanceType}
	c.shortages = append(c.shortages, s)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.shortages = slices.DeleteFunc(c.shortages, func(other *shortage) bool { return other == s })
	}
}

func (c *Cloud) soldOut(o offer) bool {
	return slices.ContainsFunc(c.shortages, func(s *shortage) bool {
		return (s.zone == "" || s.zone == o.Zone) && (s.instanceType == "" || s.instanceType == o.Type)
	})
}

// UntilCleared makes FalseNotFound last.
const UntilCleared = -1

// FalseNotFound makes the API deny that an instance exists, for the next so many calls that name it, or UntilCleared;
// 0 clears it. Listings leave it out meanwhile. The controller repeats a failed call at once, so deny at least 2.
func (c *Cloud) FalseNotFound(id string, calls int) error {
	return c.with(id, func(i *Instance) { i.notFound = calls })
}

// ClearFaults undoes every Inject, NoCapacity and FalseNotFound.
func (c *Cloud) ClearFaults() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults, c.shortages = nil, nil
	for _, i := range c.instances {
		i.notFound = 0
	}
}
