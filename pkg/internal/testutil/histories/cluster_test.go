package histories_test

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// The documented defaults, repeated so that the checks do not read them from the code under test.
const (
	toleration            = 5 * time.Minute
	probation             = 5 * time.Minute
	registrationTimeout   = 15 * time.Minute
	initializationTimeout = 30 * time.Minute
	flappingWindow        = 30 * time.Minute
	flappingTransitions   = 6
)

const (
	bootTime     = time.Minute
	shutdownTime = 30 * time.Second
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
)

type pool struct {
	*nodepool.Pool
	// pods is how many workloads the pool has to run. Each fills a node.
	pods  int
	image image
	poolRecord
}

// machine is the API objects, and the truth behind them.
type host struct {
	machine.Machine
	pool                            *pool
	image                           image
	dead, notReady, broken, hung    bool
	incurable, workload             bool
	born, initializedAt, rebootedAt time.Time
	rebooting, terminating          bool
	// repairing, preserved and parked mirror the annotations, and replaces names the machine that it was launched for.
	repairing, preserved, parked bool
	replaces                     string
	// drifting is set while a disruption other than repair holds the machine.
	drifting bool
	// busyUntil is when its boot, reboot, drain or shutdown ends.
	busyUntil time.Time
	machineRecord
}

func (m *host) leaving() bool { return m.Deleting() || m.preserved }

// serving reports whether the machine is past its boot and in service, well or not.
func (m *host) serving() bool { return !m.initializedAt.IsZero() && !m.rebooting && !m.leaving() }

type cluster struct {
	now      time.Time
	pools    []*pool
	machines []*host
	launched int

	partitioned, lying, noCapacity bool
	downZone                       string

	controller
	violation *violation
}

func (c *cluster) find(name string) *machine {
	for _, m := range c.machines {
		if m.Claim.Name == name {
			return m
		}
	}
	return nil
}

func (c *cluster) nextName() string { return "m" + strconv.Itoa(c.launched) }

func (c *cluster) create(p *pool, zone string) *machine {
	m := &host{pool: p, image: p.image, born: c.now, busyUntil: c.now.Add(bootTime)}
	m.Claim = testutil.Claim(c.nextName(), p.Name, zone, c.now)
	c.launched++
	c.machines = append(c.machines, m)
	return m
}

func (c *cluster) remove(m *host) {
	at := metav1.NewTime(c.now)
	m.Claim.DeletionTimestamp, m.busyUntil = &at, c.now.Add(shutdownTime)
}

// settle lets the cloud, the kubelets and the scheduler catch up with the time.
func (c *cluster) settle() {
	c.machines = slices.DeleteFunc(c.machines, func(m *host) bool { return m.terminating && !m.busyUntil.After(c.now) })
	for _, m := range c.machines {
		cutOff := m.dead || c.partitioned || m.Zone() == c.downZone
		if !m.busyUntil.After(c.now) {
			c.progress(m, cutOff)
		}
		if m.Node == nil {
			continue
		}
		ready := corev1.ConditionTrue
		if cutOff {
			ready = corev1.ConditionUnknown
		} else if m.notReady {
			ready = corev1.ConditionFalse
		}
		c.post(m, corev1.NodeReady, ready)
		if !cutOff {
			c.post(m, broken, statusOf(m.broken || m.image == bornBroken || c.lying))
			c.post(m, hung, statusOf(m.hung))
		}
	}
	for _, m := range c.machines {
		if !m.workload && m.room() && c.pending(m.pool) > 0 {
			m.workload = true
		}
	}
}

func (c *cluster) progress(m *host, cutOff bool) {
	switch {
	case m.Deleting():
		m.terminating, m.workload, m.busyUntil = true, false, c.now.Add(shutdownTime)
		testutil.SetClaimCondition(m.Claim, v1.ConditionTypeInstanceTerminating, metav1.ConditionTrue, c.now)
	case m.preserved:
	case m.rebooting:
		m.rebooting, m.rebootedAt, m.hung = false, c.now, m.incurable
		testutil.SetClaimCondition(m.Claim, v1.ConditionTypeRebooting, metav1.ConditionFalse, c.now)
	case m.initializedAt.IsZero() && !cutOff && m.image != neverJoins:
		if m.Node == nil {
			testutil.Register(&m.Machine, c.now)
		}
		if m.image != neverInitializes && !m.notReady {
			m.initializedAt = c.now
			testutil.Initialize(&m.Machine, c.now)
		}
	}
}

func (c *cluster) post(m *host, kind corev1.NodeConditionType, value corev1.ConditionStatus) {
	if before := m.status(kind); before != value && (before != "" || value != corev1.ConditionFalse) {
		testutil.SetNodeCondition(m.Node, kind, value, "Model", c.now)
		m.noteChange(kind, c.now)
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
	return m.serving() && !m.Marked && m.status(corev1.NodeReady) == corev1.ConditionTrue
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
	return p.pods - c.count(p, func(m *host) bool { return m.workload })
}

// run lets time pass. The controller wakes only for a change, or when its plan asked to, so a missing recheck shows.
func (c *cluster) run(d time.Duration, controlled bool) {
	for end := c.now.Add(d); c.violation == nil; {
		c.settle()
		next := end
		consider := func(t time.Time) {
			if t.After(c.now) && t.Before(next) {
				next = t
			}
		}
		if controlled {
			consider(c.pass())
		}
		if !c.now.Before(end) {
			return
		}
		for _, m := range c.machines {
			consider(m.busyUntil)
		}
		c.now = next
	}
}
