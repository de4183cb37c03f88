package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

// measureThirds counts what a repair costs when a third of a pool dies, at two sizes. Stock repairs nothing then.
func measureThirds(ctx context.Context, r *rig) error {
	return errors.Join(r.countThird(ctx, 15), r.countThird(ctx, 150))
}

func (r *rig) countThird(ctx context.Context, nodes int) error {
	// A storm would only spread the same repairs over a longer time.
	pool := sim.Pool{Name: fmt.Sprint("of", nodes), Budgets: []karpv1.Budget{{Nodes: "100%"}}, Repair: &v1alpha1.Repair{StormThreshold: new(intstr.FromString("100%"))}}
	if err := errors.Join(r.grow(ctx, pool, int32(nodes)), r.awaitTags(ctx)); err != nil {
		return err
	}
	pods, err := r.WaitForPods(ctx, pool.Name, nodes)
	if err != nil {
		return err
	}
	victims, err := lo.MapErr(pods[:nodes/3], func(p corev1.Pod, _ int) (sim.Host, error) { return r.HostOf(ctx, &p) })
	if err != nil {
		return err
	}
	before, err := r.controller.Metrics(ctx)
	if err != nil {
		return err
	}
	callsBefore := len(r.EC2.Calls())
	for _, h := range victims {
		if err := powerOff(r, h.Machine); err != nil {
			return err
		}
	}
	if err := errors.Join(r.awaitPods(ctx, pool.Name, nodes, victims...), r.settle(ctx), r.awaitTags(ctx)); err != nil {
		return err
	}
	after, err := r.controller.Metrics(ctx)
	if err != nil {
		return err
	}
	writes := func(m sim.Metrics) float64 { return m.Sum(requests, nil) - m.Sum(requests, reads) }
	dead := fmt.Sprintf("%d of %d nodes off: ", len(victims), nodes)
	r.note(dead+"API writes for each repair", "", (writes(after)-writes(before))/float64(len(victims)))
	r.note(dead+"EC2 calls for each repair", "", float64(len(r.EC2.Calls())-callsBefore)/float64(len(victims)))
	return nil
}
