package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

const (
	fleet                 = "fleet"
	burstNodes, burstSick = 200, 36
	idleNodes             = 300
	idleFor               = 2 * time.Minute
)

// requests is the controller's count of its calls to the API server, and reads picks those that write nothing.
const requests = "client_go_request_total"

var reads = map[string]string{"method": "GET"}

func buildBurst(ctx context.Context, r *rig) error {
	return r.grow(ctx, sim.Pool{Name: fleet, Repair: block(), Budgets: []karpv1.Budget{{Nodes: "20%"}}}, burstNodes)
}

func measureBurst(ctx context.Context, r *rig) error {
	pods, err := r.WaitForPods(ctx, fleet, burstNodes)
	if err != nil {
		return err
	}
	// Evenly from the zones: above a fifth of any one it would be a storm, which is slow on purpose.
	var victims []sim.Host
	for _, inZone := range lo.GroupBy(pods, func(p corev1.Pod) string { return r.Fleet.Machine(p.Spec.NodeName).Instance.Zone }) {
		for _, pod := range lo.Slice(inZone, 0, burstSick/3) {
			h, err := r.HostOf(ctx, &pod)
			if err != nil {
				return err
			}
			victims = append(victims, h)
		}
	}
	if len(victims) != burstSick {
		return fmt.Errorf("found %d nodes to sicken, not %d", len(victims), burstSick)
	}
	due, err := r.fallDue(ctx, sick, 10*time.Second, victims...)
	if err != nil {
		return err
	}
	if err := sim.Wait(ctx, "the sick instances to be terminated", func() error {
		return lo.Validate(!lo.SomeBy(victims, func(h sim.Host) bool { return r.EC2.Instance(h.Machine.Instance.ID).Live() }), "some are still running")
	}); err != nil {
		return err
	}
	if err := r.awaitPods(ctx, fleet, burstNodes, victims...); err != nil {
		return err
	}
	r.note("Burst, 36 of 200 sick: due until all are repaired", " s", time.Since(due).Seconds())
	err = r.settle(ctx)
	r.note("Burst: surplus machines", "", float64(len(r.launchesSince(fleet, due))-burstSick))
	if err != nil || r.who == stock {
		return err
	}
	return r.noteSteps(ctx, due)
}

// noteSteps says where a burst's time goes, by when the last machine took each step.
func (r *rig) noteSteps(ctx context.Context, due time.Time) error {
	var last time.Time
	for _, i := range r.launchesSince(fleet, due) {
		last = lo.Latest(last, i.LaunchedAt)
	}
	r.note("Burst: due until the last launch", " s", last.Sub(due).Seconds())
	var records v1alpha1.NodeTerminationList
	err := errors.Join(v1alpha1.AddToScheme(r.Client.Scheme()), sleep(ctx, 5*time.Second), r.Client.List(ctx, &records))
	steps := lo.FlatMap(records.Items, func(t v1alpha1.NodeTermination, _ int) []v1alpha1.Step { return t.Spec.Steps })
	for _, name := range []v1alpha1.StepName{v1alpha1.StepReplacementReady, v1alpha1.StepDeleted, v1alpha1.StepDrained, v1alpha1.StepInstanceTerminating} {
		last := lo.Latest(lo.FilterMap(steps, func(s v1alpha1.Step, _ int) (time.Time, bool) { return s.Time.Time, s.Name == name })...)
		r.note("Burst: due until the last "+string(name), " s", last.Sub(due).Seconds())
	}
	return err
}

// buildBusy leaves pairs of half-empty nodes, for consolidation to find and merge one at a time.
func buildBusy(ctx context.Context, r *rig) error {
	const left = burstNodes * 3 / 4
	pool := sim.Pool{Name: fleet, Repair: block(), InstanceTypes: []string{ec2.Small}, Budgets: []karpv1.Budget{{Nodes: "1"}}}
	if err := errors.Join(buildLaunch(ctx, r), r.grow(ctx, pool, burstNodes),
		r.CreateDeployment(ctx, sim.Workload{Name: "second", Pool: fleet, Replicas: burstNodes / 4, OnePerNode: true}), r.awaitPods(ctx, "second", burstNodes/4),
		r.ScaleDeployment(ctx, fleet, left), r.awaitPods(ctx, fleet, left)); err != nil {
		return err
	}
	return r.EditPool(ctx, fleet, func(p *karpv1.NodePool) { p.Spec.Disruption.ConsolidateAfter.Duration = new(time.Duration(0)) })
}

// measureBusy times several launches, as any one may fall between two of consolidation's passes and wait for nothing.
func measureBusy(ctx context.Context, r *rig) error {
	began := time.Now()
	var longest time.Duration
	for range 5 {
		took, err := r.timeLaunch(ctx)
		if err := errors.Join(err, sleep(ctx, 10*time.Second)); err != nil {
			return err
		}
		longest = max(longest, took)
	}
	r.note("Consolidating 200 nodes: due to the replacement's launch, the longest of 5", " s", longest.Seconds())
	removed := lo.CountBy(r.EC2.Instances(), func(i ec2.Instance) bool { return i.Tags[ec2.NodePoolTag] == fleet && i.ShuttingDownAt.After(began) })
	r.note("Consolidating 200 nodes: nodes removed each minute meanwhile", "", float64(removed)/time.Since(began).Minutes())
	return r.settle(ctx)
}

func buildIdle(ctx context.Context, r *rig) error {
	if err := r.grow(ctx, sim.Pool{Name: fleet, Repair: block()}, idleNodes); err != nil {
		return err
	}
	return r.awaitTags(ctx)
}

// awaitTags waits for the provider, which tags one new instance a second. The cluster is not idle until it has finished.
func (r *rig) awaitTags(ctx context.Context) error {
	return waitSlowly(ctx, "the instances to be tagged", func() error {
		claims, err := r.NodeClaims(ctx)
		tagged := lo.EveryBy(claims, func(c karpv1.NodeClaim) bool { return c.Annotations[awsv1.AnnotationInstanceTagged] == "true" })
		return errors.Join(err, lo.Validate(tagged, "some are not"))
	})
}

func measureIdle(ctx context.Context, r *rig) error {
	const samples = 12
	if err := sleep(ctx, 20*time.Second); err != nil {
		return err
	}
	var scrapes []sim.Metrics
	began := time.Now()
	for i := range samples + 1 {
		m, err := r.controller.Metrics(ctx)
		if err != nil {
			return err
		}
		if scrapes = append(scrapes, m); i < samples {
			if err := sleep(ctx, idleFor/samples); err != nil {
				return err
			}
		}
	}
	// Over whole minutes, without the time that the scrapes add: part of a poll's period would count as none or as one.
	calls := lo.CountBy(r.EC2.Calls(), func(c ec2.Call) bool { return c.Time.After(began) && c.Time.Before(began.Add(idleFor)) })
	grew := func(name string, labels map[string]string) float64 {
		return scrapes[samples].Sum(name, labels) - scrapes[0].Sum(name, labels)
	}
	if scrapes[0].Sum(requests, reads) == 0 {
		return errors.New("the controller does not count its requests in " + requests)
	}
	r.note("Idle, 300 nodes: CPU in 120 s", " s", grew("process_cpu_seconds_total", nil))
	r.note("Idle: resident memory", " MiB", lo.MeanBy(scrapes, func(m sim.Metrics) float64 { return m.Sum("process_resident_memory_bytes", nil) })/(1<<20))
	writes := grew(requests, nil) - grew(requests, reads)
	r.note("Idle: API writes in 120 s", "", writes)
	r.note("Idle: EC2 calls a minute", "", float64(calls)/idleFor.Minutes())
	return lo.Validate(r.who == stock || writes == 0, "an idle controller wrote to the API")
}
