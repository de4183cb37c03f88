//go:build unix

package repair

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
)

// BenchmarkPass measures one pass of the repair method, ours beside stock's, at sizes too large to simulate.
func BenchmarkPass(b *testing.B) {
	for _, bench := range []struct {
		name       string
		duePercent int
		pods       workload
		run        func(*testing.B, *benchCluster)
	}{
		{"idle/ours", 0, full, benchOursIdle},
		{"idle/stock", 0, full, benchStock},
		{"due/ours", 1, full, benchOursDue},
		{"due/stock", 1, full, benchStock},
		{"mixed/ours", 1, mixed, benchOursDue},
		{"mixed/stock", 1, mixed, benchStock},
	} {
		for _, nodes := range []int{500, 5000} {
			b.Run(fmt.Sprintf("%s/%d", bench.name, nodes), func(b *testing.B) {
				bench.run(b, newBenchCluster(b, nodes, nodes*bench.duePercent/100, bench.pods))
			})
		}
	}
}

func benchOursIdle(b *testing.B, c *benchCluster) {
	ours := c.controller()
	c.Expect(ours.disrupt(c.ctx)).To(Succeed()) // the first pass of a process looks for repairs to resume
	c.Expect(ours.disrupt(c.ctx)).To(Succeed())
	c.measure(b, func() ([]disruption.Command, error) { return nil, ours.disrupt(c.ctx) })
}

func benchOursDue(b *testing.B, c *benchCluster) {
	ours := c.controller()
	commands := c.measure(b, func() ([]disruption.Command, error) {
		p, wanting, err := ours.pass(c.ctx)
		if err != nil {
			return nil, err
		}
		return ours.compute(c.ctx, method.New(c.karpenter, p, wanting), wanting)
	})
	c.Expect(repaired(commands)).To(ConsistOf(c.due))
	c.Expect(launched(commands)).To(Equal(len(c.due)))
}

// benchStock gives stock the client and the cloud without our decorators.
func benchStock(b *testing.B, c *benchCluster) {
	k := c.karpenter
	stock := disruption.NewRepair(disruption.MakeConsolidation(k.Clock, k.Cluster, c.api, k.Provisioner, c.cloud, k.Recorder, k.Queue))
	commands := c.measure(b, func() ([]disruption.Command, error) {
		candidates, err := disruption.GetCandidates(c.ctx, k.Cluster, c.api, k.Recorder, k.Clock, c.cloud, stock.ShouldDisrupt, stock.Class(), k.Queue)
		if err != nil || len(candidates) == 0 {
			return nil, err
		}
		budgets, err := disruption.BuildDisruptionBudgetMapping(c.ctx, k.Cluster, k.Clock, c.api, c.cloud, k.Recorder, stock.Reason())
		if err != nil {
			return nil, err
		}
		return stock.ComputeCommands(c.ctx, budgets, candidates...)
	})
	c.Expect(c.due).To(ContainElements(repaired(commands)))
	c.Expect(launched(commands)).To(Equal(min(1, len(c.due))))
}

// measure times a pass that must write nothing, and returns the commands of the last one.
func (c *benchCluster) measure(b *testing.B, pass func() ([]disruption.Command, error)) []disruption.Command {
	commands, err := pass() // untimed, as it starts informers and writes the pool's status
	c.Expect(err).NotTo(HaveOccurred())
	c.awaitWrites()
	writes := c.api.writes.Load()
	runtime.GC()
	b.ReportAllocs()
	began := cpuTime()
	for b.Loop() {
		if commands, err = pass(); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(cpuTime()-began)/float64(b.N), "cpu-ns/op")
	b.ReportMetric(float64(len(commands)), "commands/op")
	c.Expect(c.api.writes.Load()).To(Equal(writes), "a timed pass wrote")
	return commands
}

// cpuTime counts the garbage collector too, and is steadier than the wall clock on a shared machine.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	lo.Must0(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func repaired(commands []disruption.Command) []string {
	return lo.Map(commands, func(cmd disruption.Command, _ int) string { return cmd.Candidates[0].NodeClaim.Name })
}

func launched(commands []disruption.Command) int {
	return lo.SumBy(commands, func(cmd disruption.Command) int { return len(cmd.Replacements) })
}
