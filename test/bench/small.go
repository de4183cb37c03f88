package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

const lone = "lone"

func buildLaunch(ctx context.Context, r *rig) error {
	return r.grow(ctx, sim.Pool{Name: lone, Repair: block()}, 1)
}

func measureLaunch(ctx context.Context, r *rig) error {
	took, err := r.timeLaunch(ctx)
	if err != nil {
		return err
	}
	r.note("Quiet cluster: due to the replacement's launch", " s", took.Seconds())
	return r.settle(ctx)
}

// timeLaunch sickens the lone node. It falls due at a random moment, so as to be out of step with any poll.
func (r *rig) timeLaunch(ctx context.Context) (time.Duration, error) {
	h, err := r.hostOf(ctx, lone)
	if err != nil {
		return 0, err
	}
	due, err := r.fallDue(ctx, sick, 5*time.Second+rand.N(10*time.Second), h)
	if err != nil {
		return 0, err
	}
	if err := r.awaitPods(ctx, lone, 1, h); err != nil {
		return 0, err
	}
	launches := r.launchesSince(lone, due)
	if len(launches) == 0 {
		return 0, errors.New("nothing was launched after the node fell due")
	}
	return launches[0].LaunchedAt.Sub(due), nil
}

// buildDatabase makes a stateful pod behind a PDB. Kubernetes evicts it as soon as its node is silent, as it would have
// by the end of a real toleration.
func buildDatabase(prewarm bool) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		repair := block()
		repair.Prewarm = prewarm
		_, err := r.AddSystemNode(ctx)
		return errors.Join(err, r.CreatePool(ctx, sim.Pool{Repair: repair}), r.CreatePDB(ctx, "db", 0),
			r.CreateStatefulSet(ctx, sim.Workload{Name: "db", ZonalVolume: true, Customize: func(t *corev1.PodTemplateSpec) {
				t.Spec.TerminationGracePeriodSeconds = new(int64(1))
				t.Spec.Tolerations = []corev1.Toleration{{
					Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(0)),
				}}
			}}))
	}
}

func measureDead(measure string) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		h, err := r.hostOf(ctx, "db")
		if err != nil {
			return err
		}
		h.Machine.Kill()
		if _, err := r.WaitForCondition(ctx, h.Node.Name, silent.Type, silent.Status); err != nil {
			return err
		}
		// More than any boot, for prewarming, and for the pod to count as stuck.
		due, err := r.fallDue(ctx, silent, 70*time.Second+rand.N(10*time.Second), h)
		if err != nil {
			return err
		}
		if err := sim.Wait(ctx, "the pod", func() error {
			pods, err := r.ReadyPods(ctx, "db")
			if err == nil && (len(pods) == 0 || !r.Moved(&pods[0], h)) {
				return errors.New("it has not come back")
			}
			return err
		}); err != nil {
			return err
		}
		r.note(measure, " s", time.Since(due).Seconds())
		return r.settle(ctx)
	}
}
