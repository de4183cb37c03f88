package ec2

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// State is where an instance is in its life.
type State string

// The states, in order.
const (
	Pending      State = "pending"
	Running      State = "running"
	ShuttingDown State = "shutting-down"
	Terminated   State = "terminated"
)

// The tags by which the controller knows its instances.
const (
	NodePoolTag  = "karpenter.sh/nodepool"
	nodeClassTag = "karpenter.k8s.aws/ec2nodeclass"
	clusterTag   = "eks:eks-cluster-name"
)

// Instance is a snapshot of an instance. A time is zero until its step happens.
type Instance struct {
	ID string
	// NodeName is the name that its kubelet registers under.
	NodeName string
	// Ordinal counts launches from 1, since the start or the last Reset.
	Ordinal     int
	Image, Zone string
	Type        InstanceType
	Tags        map[string]string
	State       State
	// Reservation is the id of the capacity reservation that it runs in, if any.
	Reservation string

	LaunchedAt, ShuttingDownAt, TerminatedAt time.Time
	// SkippedOSShutdown is whether any TerminateInstances call that took effect had SkipOsShutdown.
	SkippedOSShutdown bool
	Reboots           int

	notFound int
	health   health
}

// ProviderID is the id that its Node and NodeClaim carry.
func (i Instance) ProviderID() string { return fmt.Sprintf("aws:///%s/%s", i.Zone, i.ID) }

// Live reports whether its termination has yet to begin.
func (i Instance) Live() bool { return i.State == Pending || i.State == Running }

func (i Instance) snapshot() Instance {
	i.Tags = maps.Clone(i.Tags)
	return i
}

// Instances returns every instance, terminated ones too, in launch order.
func (c *Cloud) Instances() []Instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make([]Instance, len(c.instances))
	for n, i := range c.instances {
		all[n] = i.snapshot()
	}
	return all
}

// Instance returns one instance, or the zero value if there is none.
func (c *Cloud) Instance(id string) Instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.byID[id]; i != nil {
		return i.snapshot()
	}
	return Instance{}
}

// Terminate ends an instance from outside, as someone at the console would.
func (c *Cloud) Terminate(id string) error {
	return c.with(id, func(i *Instance) { c.terminate(i, false) })
}

// LaunchOrphan starts an instance with the cluster's tags and no NodeClaim. It is dated an hour back, since the
// controller's garbage collector spares new instances.
func (c *Cloud) LaunchOrphan(nodePool, nodeClass string) Instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := c.launch(offer{Type: Small, Zone: ZoneA}, map[string]string{NodePoolTag: nodePool, nodeClassTag: nodeClass, clusterTag: ClusterName})
	i.LaunchedAt = i.LaunchedAt.Add(-time.Hour)
	return i.snapshot()
}

// LaunchUnmanaged starts an instance with no tags, which is none of Karpenter's business.
func (c *Cloud) LaunchUnmanaged() Instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.launch(offer{Type: Small, Zone: ZoneA}, nil).snapshot()
}

func (c *Cloud) with(id string, change func(*Instance)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := c.byID[id]
	if i == nil {
		return fmt.Errorf("no instance %q", id)
	}
	change(i)
	return nil
}

// after changes the instance later, unless a Reset comes first.
func (c *Cloud) after(d time.Duration, id string, change func(*Instance)) {
	time.AfterFunc(d, func() { _ = c.with(id, change) })
}

func (c *Cloud) launch(o offer, tags map[string]string) *Instance {
	c.serial++
	i := &Instance{
		ID:          fmt.Sprintf("i-%017d", c.serial),
		NodeName:    fmt.Sprintf("node-%d", c.serial),
		Ordinal:     len(c.instances) + 1,
		Image:       cmp.Or(o.Image, ImageA),
		Zone:        o.Zone,
		Type:        instanceTypes[o.Type],
		Tags:        map[string]string{},
		State:       Pending,
		Reservation: o.reservation,
		LaunchedAt:  time.Now(),
	}
	maps.Copy(i.Tags, tags)
	c.instances, c.byID[i.ID] = append(c.instances, i), i
	c.journal.Addf("ec2", "%s launched: %s in %s", i.NodeName, o.Type, o.Zone)
	c.hardware.Launched(i.snapshot())
	c.boot(i)
	return i
}

func (c *Cloud) boot(i *Instance) {
	reboots := i.Reboots
	c.after(c.timing.Boot, i.ID, func(i *Instance) {
		if i.Live() && i.Reboots == reboots {
			i.State = Running
			c.hardware.Booted(i.ID)
		}
	})
}

func (c *Cloud) reboot(i *Instance) {
	i.Reboots++
	c.journal.Addf("ec2", "%s is rebooting", i.NodeName)
	c.hardware.Rebooting(i.ID)
	c.boot(i)
}

func (c *Cloud) terminate(i *Instance, skipOS bool) {
	// A second call matters only if it cuts the OS shutdown short.
	if i.State == Terminated || i.State == ShuttingDown && (i.SkippedOSShutdown || !skipOS) {
		return
	}
	if i.Live() {
		i.State, i.ShuttingDownAt = ShuttingDown, time.Now()
	}
	i.SkippedOSShutdown = skipOS
	delay, how := c.timing.Shutdown, ""
	switch hung := c.hardware.ShuttingDown(i.ID); {
	case skipOS:
		how = ", skipping the OS shutdown"
	case hung:
		delay, how = c.timing.HungShutdown, ", waiting for a hung OS"
	}
	c.journal.Addf("ec2", "%s is shutting down%s", i.NodeName, how)
	c.after(delay, i.ID, func(i *Instance) {
		if i.State != Terminated {
			c.hardware.Terminated(i.ID)
			i.State, i.TerminatedAt = Terminated, time.Now()
			c.journal.Addf("ec2", "%s is terminated", i.NodeName)
		}
	})
}

// visible returns the named instances, or all of them if none is named, as the API would see them.
func (c *Cloud) visible(ids []string) ([]*Instance, *apiError) {
	if len(ids) == 0 {
		return slices.DeleteFunc(slices.Clone(c.instances), func(i *Instance) bool { return i.notFound != 0 }), nil
	}
	var found []*Instance
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		i := c.byID[id]
		if i == nil || i.notFound != 0 {
			if i != nil && i.notFound > 0 {
				i.notFound--
			}
			return nil, &apiError{"InvalidInstanceID.NotFound", fmt.Sprintf("The instance ID '%s' does not exist", id)}
		}
		found = append(found, i)
	}
	return found, nil
}
