package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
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

func measureRecords(ctx context.Context, r *rig) error {
	if r.who == stock {
		return nil // it keeps none
	}
	for _, command := range []string{"status", "report"} {
		cmd := exec.CommandContext(ctx, filepath.Join(r.Root, "bin", "kubectl-repair"), command, "--kubeconfig", r.ControlPlane.Kubeconfig)
		cmd.Env = []string{"HOME=" + r.Dir}
		began := time.Now()
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", command, err, out)
		}
		r.note("5,000 records: kubectl repair "+command, " s", time.Since(began).Seconds())
	}
	return nil
}
