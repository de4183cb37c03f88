package detect

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// unlistedFor is how long past its time an event stands that the cloud has never listed.
const unlistedFor = 24 * time.Hour

func scheduled(m machine.Machine) bool { return m.Node != nil && !machine.MaintenanceOf(m.Node).Over }

// Recheck reads the cloud's calendar afresh, and returns once the Nodes show it. If it cannot, the last word stands.
func (d *Instances) Recheck(ctx context.Context) {
	if machines, _, err := lookup.All(ctx, d.Client); err == nil {
		_ = d.readCalendar(ctx, lo.Filter(machines, func(m machine.Machine, _ int) bool { return scheduled(m) }), true)
	}
}

func (d *Instances) readCalendar(ctx context.Context, machines []machine.Machine, fresh bool) error {
	calendar, ok := d.Monitor.(fencing.Calendar)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, firstPatience)
	defer cancel()
	d.scheduling.Lock()
	defer d.scheduling.Unlock()
	listed, err := calendar.Maintenance(ctx, claimsOf(machines), fresh)
	if err != nil {
		return err
	}
	err = d.write(ctx, machines, func(m machine.Machine) corev1.NodeCondition {
		return nextEvent(m, listed, d.Clock.Now()).Condition()
	})
	d.eventWrites.note(err, d.Clock.Now())
	return nil
}

// nextEvent returns the event that the machine's Node should show.
func nextEvent(m machine.Machine, listed map[string]fencing.Maintenance, now time.Time) machine.Maintenance {
	have := machine.MaintenanceOf(m.Node)
	event, known := listed[m.Claim.Status.ProviderID]
	switch {
	case known && !event.Over:
		return machine.Maintenance{Maintenance: event}
	case known && event.At.Equal(have.At):
	case have.Unlisted && now.Sub(have.At) < unlistedFor:
		return have
	case m.CloudFault().Off(): // the listing leaves out an instance that is not running
		return have
	}
	return machine.Maintenance{Maintenance: fencing.Maintenance{Over: true}}
}

// Scheduled implements fencing.Notices.
func (d *Instances) Scheduled(ctx context.Context, claim *v1.NodeClaim, event fencing.Maintenance) bool {
	pool := d.Pools.Of(ctx, claim)
	if !pool.Guarded() {
		return false
	}
	if d.store(ctx, claim, event) && d.handles(pool, event) {
		return true
	}
	return event.Over || d.shields(ctx, claim, pool)
}

// handles reports whether a stored event stays ours. Where the block is broken, the provider gets one that is close.
func (d *Instances) handles(pool *nodepool.Pool, event fencing.Maintenance) bool {
	return pool.Enabled() || event.Over || event.At.Sub(d.Clock.Now()) > decide.PageLead
}

// store reports whether the machine's Node now shows the notice, or something that the cloud knows better.
func (d *Instances) store(ctx context.Context, claim *v1.NodeClaim, event fencing.Maintenance) bool {
	m, err := lookup.MachineOf(ctx, d.Client, claim)
	if err != nil || m.Node == nil || !m.Served() || event.At.IsZero() {
		return false
	}
	d.scheduling.Lock()
	defer d.scheduling.Unlock()
	have, want := machine.MaintenanceOf(m.Node), machine.Maintenance{Maintenance: event, Unlisted: true}
	if event.Over && !event.At.Equal(have.At) { // the end of one event is not that of another
		return true
	}
	if listed := !have.Over && !have.Unlisted; listed && !event.Over {
		return true
	}
	return setCondition(ctx, d.Client, m.Node, want.Condition(), d.Clock.Now()) == nil
}

// Plans implements fencing.Notices. A machine that has had an event is not handed back: the provider would delete it for
// one that is cancelled, which the cloud goes on listing.
func (d *Instances) Plans(ctx context.Context, claim *v1.NodeClaim) bool {
	pool := d.Pools.Of(ctx, claim)
	if _, ok := d.Monitor.(fencing.Calendar); !ok || !pool.Guarded() {
		return false
	}
	if d.keeps(ctx, claim, pool, &d.calendarCalls, &d.eventWrites) {
		return true
	}
	m, err := lookup.MachineOf(ctx, d.Client, claim)
	if err != nil || m.Node == nil || !m.Served() {
		return false
	}
	if nodeutils.GetCondition(m.Node, v1alpha1.NodeMaintenanceScheduled).Type == "" { // the provider may have polled first
		return d.sees(ctx, &d.calendarCalls, &d.eventWrites)
	}
	return d.handles(pool, machine.MaintenanceOf(m.Node).Maintenance)
}
