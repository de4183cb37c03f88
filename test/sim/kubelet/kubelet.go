package kubelet

import (
	"context"
	"errors"
	"maps"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	retryDelay  = 250 * time.Millisecond
	syncTimeout = 30 * time.Second
)

// kubelet is what only a machine's own goroutine touches.
type kubelet struct {
	*Machine
	// registered is the run in which it registered. Like a real one, it does not bring back a deleted Node.
	registered process
	// driverNode is the Node for which it has made a CSINode.
	driverNode    types.UID
	lease         *coordinationv1.Lease
	renewAt       time.Time
	startupTaints *[]corev1.Taint
	// armed holds the pods that are counting down to hanging the machine.
	armed sets.Set[types.UID]
	// warnedAt is when each pod that cannot start last got an event.
	warnedAt map[types.UID]time.Time
}

// process tells one run of a kubelet from the next.
type process struct {
	bootID   string
	restarts int
}

// view is the machine's state at the start of a sync.
type view struct {
	Boot
	process
	conditions  map[corev1.NodeConditionType]*Condition
	devices     []corev1.ResourceName
	runtimeDown bool
	clockOffset time.Duration
	stamping    map[corev1.NodeConditionType]Stamping
	// registering is true for the status that a Node is created with, which is never Ready.
	registering bool
}

func (m *Machine) run(ctx context.Context, choose BootFunc) {
	defer close(m.done)
	if choose != nil {
		boot := choose(m.Instance)
		m.update(func() { m.boot = boot })
	}
	k := &kubelet{Machine: m, armed: sets.New[types.UID](), warnedAt: map[types.UID]time.Time{}}
	for {
		v, connected, wait := m.look()
		if connected {
			if err := k.sync(ctx, v); err != nil {
				// Conflicts, a lagging cache and a restarting apiserver all pass; anything else is worth reading.
				if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
					m.note(err.Error())
				}
				wait = min(wait, retryDelay)
			} else if next := time.Until(k.renewAt); next > 0 {
				wait = min(wait, next)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-m.wakeup:
		case <-time.After(wait):
		}
	}
}

// look applies the boot's timers, and says whether the kubelet can reach the API and when to look again.
func (m *Machine) look() (v view, connected bool, wait time.Duration) {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	wait = m.fleet.leasePeriod
	if !m.connected() || m.boot.NeverJoins {
		return view{}, false, wait
	}
	up := time.Since(m.bootedAt) - m.boot.JoinDelay
	if up < 0 {
		return view{}, false, -up
	}
	if left := m.boot.ConditionsAfter - up; left > 0 {
		wait = min(wait, left)
	} else {
		for _, c := range m.boot.Conditions {
			m.conditions[c.Type] = &c
		}
		m.boot.Conditions = nil
	}
	return view{
		Boot: m.boot, process: process{m.bootID, m.restarts}, conditions: maps.Clone(m.conditions), devices: m.devices, runtimeDown: m.runtimeDown,
		clockOffset: m.clockOffset, stamping: maps.Clone(m.stamping),
	}, true, wait
}

func (k *kubelet) sync(ctx context.Context, v view) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	if k.registered != v.process {
		if err := k.register(ctx, v); err != nil {
			return err
		}
		k.registered = v.process
	}
	node, err := k.fleet.nodes.Get(k.Instance.NodeName)
	if err != nil {
		// Either the Node was deleted, or the cache is behind and will wake us. Deleted pods stop regardless.
		_, err := k.syncPods(ctx, &corev1.Node{})
		return err
	}
	if v.NeverPosts {
		return k.hideInstanceType(ctx, node)
	}
	leaseErr := k.renewLease(ctx, node)
	inUse, podErr := k.syncPods(ctx, node)
	return errors.Join(leaseErr, podErr, k.registerDriver(ctx, node), k.syncNode(ctx, node, v, sets.List(inUse)))
}

func (k *kubelet) renewLease(ctx context.Context, node *corev1.Node) error {
	if time.Now().Before(k.renewAt) {
		return nil
	}
	leases := k.fleet.kube.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := k.lease
	k.lease = nil // After a failure, read it afresh.
	var err error
	if lease == nil {
		if lease, err = leases.Get(ctx, node.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			lease = &coordinationv1.Lease{ObjectMeta: ownedBy(node)}
		} else if err != nil {
			return err
		}
	}
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &node.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())}
	if lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{}); err != nil { // Updating a Lease also creates it.
		return err
	}
	k.lease, k.renewAt = lease, time.Now().Add(k.fleet.leasePeriod)
	return nil
}

// ownedBy names an object after its Node, and has it collected with it.
func ownedBy(node *corev1.Node) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:            node.Name,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
	}
}
