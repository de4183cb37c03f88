package histories_test

import (
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// The documented defaults, repeated so that the checks do not read them from the code under test.
const (
	toleration            = 5 * time.Minute
	probation             = 5 * time.Minute
	registrationTimeout   = 15 * time.Minute
	initializationTimeout = 30 * time.Minute
	flappingWindow        = 30 * time.Minute
	flappingTransitions   = 6
	catchUpTime           = 10 * time.Second
	rateWindow            = time.Hour
	backoffInitial        = 2 * time.Minute
	drainBound            = 10 * time.Minute
	checkToleration       = 2 * time.Minute
	backoffMax            = time.Hour
)

const (
	bootTime = time.Minute
	// stopTime is how long an evicted pod takes to stop.
	stopTime = 20 * time.Second
	// broken calls for a replacement, and hung for a reboot.
	broken corev1.NodeConditionType = "Broken"
	hung   corev1.NodeConditionType = "Hung"
)

var (
	zones            = []string{"a", "b", "c"}
	providerPolicies = []cloudprovider.RepairPolicy{
		{ConditionType: broken, ConditionStatus: corev1.ConditionTrue, TolerationDuration: toleration},
		{ConditionType: hung, ConditionStatus: corev1.ConditionTrue, TolerationDuration: toleration, Action: cloudprovider.RebootNode},
	}
)

type image int

const (
	goodImage image = iota
	neverJoins
	neverInitializes
	bornBroken
	// These are flagged, or have their repair requested, just after their probation.
	shortLived
	pestered
	// unwanted has its repair requested as it joins.
	unwanted
)

// pool is a NodePool, and the truth behind it. Like every object here, it is replaced and never changed in place.
type pool struct {
	*nodepool.Pool
	// stale is the pool as the cache has it, while that lags.
	stale *nodepool.Pool
	// pods is how many workloads the pool has to run. Each fills a node, and has one volume.
	pods  int
	image image
	// waiting are its pods that have no node.
	waiting []*corev1.Pod
	// killsAfter, if above zero, is how long one of its workloads takes to kill a node.
	killsAfter time.Duration
	// crashing holds the ordinals of the replicas that never start.
	crashing map[int]bool
	// headroom is how far a static pool's limit lies above its size.
	headroom int
	workload
	settings
	poolRecord
}

// host is a machine's API objects, and the truth behind them.
type host struct {
	machine.Machine
	// staleNode is the Node as the cache has it, while that lags.
	staleNode *corev1.Node
	pod       *corev1.Pod
	volume    *storagev1.VolumeAttachment
	disk      *disk

	pool                         *pool
	image                        image
	dead, notReady, broken, hung bool
	// unheard is cut off from the API server alone, and its pod goes on serving.
	unheard, gone                   bool
	clock                           nodeClock
	born, initializedAt, rebootedAt time.Time
	// These mirror the NodeClaim, and replaces names the machine that it was launched for.
	repairing, preserved, parked, rebooting, terminating, stalled bool
	replaces                                                      string
	// busyUntil is when its boot or reboot ends. Its image fails at agesAt, and its pod kills it at killedAt.
	busyUntil, agesAt, killedAt time.Time
	podStartsAt, podDeletedAt   time.Time
	// atLimit is set once its repair has been refused for its static pool's limit.
	atLimit bool
	// version counts the changes to the machine, the last of which was at changedAt.
	version   int
	changedAt time.Time

	instance
	reboot
	stockMemory
	machineTasks
	machineRecord
}

func (m *host) leaving() bool { return m.Deleting() || m.preserved }

func (m *host) down() bool { return m.dead || m.stopped || m.ended }

// serving reports whether the machine is past its boot and in service, well or not.
func (m *host) serving() bool { return !m.initializedAt.IsZero() && !m.rebooting && !m.leaving() }

type cluster struct {
	now             time.Time
	pools           []*pool
	machines        []*host
	named, launched int
	// version counts every change, whether or not a watch reports it.
	version int

	partitioned, lying, noCapacity bool
	downZone                       string
	// The replacements of spillFrom go to spillTo, while that is set.
	spillFrom, spillTo *pool
	// posted are the changes of conditions in this instant.
	posted []change
	cloudFaults

	process
	// settled, if set, is told each time that the model has caught up.
	settled   func()
	violation *violation
}

func (c *cluster) find(name string) *host {
	for _, m := range c.machines {
		if m.Claim.Name == name {
			return m
		}
	}
	return nil
}

func (c *cluster) findPool(name string) *pool {
	return lo.FindOrElse(c.pools, nil, func(p *pool) bool { return p.Name == name })
}

func (c *cluster) newName() string {
	c.named++
	return "m" + strconv.Itoa(c.named)
}

func (c *cluster) create(name string, p *pool, zone, replaces string) {
	m := &host{pool: p, image: p.image, born: c.now, busyUntil: c.now.Add(bootTime), replaces: replaces}
	claim := testutil.Claim(name, p.Name, zone, c.now)
	claim.UID = types.UID(name)
	if replaces != "" {
		machine.Replaces.Set(claim, []string{replaces})
	}
	c.launched++
	c.machines = append(c.machines, m)
	c.putClaim(m, claim)
}

// settle lets the cloud, the kubelets, Kubernetes and stock's lifecycle catch up with the time.
func (c *cluster) settle() {
	for _, m := range c.machines {
		c.settleInstance(m)
		c.settleFate(m)
		cutOff := m.down() || m.unheard || c.partitioned || m.Zone() == c.downZone
		if m.Deleting() {
			c.finalizeClaim(m)
		} else if !m.busyUntil.After(c.now) {
			c.boot(m, cutOff)
		}
		if m.Node != nil {
			c.postConditions(m, cutOff)
		}
		c.settleReturn(m)
		c.settlePod(m, cutOff)
	}
	c.machines = slices.DeleteFunc(c.machines, func(m *host) bool { return m.gone })
	for _, p := range c.pools {
		c.settleReadiness(p)
		c.replenish(p)
		c.noteSize(p)
	}
	for _, m := range c.machines {
		c.schedule(m)
	}
}

func (c *cluster) boot(m *host, cutOff bool) {
	switch {
	case m.preserved:
	case m.initializedAt.IsZero() && !cutOff && m.image != neverJoins:
		if m.Node == nil {
			c.edit(m, func(m *machine.Machine) {
				testutil.Register(m, c.now)
				m.Node.UID, m.Node.Spec.ProviderID = "node-"+m.Claim.UID, m.Claim.Status.ProviderID
				m.Claim.Status.NodeName = m.Node.Name
				m.Node.Finalizers = []string{v1.TerminationFinalizer}
				m.Node.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(1, resource.DecimalSI)}
			})
		}
		if m.image == unwanted {
			c.request(m)
		} else if m.image != neverInitializes && !m.notReady {
			m.initializedAt, m.pool.lastBirth = c.now, lo.Latest(m.pool.lastBirth, m.born)
			if m.image == shortLived || m.image == pestered {
				m.agesAt = c.now.Add(probation + time.Minute)
			}
			c.edit(m, func(m *machine.Machine) { testutil.Initialize(m, c.now) })
		}
	}
}

func (c *cluster) postConditions(m *host, cutOff bool) {
	c.postCloudsWord(m)
	if cutOff {
		c.post(m, corev1.NodeReady, corev1.ConditionUnknown)
		return
	}
	c.post(m, corev1.NodeReady, statusOf(!m.notReady))
	c.post(m, broken, statusOf(m.broken || m.image == bornBroken || c.lying))
	c.post(m, hung, statusOf(m.hung))
}

func (c *cluster) post(m *host, kind corev1.NodeConditionType, value corev1.ConditionStatus) {
	if before := m.status(kind); before != value && (before != "" || value != corev1.ConditionFalse) {
		c.editNode(m, func(node *corev1.Node) { testutil.SetNodeCondition(node, kind, value, "Model", m.stamp(value, c.now)) })
		c.noteChange(m, kind)
	}
}

func statusOf(set bool) corev1.ConditionStatus {
	if set {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}

func (m *host) status(kind corev1.NodeConditionType) corev1.ConditionStatus {
	for i := range m.conditions() {
		if c := &m.Node.Status.Conditions[i]; c.Type == kind {
			return c.Status
		}
	}
	return ""
}

func (m *host) conditions() []corev1.NodeCondition {
	if m.Node == nil {
		return nil
	}
	return m.Node.Status.Conditions
}

// room reports whether the scheduler would put a pod on the machine if it were empty.
func (m *host) room() bool {
	return m.serving() && !m.marked && !m.cordoned() && m.status(corev1.NodeReady) == corev1.ConditionTrue
}

func (c *cluster) count(p *pool, match func(*host) bool) int {
	n := 0
	for _, m := range c.machines {
		if m.pool == p && match(m) {
			n++
		}
	}
	return n
}

func (c *cluster) pending(p *pool) int {
	return p.pods - c.count(p, (*host).fills)
}

// run lets time pass, from one thing that happens to the next.
func (c *cluster) run(d time.Duration, controlled bool) {
	const mostRounds = 200
	for end, rounds := c.now.Add(d), 0; c.violation == nil; rounds++ {
		c.settle()
		if c.settled != nil {
			c.settled()
		}
		c.noteShared(controlled)
		if controlled && c.round() {
			if rounds > mostRounds {
				c.violate(converges, "the controllers keep waking each other")
			}
			continue
		}
		if !c.now.Before(end) {
			return
		}
		next := end
		for _, m := range c.machines {
			next = times.Soonest(c.now, next, m.busyUntil, m.agesAt, m.killedAt, m.endsAt, m.misplacedUntil, m.podStartsAt, m.podEvictedAt())
			if m.pod != nil && m.pod.DeletionTimestamp != nil {
				next = times.Soonest(c.now, next, m.pod.DeletionTimestamp.Time)
			}
		}
		if controlled {
			next = times.Soonest(c.now, next, c.nextWake())
		}
		c.now, rounds = next, 0
	}
}
