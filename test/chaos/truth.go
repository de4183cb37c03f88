package chaos

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// samplePeriod is well under the second that the simulator takes to boot a machine or to shut it down.
const samplePeriod = 100 * time.Millisecond

// machine is how an instance really is, whatever the API says.
type machine struct {
	zone string
	// ending is set from when its termination begins, and stopped while it is otherwise off.
	ending, stopped bool
	// impaired says that it fails a status check, and disk that a local volume was made on it.
	impaired, disk bool
	reboots        int
	// pods names those that run on it.
	pods []string
}

// sample records the simulator's machines whenever they change, until the context ends.
func (r *recorder) sample(ctx context.Context, c *sim.Cluster) {
	for sleep(ctx, samplePeriod) {
		disks := lo.Values(c.Fleet.LocalVolumes())
		machines := lo.SliceToMap(c.EC2.Instances(), func(i ec2.Instance) (string, machine) {
			m := c.Fleet.Machine(i.ID)
			return i.ProviderID(), readMachine(i, m, slices.Contains(disks, m))
		})
		if !reflect.DeepEqual(machines, r.latest().machines) {
			r.addTruth(func(f *frame) { f.machines = machines })
		}
	}
}

func readMachine(i ec2.Instance, m *kubelet.Machine, disk bool) machine {
	return machine{
		zone: i.Zone, ending: !i.Live(), stopped: i.State == ec2.Stopping || i.State == ec2.Stopped,
		impaired: i.Impaired(), disk: disk, reboots: i.Reboots, pods: m.RunningPods(),
	}
}

// runs reports whether a pod of that name runs on any machine.
func (f frame) runs(pod string) bool {
	return lo.SomeBy(lo.Values(f.machines), func(m machine) bool { return slices.Contains(m.pods, pod) })
}

// confirmedDead reports whether the cloud had confirmed a machine's death by frame i: it was terminated from outside, or
// stopped, or it failed a check while its kubelet was silent. That stands until the node is heard from again.
func (h history) confirmedDead(i int, c claim) bool {
	if h.endedFromOutside(i, c) {
		return true
	}
	for ; i >= 0; i-- {
		f := h.frames[i]
		m, n := f.machines[c.providerID], f.nodeOf(c)
		failing := m.impaired && n.silent
		if m.stopped || failing {
			return true
		}
		if h.throughout(i, func(f frame) bool { return f.nodeOf(c).ready }) {
			return false
		}
	}
	return false
}

func (h history) endedFromOutside(i int, c claim) bool {
	at, ok := h.ended[c.providerID]
	return ok && !at.After(h.frames[i].at)
}
