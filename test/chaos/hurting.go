package chaos

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// The faults in this file tempt repair to hurt a workload, or get in its way while it has a right to act.

// shiftKnownWithin allows for the 30 s between the controller's looks at the zonal shifts.
const shiftKnownWithin = 35 * time.Second

// failTwo breaks two machines of a pool at once, whose pods go on serving.
func failTwo(_ context.Context, r *run, a action, _ target) error {
	machines := r.machinesOf(a.pool)
	for _, m := range machines[:min(2, len(machines))] {
		choose(a.variant, (*kubelet.Machine).Kill, sicken)(m)
	}
	return nil
}

// recoverInDrain clears a machine's fault as soon as it is being drained.
func recoverInDrain(_ context.Context, r *run, a action, t target) error {
	sicken(t.Machine)
	defer t.ClearCondition(kernelReady)
	for until := time.Now().Add(a.lasts); time.Now().Before(until) && r.pause(samplePeriod); {
		if r.recorder.latest().claims[t.claim.name].draining() {
			break
		}
	}
	return nil
}

// pauseRepair breaks a machine and pauses its pool or the cluster, either at once or when the repair has just begun.
func pauseRepair(ctx context.Context, r *run, a action, t target) error {
	choose(a.variant/2, sicken, (*kubelet.Machine).Kill)(t.Machine)
	r.pause(choose(a.variant/4, 0, toleration+time.Second))
	pause := &v1alpha1.RepairPause{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("at-%d", a.at.Milliseconds())},
		Spec:       v1alpha1.RepairPauseSpec{NodePool: choose(a.variant, a.pool, ""), Reason: "chaos"},
	}
	err := persist(ctx, func() error { return client.IgnoreAlreadyExists(r.Client.Create(ctx, pause)) })
	r.pause(a.lasts)
	r.note("the pause ends")
	return errors.Join(err, persist(ctx, func() error { return r.Client.Delete(ctx, pause) }))
}

// failReboots has the cloud refuse every reboot, while a machine needs one. That machine may be vetoed meanwhile.
func failReboots(ctx context.Context, r *run, a action, t target) error {
	defer r.EC2.Inject(ec2.Fault{Action: "RebootInstances", Code: ec2.Unauthorized})()
	sicken(t.Machine)
	if a.variant%2 == 0 {
		r.pause(toleration + time.Second)
		return vetoFor(ctx, r, a, t)
	}
	r.pause(a.lasts)
	return nil
}

// restartItself is a machine that reboots by itself: it is silent and fails a check, and then is well.
func restartItself(_ context.Context, r *run, a action, t target) error {
	r.recorder.impair(t.Instance)
	t.Kill()
	defer t.Recover()
	err := r.EC2.FailCheck(t.Instance.ID, ec2.InstanceCheck, time.Now().Add(-time.Hour))
	r.pause(a.lasts)
	return errors.Join(err, r.EC2.FailCheck(t.Instance.ID, ec2.InstanceCheck, time.Time{}))
}

// shiftZone shifts traffic away from a machine's zone, and kills the machine once the controller must know of that.
func shiftZone(_ context.Context, r *run, a action, t target) error {
	defer r.EC2.ShiftZone(t.Instance.Zone)()
	if !r.pause(shiftKnownWithin) {
		return nil
	}
	defer r.recorder.shift(t.Instance.Zone)()
	t.Kill()
	r.pause(a.lasts)
	return nil
}

func editPool(ctx context.Context, r *run, pool string, change func(*karpv1.NodePool)) error {
	return persist(ctx, func() error { return r.EditPool(ctx, pool, change) })
}

// drift has stock replace a pool's machines, one of which dies meanwhile.
func drift(ctx context.Context, r *run, a action, t target) error {
	t.Kill()
	return editPool(ctx, r, a.pool, func(p *karpv1.NodePool) { p.Spec.Template.Labels = map[string]string{"revision": a.at.String()} })
}

// expire gives a short life to the machines that a pool launches for a while. That also drifts the others, twice.
func expire(ctx context.Context, r *run, a action, t target) error {
	set := func(life *time.Duration) error {
		return editPool(ctx, r, a.pool, func(p *karpv1.NodePool) { p.Spec.Template.Spec.ExpireAfter = karpv1.NillableDuration{Duration: life} })
	}
	err := set(new(30 * time.Second))
	t.Kill()
	r.pause(a.lasts)
	return errors.Join(err, set(nil))
}

// resize grows the static pool while one of its machines is sick, and shrinks it again.
func resize(ctx context.Context, r *run, a action, t target) error {
	set := func(replicas int) error {
		return editPool(ctx, r, a.pool, func(p *karpv1.NodePool) { p.Spec.Replicas = new(int64(replicas)) })
	}
	sicken(t.Machine)
	err := set(sizes[a.pool] + 1)
	r.pause(a.lasts)
	return errors.Join(err, set(sizes[a.pool]))
}
