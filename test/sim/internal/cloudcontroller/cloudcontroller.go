// Package cloudcontroller runs the real node lifecycle controller of Kubernetes' cloud controller manager over the
// simulated EC2. It deletes the Node of a terminated instance, and taints that of a stopped one.
package cloudcontroller

import (
	"context"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/controllers/nodelifecycle"
	"k8s.io/component-base/metrics/prometheus/controllers"
	"k8s.io/klog/v2"

	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

// user is who the real one is when it runs with service account credentials.
const user = "system:serviceaccount:kube-system:node-controller"

// The controller writes to the global log, which would land in the demo's output. Its events say what it did.
// Setting it once informers run would be a race that can crash the process.
func init() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) }

// Start looks at the Nodes every period, until stop is called.
func Start(admin *rest.Config, cloud *ec2.Cloud, period time.Duration) (stop func(), err error) {
	config := rest.CopyConfig(admin)
	config.Impersonate.UserName, config.ContentType = user, "application/vnd.kubernetes.protobuf"
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	factory := informers.NewSharedInformerFactory(kube, 0)
	examined := new(types.UID)
	controller, err := nodelifecycle.NewCloudNodeLifecycleController(factory.Core().V1().Nodes(), byUID{kube, examined}, provider{cloud: cloud, examined: examined}, period)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	factory.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { controller.Run(ctx, controllers.NewControllerManagerMetrics("simulator")) })
	return func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	}, nil
}

// provider answers as the AWS provider does, but from the instances' true state. The controller calls none of the
// interface's other methods.
type provider struct {
	cloudprovider.Interface
	cloud *ec2.Cloud
	// examined needs no lock, as the controller takes one Node at a time.
	examined *types.UID
}

func (provider) Instances() (cloudprovider.Instances, bool)       { return nil, false }
func (p provider) InstancesV2() (cloudprovider.InstancesV2, bool) { return p, true }

func (p provider) InstanceExists(_ context.Context, node *corev1.Node) (bool, error) {
	*p.examined = node.UID
	i, err := p.instance(node)
	return i.ID != "" && i.State != ec2.Terminated, err
}

func (p provider) InstanceShutdown(_ context.Context, node *corev1.Node) (bool, error) {
	i, err := p.instance(node)
	return i.State == ec2.Stopped, err
}

func (provider) InstanceMetadata(context.Context, *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	return nil, cloudprovider.NotImplemented
}

func (p provider) instance(node *corev1.Node) (ec2.Instance, error) {
	if !strings.HasPrefix(node.Spec.ProviderID, "aws://") {
		return ec2.Instance{}, fmt.Errorf("node %s has no EC2 provider id", node.Name)
	}
	return p.cloud.Instance(path.Base(node.Spec.ProviderID)), nil
}
