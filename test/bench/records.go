package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

const records = 5000

func buildRecords(ctx context.Context, r *rig) error {
	if err := v1alpha1.AddToScheme(r.Client.Scheme()); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(8)
	for i := range records {
		group.Go(func() error { return r.Client.Create(ctx, sampleRecord(i)) })
		group.Go(func() error { return r.Client.Create(ctx, sampleIncident(i)) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return buildLaunch(ctx, r)
}

// sampleRecord is as large as that of a fenced node with ten pods.
func sampleRecord(i int) *v1alpha1.NodeTermination {
	name, at := fmt.Sprintf("lone-%05d", i), metav1.NewTime(time.Now().Add(-time.Duration(i)*time.Minute))
	return &v1alpha1.NodeTermination{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.NodeTerminationSpec{
		Reason: lo.Ternary(i%7 == 0, v1alpha1.ReasonUnhealthy, v1alpha1.ReasonEmpty), Detail: "Ready is Unknown (NodeStatusUnknown: Kubelet stopped posting node status.)",
		Initiator: "repair", Time: at, NodeClaim: name, Node: "node-" + name, NodePool: lone, ProviderID: fmt.Sprintf("aws:///%s/i-%017d", ec2.ZoneA, i),
		ImageID: []string{ec2.ImageA, ec2.ImageB}[i%2], InstanceType: []string{ec2.Small, ec2.Medium, ec2.Large}[i%3], Zone: ec2.ZoneA, CapacityType: "on-demand",
		Evidence: []v1alpha1.Evidence{{Type: "Ready", Status: "Unknown", Reason: "NodeStatusUnknown", Message: "Kubelet stopped posting node status.", Since: at}},
		Pods:     lo.Times(10, func(n int) string { return fmt.Sprintf("default/web-576f79c65d-%05d", n) }), PodCount: 10,
		Steps: lo.Map([]v1alpha1.StepName{
			v1alpha1.StepCreated, v1alpha1.StepLaunched, v1alpha1.StepRegistered, v1alpha1.StepInitialized, v1alpha1.StepUnhealthy, v1alpha1.StepDue,
			v1alpha1.StepRepairStarted, v1alpha1.StepDeleted, v1alpha1.StepInstanceTerminating, v1alpha1.StepInstanceGone, v1alpha1.StepPodsReleased, v1alpha1.StepRemoved,
		}, func(step v1alpha1.StepName, _ int) v1alpha1.Step { return v1alpha1.Step{Name: step, Time: at} }),
	}}
}

// sampleIncident belongs to sampleRecord's machine, each of whose pods had an owner of its own and was down.
func sampleIncident(i int) *v1alpha1.NodeIncident {
	r := sampleRecord(i)
	s, at := r.Spec, r.Spec.Time
	seen := &v1alpha1.Observation{Time: at, Conditions: s.Evidence, Instance: "Healthy", Complete: true, Warnings: []v1alpha1.Warning{
		{Reason: "SystemOOM", Message: "System OOM encountered, victim process: java, pid: 4021", Time: at},
	}}
	return &v1alpha1.NodeIncident{ObjectMeta: r.ObjectMeta, Spec: v1alpha1.NodeIncidentSpec{
		Machine: r.Name, NodeClaim: s.NodeClaim, Node: s.Node, NodePool: s.NodePool, ProviderID: s.ProviderID, ImageID: s.ImageID, InstanceType: s.InstanceType,
		Zone: s.Zone, CapacityType: s.CapacityType, CreatedAt: at, Reason: v1alpha1.ReasonUnhealthy, Detail: s.Detail, Condition: "Ready", LastHeardAt: at,
		BeganAt: at, DueAt: at, RepairStartedAt: at, EndedAt: at, Outcome: v1alpha1.OutcomeReplaced, Spells: 1, SpellBeganAt: at, First: seen, Last: seen,
		ProbableCause: &v1alpha1.ProbableCause{
			Class: []v1alpha1.CauseClass{v1alpha1.CauseOutOfMemory, v1alpha1.CauseUnknown}[i%2], Summary: "The machine ran out of memory.",
			Excerpts: []string{"[   20.120344] Out of memory: Killed process 4021 (java) total-vm:9120344kB, anon-rss:3711208kB"},
		},
		Workloads: lo.Times(len(s.Pods), func(n int) v1alpha1.Workload {
			name := fmt.Sprint("web", (i+n)%200)
			return v1alpha1.Workload{
				Kind: "Deployment", Namespace: "default", Name: name, PodCount: 1, Pods: []string{fmt.Sprintf("%s-576f79c65d-%05d", name, i)},
				DownAt: at, BackAt: at, Downtime: metav1.Duration{Duration: time.Minute},
			}
		}),
	}}
}

func measureRecords(ctx context.Context, r *rig) error {
	if r.who == stock {
		return nil // it keeps none
	}
	// A controller that has just started keeps the API server busy on both cores, filling its caches.
	if err := sleep(ctx, 20*time.Second); err != nil {
		return err
	}
	names := strings.NewReplacer("NODE", sampleRecord(1).Spec.Node, "POD", sampleIncident(1).Spec.Workloads[0].Pods[0])
	for _, command := range []string{"status", "report", "incidents", "why NODE", "why POD"} {
		args := append(strings.Fields(names.Replace(command)), "--kubeconfig", r.ControlPlane.Kubeconfig)
		cmd := exec.CommandContext(ctx, filepath.Join(r.Root, "bin", "kubectl-repair"), args...)
		cmd.Env = []string{"HOME=" + r.Dir}
		began := time.Now()
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", command, err, out)
		}
		r.note("5,000 records and 5,000 incidents: kubectl repair "+command, " s", time.Since(began).Seconds())
	}
	return nil
}
