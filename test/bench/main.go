// Command bench measures the stock controller and ours, in turn, in the same simulated cluster.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

// scenario builds a cluster once, and then measures each controller on it.
type scenario struct {
	name string
	// boot is how long a machine takes to boot.
	boot time.Duration
	// large slows the leases to Kubernetes' own pace, or two cores could not hold the cluster.
	large bool
	// apart gives each run a cluster of its own, all at once. It suits a scenario that mostly waits.
	apart   bool
	build   func(context.Context, *rig) error
	measure func(context.Context, *rig) error
	// whole replaces all of the above, for a scenario that starts its own clusters.
	whole func(context.Context, *table) error
}

var scenarios = []scenario{
	{name: "death", whole: playDeaths},
	{name: "launch", boot: boot, build: buildLaunch, measure: measureLaunch},
	{name: "handover", boot: boot, build: buildLaunch, measure: measureHandover},
	{name: "dead", boot: boot, apart: true, build: buildDatabase(false), measure: measureDead("Dead node, 5 s boot: due to its pod running")},
	{name: "prewarm", boot: time.Minute, apart: true, build: buildDatabase(true), measure: measureDead("Dead node, 60 s boot, prewarm: due to its pod running")},
	{name: "burst", boot: boot, large: true, build: buildBurst, measure: measureBurst},
	{name: "busy", boot: boot, large: true, build: buildBusy, measure: measureBusy},
	{name: "idle", boot: boot, large: true, build: buildIdle, measure: measureIdle},
	{name: "records", boot: boot, build: buildRecords, measure: measureRecords},
}

const boot = 5 * time.Second

var (
	stockBinary = flag.String("stock", "", "the stock AWS controller")
	oursBinary  = flag.String("ours", "bin/controller", "our controller")
	runs        = flag.Int("runs", 3, "how often to measure each controller")
	only        = flag.String("only", "death,launch,handover,dead,prewarm,burst,busy,idle,records", "the scenarios to run")
	keep        = flag.String("dir", "", "a folder to keep the logs in")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	if *stockBinary == "" || *runs < 1 {
		return errors.New("-stock must name a binary, and -runs must be at least 1")
	}
	var chosen []scenario
	for name := range strings.SplitSeq(*only, ",") {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		if i < 0 {
			return fmt.Errorf("-only: there is no scenario %q", name)
		}
		chosen = append(chosen, scenarios[i])
	}
	results := &table{}
	var errs []error
	for _, s := range chosen {
		if err := s.play(ctx, results); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	fmt.Printf("\nMedian (lowest to highest) of %d runs, on %d cores, %s/%s:\n\n", *runs, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	return errors.Join(append(errs, results.print(os.Stdout))...)
}

func (s scenario) play(ctx context.Context, results *table) error {
	if s.whole != nil {
		return s.whole(ctx, results)
	}
	if !s.apart {
		return s.playOn(ctx, results, s.name, *runs)
	}
	var group errgroup.Group
	for i := range *runs {
		group.Go(func() error { return s.playOn(ctx, results, fmt.Sprintf("%s-%d", s.name, i+1), 1) })
	}
	return group.Wait()
}

func (s scenario) playOn(ctx context.Context, results *table, name string, rounds int) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(rounds)*20*time.Minute)
	defer cancel()
	// As JSON, so that a Node's creation time can be moved in etcd.
	opts := sim.Options{Timing: ec2.Timing{Boot: s.boot, Shutdown: boot}, APIServerArgs: []string{"--storage-media-type=application/json"}}
	if s.large {
		opts.LeasePeriod, opts.NodeGracePeriod = 10*time.Second, 2*time.Minute
	}
	if *keep != "" {
		opts.Dir = filepath.Join(*keep, name)
	}
	cluster, err := sim.Start(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	r := &rig{Cluster: cluster, results: results}
	fmt.Printf("%s: building the cluster\n", name)
	if err := r.switchTo(ctx, ours); err != nil {
		return err
	}
	if err := s.build(ctx, r); err != nil {
		return err
	}
	for range rounds {
		for _, who := range []side{ours, stock} {
			if err := r.switchTo(ctx, who); err != nil {
				return err
			}
			if err := s.measure(ctx, r); err != nil {
				return fmt.Errorf("%s: %w", who, err)
			}
		}
	}
	if violations := cluster.Fleet.Violations(); len(violations) > 0 {
		return fmt.Errorf("the simulator saw %v", violations)
	}
	return nil
}
