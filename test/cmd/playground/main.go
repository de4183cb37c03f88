// Command playground keeps a simulated cluster up until Ctrl-C, so that nodes can be broken by hand with kubectl.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/cmd/internal/show"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

const webReplicas = 3

const instructions = `
The cluster is up. In another terminal:

  export KUBECONFIG=%[1]q
  export PATH=%[2]q:"$PATH"
  kubectl get nodeclaims,pods -o wide

Break a node (%[3]s runs db-0, which has a volume and a PodDisruptionBudget):

  kubectl annotate --overwrite node %[3]s %[4]s=dead      # the kubelet goes silent; its pods keep running
  kubectl annotate --overwrite node %[3]s %[4]s=hung      # the same, and the OS will not shut down
  kubectl annotate --overwrite node %[3]s %[4]s=sick      # it reports %[5]s=False
  kubectl annotate --overwrite node %[3]s %[4]s=recover   # it is well again

Then watch below, or run kubectl repair status and kubectl repair why %[3]s.
Change the policies with kubectl edit nodepool default.
The controller's log is %[6]s. Ctrl-C removes everything.

`

func main() { show.Main(sim.Options{}, play) }

func play(ctx context.Context, c *sim.Cluster, controller *sim.Controller) error {
	node, err := setUp(ctx, c)
	if err != nil {
		return err
	}
	path := filepath.Dir(c.ControlPlane.Program("kubectl")) + string(os.PathListSeparator) + filepath.Join(c.Root, "bin")
	fmt.Printf(instructions, c.ControlPlane.Kubeconfig, path, node, kubelet.FaultAnnotation, kubelet.SickCondition, controller.LogPath)

	timeline := show.NewTimeline(c)
	for controller.Running() {
		if err := timeline.Print(ctx); err != nil && ctx.Err() == nil {
			fmt.Fprintln(os.Stderr, err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(500 * time.Millisecond):
		}
	}
	return errors.New("the controller exited; run with -dir to keep its log")
}

// setUp creates the pool and the workloads, and returns the database's node.
func setUp(ctx context.Context, c *sim.Cluster) (string, error) {
	fmt.Println("Creating a NodePool, a database and a web service...")
	if err := c.CreatePool(ctx, sim.Pool{Repair: &v1alpha1.Repair{
		Policies: []v1alpha1.Policy{
			show.Policy(corev1.NodeReady, corev1.ConditionUnknown),
			show.Policy(kubelet.SickCondition, corev1.ConditionFalse),
		},
		TerminationGracePeriod: "30s",
		Probation:              "30s",
	}}); err != nil {
		return "", err
	}
	if err := errors.Join(
		c.CreateDeployment(ctx, sim.Workload{Name: "web", Replicas: webReplicas, OnePerNode: true}),
		c.CreateStatefulSet(ctx, sim.Workload{Name: "db", ZonalVolume: true}),
		c.CreatePDB(ctx, "db", 0),
	); err != nil {
		return "", err
	}
	if _, err := c.WaitForPods(ctx, "web", webReplicas); err != nil {
		return "", err
	}
	pods, err := c.WaitForPods(ctx, "db", 1)
	if err != nil {
		return "", err
	}
	return pods[0].Spec.NodeName, nil
}
