// Package kubelet simulates what runs on the instances: a kubelet each, and a CSI driver. It knows which pods really
// run where, whatever the API says, and so can tell when a repair was unsafe.
package kubelet

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/journal"
)

// Fleet is every machine of a cluster. It is safe for concurrent use.
type Fleet struct {
	kube        kubernetes.Interface
	client      client.Client
	journal     *journal.Journal
	leasePeriod time.Duration

	nodes       corelisters.NodeLister
	pods        cache.Indexer
	claims      corelisters.PersistentVolumeClaimLister
	attachments storagelisters.VolumeAttachmentLister
	storageWork workqueue.TypedDelayingInterface[storageTask]
	stop        func()

	// mu guards the machines' state too, so that a violation is judged on one moment of the whole cluster.
	mu sync.Mutex
	state
}

// state is all that Reset forgets.
type state struct {
	machines    []*Machine
	byKey       map[string]*Machine // By instance id, by provider id, and the latest by node name.
	disks       map[string]*disk    // The local volumes, by name.
	boot        BootFunc
	partitioned bool
	violations  []Violation
}

// Start watches the cluster on behalf of the kubelets to come, which will renew their leases every leasePeriod.
func Start(ctx context.Context, kube kubernetes.Interface, c client.Client, leasePeriod time.Duration, j *journal.Journal) (*Fleet, error) {
	f := &Fleet{kube: kube, client: c, journal: j, leasePeriod: leasePeriod}
	f.Reset()
	if err := f.installDriver(ctx); err != nil {
		return nil, err
	}
	if err := f.watch(ctx); err != nil {
		f.Stop()
		return nil, err
	}
	return f, nil
}

// Stop ends every kubelet and the driver.
func (f *Fleet) Stop() {
	f.Reset()
	f.stop()
}

// Reset forgets every machine, fault and violation. When it returns, no kubelet is writing to the API.
func (f *Fleet) Reset() {
	f.mu.Lock()
	machines := f.machines
	f.state = state{byKey: map[string]*Machine{}, disks: map[string]*disk{}}
	f.mu.Unlock()
	for _, m := range machines {
		m.cancel()
	}
	for _, m := range machines {
		<-m.done
	}
}

// Machines returns every machine, terminated ones too, in launch order.
func (f *Fleet) Machines() []*Machine {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.machines)
}

// Machine returns the machine with the given instance id, provider id or node name, or nil. A name that has recurred
// gives the latest machine; the earlier ones are terminated.
func (f *Fleet) Machine(key string) *Machine {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.byKey[key]
}

// Running returns the machine that really runs a pod, or nil. Unlike the pod's node name, it tells a machine from a
// later one of the same name.
func (f *Fleet) Running(pod *corev1.Pod) *Machine {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.byKey[pod.Spec.NodeName]; m != nil {
		if _, ok := m.running[pod.UID]; ok {
			return m
		}
	}
	return nil
}

// HasNode reports whether the kubelets' cache holds a Node of that name.
func (f *Fleet) HasNode(name string) bool {
	_, err := f.nodes.Get(name)
	return err == nil
}

// SetBoot decides how the machines launched from now on behave. With nil they are all healthy.
func (f *Fleet) SetBoot(boot BootFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.boot = boot
}

// Partition cuts off every kubelet, and those launched later too. Machine.Recover heals one; Heal ends it.
func (f *Fleet) Partition() { f.setPartition(true) }

// Heal ends a partition for every machine. Those that were killed stay dead.
func (f *Fleet) Heal() { f.setPartition(false) }

func (f *Fleet) setPartition(on bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.partitioned = on
	f.journal.Addf("kubelet", "all kubelets partitioned: %t", on)
	for _, m := range f.machines {
		m.partitioned = on
		m.wake()
	}
}

// Hardware returns the side of the fleet that the cloud drives.
func (f *Fleet) Hardware() ec2.Hardware { return hardware{f} }
