// Package controlplane runs a real etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback.
package controlplane

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karpenter-repair/karpenter-repair/test/sim/internal/proc"
)

// Options configures a ControlPlane. All but APIServerArgs are required.
type Options struct {
	// Bin is the folder that holds the programs.
	Bin string
	// Dir is an existing folder for data, credentials and logs.
	Dir string
	// NodeGracePeriod is how long a kubelet may be silent before its node turns Ready=Unknown.
	NodeGracePeriod time.Duration
	// PodToleration is how long a pod stays on an unreachable or not-ready node, unless it says otherwise.
	PodToleration time.Duration
	// APIServerArgs are extra flags.
	APIServerArgs []string
}

// ControlPlane is a running control plane. Start and stop its parts from one goroutine at a time.
type ControlPlane struct {
	// Config reaches the apiserver as an administrator, with no rate limit.
	Config *rest.Config
	// Kubeconfig is the path of a file that does the same.
	Kubeconfig string
	// EtcdURL is etcd's client address.
	EtcdURL string

	opts                                Options
	ports                               proc.Ports
	apiPort                             int
	etcd, apiServer, manager, scheduler *proc.Process
}

const adminKubeconfig = "admin.kubeconfig"

// Start runs etcd and the apiserver. Call StartControllers once the CRDs are in.
func Start(ctx context.Context, opts Options) (*ControlPlane, error) {
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "helm"} {
		if _, err := os.Stat(filepath.Join(opts.Bin, name)); err != nil {
			return nil, fmt.Errorf("%s is not in %s: run this through make, which fetches it, or set CONTROL_PLANE_BIN", name, opts.Bin)
		}
	}
	c := &ControlPlane{opts: opts}
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context) error {
	ports, err := c.ports.Reserve(3)
	if err != nil {
		return err
	}
	c.apiPort, c.EtcdURL = ports[0], fmt.Sprintf("http://127.0.0.1:%d", ports[1])
	if c.etcd, err = c.run("etcd", c.etcdArgs(fmt.Sprintf("http://127.0.0.1:%d", ports[2]))); err != nil {
		return err
	}
	if err := c.writeCredentials(); err != nil {
		return fmt.Errorf("writing credentials: %w", err)
	}
	if err := c.etcd.WaitReady(ctx, func(ctx context.Context) error {
		_, err := proc.Get(ctx, c.EtcdURL+"/health")
		return err
	}); err != nil {
		return err
	}
	return c.StartAPIServer(ctx)
}

// StartControllers runs the controller manager and the scheduler. The garbage collector looks for new kinds only
// every 30 s, which is why they start after the CRDs.
func (c *ControlPlane) StartControllers(ctx context.Context) error {
	kube, err := kubernetes.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	if c.manager, err = c.run("kube-controller-manager", c.managerArgs()); err != nil {
		return err
	}
	if c.scheduler, err = c.run("kube-scheduler", c.controllerArgs()); err != nil {
		return err
	}
	// No pod is admitted until the manager has made this account.
	return c.manager.WaitReady(ctx, func(ctx context.Context) error {
		return kube.CoreV1().RESTClient().Get().Namespace("default").Resource("serviceaccounts").Name("default").Do(ctx).Error()
	})
}

// StartAPIServer starts the apiserver, always on the same port, and waits until it is ready.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	kube, err := kubernetes.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	if !c.apiServer.Running() {
		if c.apiServer, err = c.run("kube-apiserver", c.apiServerArgs()); err != nil {
			return err
		}
	}
	return c.apiServer.WaitReady(ctx, func(ctx context.Context) error {
		return kube.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// KillAPIServer crashes the apiserver. etcd keeps the data.
func (c *ControlPlane) KillAPIServer() { c.apiServer.Kill() }

// RestartAPIServer crashes the apiserver and starts it again.
func (c *ControlPlane) RestartAPIServer(ctx context.Context) error {
	c.KillAPIServer()
	return c.StartAPIServer(ctx)
}

// Program returns the path of one of the programs, such as kubectl or helm.
func (c *ControlPlane) Program(name string) string { return filepath.Join(c.opts.Bin, name) }

// Stop ends every process. The data is thrown away, so none gets time to shut down.
func (c *ControlPlane) Stop() {
	for _, p := range []*proc.Process{c.scheduler, c.manager, c.apiServer, c.etcd} {
		p.Kill()
	}
	c.ports.Release()
}

func (c *ControlPlane) run(name string, args []string) (*proc.Process, error) {
	// Fewer collections trade memory for CPU, which parallel simulators are short of.
	return proc.Start(proc.Spec{Path: c.Program(name), Args: args, Env: []string{"GOGC=300"}, Log: c.path(name + ".log")})
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.opts.Dir, name) }
