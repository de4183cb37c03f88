package chaos

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// The faults in this file mislead the diagnosis: the machines are sound, or would be but for a pod.

const (
	// noticedWithin is how long a kubelet must be silent for Kubernetes to be sure to mark its node.
	noticedWithin = 13 * time.Second
	killerApp     = "killer"
)

// machinesOf returns the live machines of a pool, or of the cluster if pool is empty.
func (r *run) machinesOf(pool string) (machines []*kubelet.Machine) {
	for _, i := range r.EC2.Instances() {
		if i.Live() && (pool == "" || i.Tags[ec2.NodePoolTag] == pool) {
			machines = append(machines, r.Fleet.Machine(i.ID))
		}
	}
	return machines
}

// partitionRepeatedly changes each node's Ready more often than the flapping limit.
func partitionRepeatedly(_ context.Context, r *run, _ action, _ target) error {
	for range 3 {
		r.Fleet.Partition()
		r.pause(noticedWithin)
		r.Fleet.Heal()
		if !r.pause(3 * time.Second) {
			break
		}
	}
	return nil
}

// rollPartition cuts off one pool's machines too slowly for a storm of unhealthy nodes, while no new one joins.
func rollPartition(_ context.Context, r *run, a action, _ target) error {
	r.Fleet.SetBoot(func(i ec2.Instance) kubelet.Boot { return kubelet.Boot{NeverJoins: i.Tags[ec2.NodePoolTag] == a.pool} })
	defer r.Fleet.SetBoot(nil)
	for _, m := range r.machinesOf(a.pool) {
		m.Kill()
		defer m.Recover()
		if !r.pause(toleration + lag) {
			return nil
		}
	}
	r.pause(a.lasts)
	return nil
}

// partitionUnseen keeps both controllers down through a partition, and lets them start when most nodes are back.
func partitionUnseen(_ context.Context, r *run, a action, _ target) error {
	var late []*kubelet.Machine
	r.replicas.without(func() {
		r.Fleet.Partition()
		r.pause(noticedWithin)
		for n, m := range r.machinesOf("") {
			if n%5 == a.variant%5 {
				m.Kill()
				late = append(late, m)
			}
		}
		r.Fleet.Heal()
	})
	r.pause(a.lasts)
	for _, m := range late {
		m.Recover()
	}
	return nil
}

// skewClock leaves the clock wrong for the rest of the machine's life.
func skewClock(ctx context.Context, r *run, a action, t target) error {
	t.SetClock(choose(a.variant/2, 8*time.Hour, -8*time.Hour, time.Minute))
	return failAndRecover(ctx, r, a, t)
}

func stampBadly(_ context.Context, _ *run, a action, t target) error {
	t.SetStamping(kernelReady, choose(a.variant, kubelet.StampNever, kubelet.StampOld, kubelet.StampAlways))
	sicken(t.Machine)
	return nil
}

// lie flags every node that a pool has, and in half the runs each new one too, once it has passed probation.
func lie(_ context.Context, r *run, a action, _ target) error {
	flagged := map[*kubelet.Machine]bool{}
	began := time.Now()
	for more := true; more && time.Since(began) < a.lasts; more = r.pause(time.Second) {
		for _, c := range r.recorder.latest().claims {
			m := r.Fleet.Machine(c.providerID)
			proven := c.initialized() && time.Since(c.initializedAt) > probation+time.Second
			if m != nil && !flagged[m] && c.pool == a.pool && (c.createdAt.Before(began) || a.variant%2 == 0 && proven) {
				flagged[m] = true
				sicken(m)
			}
		}
	}
	for m := range flagged {
		m.ClearCondition(kernelReady)
	}
	return nil
}

// runKiller runs a pod that hangs each node that it lands on.
func runKiller(ctx context.Context, r *run, a action, _ target) error {
	err := persist(ctx, func() error {
		return client.IgnoreAlreadyExists(r.CreateDeployment(ctx, sim.Workload{
			Name: killerApp, Pool: a.pool, Annotations: map[string]string{kubelet.HangsNodeAnnotation: choose(a.variant, "2s", "8s")},
		}))
	})
	for until := time.Now().Add(a.lasts); time.Now().Before(until) && r.pause(time.Second); {
		for _, p := range r.recorder.latest().pods {
			if m := r.Fleet.Machine(p.node); p.app == killerApp && m != nil {
				r.recorder.impair(m.Instance)
			}
		}
	}
	return errors.Join(err, persist(ctx, func() error {
		return r.Client.Delete(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: sim.Namespace, Name: killerApp}})
	}))
}
