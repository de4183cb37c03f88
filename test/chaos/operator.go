package chaos

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

// operate does the chores that repair leaves to a person, until the context ends.
func (r *run) operate(ctx context.Context) {
	for sleep(ctx, 2*time.Second) {
		r.freeLostClaims(ctx)
		r.restartOrphanedKubelets()
		r.requestHeldRepairs(ctx)
	}
}

// freeLostClaims deletes each claim whose machine is terminated, and its pod, so that the StatefulSet makes new ones.
func (r *run) freeLostClaims(ctx context.Context) {
	var claims corev1.PersistentVolumeClaimList
	if r.Client.List(ctx, &claims) != nil {
		return
	}
	disks := r.Fleet.LocalVolumes()
	for _, c := range claims.Items {
		m := disks[c.Spec.VolumeName]
		if m == nil || r.EC2.Instance(m.Instance.ID).State != ec2.Terminated {
			continue
		}
		if c.DeletionTimestamp == nil {
			r.note("the operator frees %s", c.Name)
		}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: sim.Namespace, Name: strings.TrimPrefix(c.Name, "data-")}}
		for _, object := range []client.Object{&c, pod} {
			if err := persist(ctx, func() error { return r.Client.Delete(ctx, object) }); err != nil {
				r.note("%v", err)
			}
		}
	}
}

// requestHeldRepairs asks for what only a person may ask for, once the faults have stopped.
func (r *run) requestHeldRepairs(ctx context.Context) {
	select {
	case <-r.over:
	default:
		return
	}
	f := r.recorder.latest()
	for _, c := range f.claims {
		if c.requested || !f.needsPerson(c) {
			continue
		}
		r.note("the operator requests the repair of %s", c.name)
		object := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: c.name}}
		if err := persist(ctx, func() error {
			return r.Annotate(ctx, object, v1alpha1.RequestedAnnotationKey, "its pods and data may go")
		}); err != nil {
			r.note("%v", err)
		}
	}
}

// needsPerson reports whether a machine is kept for its local volume, or is well and drains behind a protection that
// never gives way.
func (f frame) needsPerson(c claim) bool {
	if f.machines[c.providerID].disk {
		return f.unhealthy(c)
	}
	if c.pool != dbPool && c.pool != jobPool {
		return false
	}
	// A request must not hide that such a drain keeps a dead neighbour from its repair.
	deadNeighbour := lo.SomeBy(lo.Values(f.claims), func(other claim) bool {
		return other.pool == c.pool && !other.leaving() && f.nodeOf(other).silent
	})
	return c.leaving() && f.nodeOf(c).healthy() && !deadNeighbour
}

// restartOrphanedKubelets helps a machine that took over an old Node and lost it, where stock alone would wait for
// 15 minutes.
func (r *run) restartOrphanedKubelets() {
	f := r.recorder.latest()
	for _, c := range f.claims {
		if slices.Contains(repairedPools, c.pool) || !c.registeredAt.IsZero() || time.Since(c.launchedAt) < registrationTimeout {
			continue
		}
		if m := r.Fleet.Machine(c.providerID); m != nil && !f.nodes[m.Instance.NodeName].exists() {
			m.RestartKubelet()
		}
	}
}
