package chaos

import (
	"context"
	"flag"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes/scheme"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/journal"
)

const (
	defaultSeed     = 1
	defaultDuration = openingLasts + time.Minute
)

var (
	seed      = flag.Uint64("seed", defaultSeed, "seed of the schedule")
	faultsFor = flag.Duration("duration", defaultDuration, "how long the faults go on")
	binary    = flag.String("controller", "", "the controller to run (default bin/controller)")
	dir       = flag.String("dir", "", "keep the logs in this folder, and print the journal even on success")
)

func TestChaos(t *testing.T) {
	if testing.Short() {
		t.Skip("needs the simulator")
	}
	ctx := t.Context()
	actions := schedule(*seed, *faultsFor)
	t.Logf("seed %d: %d faults in %s", *seed, len(actions), *faultsFor)
	r := start(t)

	if err := r.play(ctx, actions, *faultsFor); err != nil {
		t.Errorf("injecting faults: %v", err)
	}
	stoppedAt := time.Now()
	left := r.converge(ctx)
	h, err := r.history(ctx)
	if err != nil {
		t.Errorf("reading the history: %v", err)
	}
	findings := judge(h)
	for _, what := range left {
		findings = append(findings, journal.Entry{Time: time.Now(), Source: "FAILED", Message: "leftovers: " + what})
	}

	if len(findings) > 0 || t.Failed() || *dir != "" {
		t.Logf("schedule:\n%s", lines(actions))
		t.Logf("journal:\n%s", timeline(h, append(r.Journal.Entries(), findings...)))
	}
	t.Logf("%s; watched for %s after the faults", summary(h), time.Since(stoppedAt).Round(time.Second))
	if len(findings) > 0 || t.Failed() {
		t.Errorf("failed with -seed=%d -duration=%s:\n%s", *seed, *faultsFor, lines(findings))
	}
}

// start brings up a healthy cluster, and has it taken down after the test.
func start(t *testing.T) *run {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	must(v1alpha1.AddToScheme(scheme.Scheme))
	cluster, err := sim.Start(ctx, sim.Options{Dir: *dir, Timing: timing, PodToleration: podToleration})
	must(err)
	var background sync.WaitGroup
	t.Cleanup(func() {
		background.Wait()
		must(cluster.Stop())
	})
	r := &run{Cluster: cluster, over: make(chan struct{})}
	r.recorder, err = startRecorder(ctx, cluster, &background)
	must(err)
	r.replicas, err = startReplicas(ctx, cluster, *binary)
	must(err)
	background.Go(func() { r.replicas.supervise(ctx) })
	background.Go(func() { r.operate(ctx) })
	setup, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	must(populate(setup, cluster))
	return r
}
