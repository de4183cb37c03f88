package histories_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

// stock is a model of stock Karpenter: upstream's Queue, Method, Launches and Termination.
type stock struct{ *cluster }

// stockMemory is what stock knows of a machine, and forgets in a restart.
type stockMemory struct {
	// commanded is set while a repair's command has the machine, and drifting while another disruption's has.
	marked, commanded, drifting bool
}

var errNoCapacity = errors.New("nothing can be launched")

func (stock) Synced() bool                            { return true }
func (stock) Nominate(context.Context, *v1.NodeClaim) {}
func (stock) Refresh(*v1.NodeClaim)                   {}
func (s stock) Wake(upstream.Urgency)                 { s.loopWoken = true }

// Publish and Review have nothing to do, as provision runs in every round and works the backoff out afresh.
func (stock) Publish(map[string]backoff.Backoff) {}
func (stock) Review(string)                      {}

func (s stock) Marked() sets.Set[string] {
	marked := sets.New[string]()
	for _, m := range s.machines {
		if m.marked || m.Deleting() {
			marked.Insert(m.Claim.Name)
		}
	}
	return marked
}

func (s stock) UnderRepair(claim *v1.NodeClaim) bool { return s.find(claim.Name).commanded }

func (s stock) HasCommand(claim *v1.NodeClaim) bool {
	return s.UnderRepair(claim) || s.find(claim.Name).drifting
}

func (s stock) Mark(claim *v1.NodeClaim) {
	m := s.find(claim.Name)
	m.marked = true
	s.touch(m)
}

func (s stock) Unmark(_ context.Context, of machine.Machine) error {
	if !s.write() {
		return errCrashed
	}
	if m := s.find(of.Claim.Name); !m.drifting {
		m.stockMemory = stockMemory{}
		s.touch(m)
	}
	return nil
}

func (s stock) Resume(_ context.Context, step decide.Step) error {
	if !s.write() {
		return errCrashed
	}
	if m := s.find(step.Claim.Name); !m.drifting && !m.Deleting() {
		m.commanded = true
		s.Mark(m.Claim)
	}
	return nil
}

func (s stock) Commands(_ context.Context, plan decide.Plan, steps []decide.Step) ([]upstream.Command, map[string]machine.Setback, error) {
	var commands []upstream.Command
	refused := map[string]machine.Setback{}
	for _, step := range steps {
		m, avoid := s.find(step.Claim.Name), plan.Pools[step.PoolName()].FailingZones
		fits := m.pod == nil || s.count(m.pool, func(o *host) bool { return o.pod == nil && o.disk == nil && o.room() && !o.faulty() }) > 0
		fits = fits && !m.pool.Static()
		into := s.destination(step, m.pool)
		cmd := upstream.Command{Step: step, Abandon: func() {}}
		switch {
		case step.Action == decide.Prewarm && fits:
			refused[m.Claim.Name] = machine.Setback{Cause: machine.NothingToLaunch}
			continue
		case step.Action == decide.Reboot || fits && !step.OnProof:
		case s.place(into, avoid) != "":
			cmd.Replacements, cmd.Launches = []string{s.newName()}, true
		case step.Action != decide.Fence:
			m.atLimit = s.full(into)
			refused[m.Claim.Name] = machine.Setback{Cause: machine.NoRoom, Name: m.Claim.Name, Error: errNoCapacity.Error()}
			continue
		}
		cmd.Start = func(ctx context.Context) error {
			for _, name := range cmd.Replacements {
				if err := s.launch(func() string { return name }, into, avoid, m.Claim.Name); err != nil {
					return err
				}
			}
			if step.Action == decide.Prewarm || step.Action == decide.Reboot {
				return nil
			}
			return s.Resume(ctx, step)
		}
		commands = append(commands, cmd)
	}
	return commands, refused, nil
}

// destination returns the pool in which scheduling would put a replacement.
func (c *cluster) destination(step decide.Step, home *pool) *pool {
	if home != c.spillFrom || home.Static() || c.spillTo.Static() || step.OnProof || slices.Contains(step.PoolPlan.Backoff.Names(nodepool.ByHost, c.now), c.spillTo.Name) {
		return home
	}
	return c.spillTo
}

// provision launches for pending pods. Like upstream, it takes a machine that is still booting for room.
func (c *cluster) provision(p *pool) {
	if p.Static() {
		c.provisionStatic(p)
		return
	}
	room := c.count(p, func(m *host) bool {
		return m.pod == nil && m.disk == nil && !m.leaving() && (m.initializedAt.IsZero() || m.room())
	})
	for range lo.CountBy(p.waiting, func(pod *corev1.Pod) bool { return c.pinnedTo(pod) == nil }) - room {
		if c.launch(c.newName, p, nil, "") != nil {
			return
		}
	}
}

// place returns the zone for a launch, which is empty if there can be none.
func (c *cluster) place(p *pool, avoid []string) string {
	if c.noCapacity || c.full(p) {
		return ""
	}
	var held backoff.Backoff
	if p.Enabled() {
		held = c.backoff(p.Pool, lo.FilterMap(c.machines, func(m *host, _ int) (machine.Machine, bool) { return m.Machine, m.pool == p }), c.now)
	}
	best := ""
	for i := range zones {
		zone := zones[(c.launched+i)%len(zones)]
		if !held.Closed(c.now) && held.Allows(zone, "large", c.now) && (best == "" || slices.Contains(avoid, best)) {
			best = zone
		}
	}
	return best
}

func (c *cluster) launch(name func() string, p *pool, avoid []string, replaces string) error {
	zone := c.place(p, avoid)
	if zone == "" {
		return errNoCapacity
	}
	if !c.write() {
		return errCrashed
	}
	if p == c.spillTo && replaces != "" {
		c.checkLaunch(c.spillFrom, p.Name)
	} else {
		c.checkLaunch(p, zone)
	}
	c.create(name(), p, zone, replaces)
	return nil
}

// Taint only counts as a write: the scheduler here keeps off a deleted machine anyway.
func (s stock) Taint(context.Context, *corev1.Node) error {
	return lo.Ternary(s.write(), nil, errCrashed)
}

func (s stock) Drain(_ context.Context, node *corev1.Node) error {
	if !s.write() {
		return errCrashed
	}
	m := s.find(node.Name)
	if !m.Deleting() {
		s.checkTakeDown(m)
	}
	s.evictForRepair(m)
	return nil
}

// Finalize drains, terminates, and lets the Node go once the cloud cannot find the instance.
func (s stock) Finalize(_ context.Context, node *corev1.Node, how upstream.Finalizing) (reconcile.Result, error) {
	m, again := s.find(node.Name), reconcile.Result{RequeueAfter: time.Second}
	switch {
	case !s.write():
		return reconcile.Result{}, errCrashed
	case m.Node == nil:
		return reconcile.Result{}, nil
	case how.Confirm || machine.Ready(node) == corev1.ConditionTrue || s.stateOf(m) == fencing.Alive:
		if !s.drain(m, how) {
			return again, nil
		}
		s.checkTermination(m)
		s.setCondition(m, v1.ConditionTypeDrained, metav1.ConditionTrue)
		state, err := s.terminate(m)
		switch {
		case err != nil:
			return reconcile.Result{}, err
		case state == fencing.Alive:
			s.setCondition(m, v1.ConditionTypeInstanceTerminating, metav1.ConditionTrue)
			return again, nil
		case how.Confirm:
			return reconcile.Result{}, upstream.ErrUnconfirmed
		}
	}
	if m.volume != nil && m.pool.Enabled() && !m.vetoed() && m.pool.Pause == nil {
		s.checkRelease(m, "its Node is let go with a volume attached")
	}
	s.putNode(m, nil)
	return reconcile.Result{}, nil
}

// drain is one round of stock's drain, and reports whether that is over.
func (c *cluster) drain(m *host, how upstream.Finalizing) bool {
	if m.pod == nil {
		return true
	}
	// Only repair sets a deadline here, and stock deletes a pod in time for its whole grace period to fit before that.
	deadline := m.Deadline()
	if !deadline.IsZero() && m.pod.DeletionTimestamp == nil && deadline.Sub(c.now) <= m.pool.grace() {
		grace := max(deadline.Sub(c.now), time.Second)
		c.checkForcedDeletion(m, grace)
		c.deletePod(m, grace)
	}
	c.evict(m)
	// Stock gives up on a pod, and its volume, a minute after it should have stopped.
	return m.pod.DeletionTimestamp != nil && c.now.Sub(m.pod.DeletionTimestamp.Time) > lo.Ternary(how.Overdue, 0, time.Minute)
}

// finalizeClaim deletes a deleted NodeClaim's Node, and once that has gone, its instance.
func (c *cluster) finalizeClaim(m *host) {
	if m.Node != nil {
		if m.Node.DeletionTimestamp.IsZero() {
			c.editNode(m, func(node *corev1.Node) { node.DeletionTimestamp = new(metav1.NewTime(c.now)) })
		}
	} else if state, err := c.terminate(m); state != fencing.Alive {
		c.removeClaim(m)
	} else if err == nil {
		c.setCondition(m, v1.ConditionTypeInstanceTerminating, metav1.ConditionTrue)
	}
}
