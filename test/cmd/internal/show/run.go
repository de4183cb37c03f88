// Package show holds what the demo and the playground share: the cluster that they set up, and the live timeline.
package show

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

const (
	// Step is how long an instance takes to boot, and to shut down.
	Step = 5 * time.Second
	// Toleration is how long the playground's pool puts up with a bad condition.
	Toleration = 5 * time.Second
)

// Policy replaces a node once it has had the condition for Toleration.
func Policy(t corev1.NodeConditionType, status corev1.ConditionStatus) v1alpha1.Policy {
	return v1alpha1.Policy{ConditionType: t, ConditionStatus: status, Toleration: v1alpha1.Duration(Toleration.String())}
}

// Main starts a cluster and a controller, calls play, and cleans up, also after Ctrl-C. It exits with 1 on an error.
// It sets the options' Timing and Dir itself.
func Main(opts sim.Options, play func(context.Context, *sim.Cluster, *sim.Controller) error) {
	binary := flag.String("controller", "bin/controller", "the controller `binary` to run")
	dir := flag.String("dir", "", "keep the logs in this `folder` (default: a temporary one, removed at the end)")
	flag.Parse()
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())
	opts.Timing, opts.Dir = ec2.Timing{Boot: Step, Shutdown: Step}, *dir
	if err := run(*binary, opts, play); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(binary string, opts sim.Options, play func(context.Context, *sim.Cluster, *sim.Controller) error) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = errors.New("interrupted")
		}
	}()
	fmt.Println("Starting a real Kubernetes control plane, a simulated EC2 and the controller...")
	cluster, err := sim.Start(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	controller, err := cluster.StartController(ctx, sim.ControllerOptions{Binary: binary})
	if err != nil {
		return err
	}
	return play(ctx, cluster, controller)
}
