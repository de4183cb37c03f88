package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

type panel struct {
	Title   string
	Targets []struct{ Expr string }
}

func chartFile(name string) string {
	return string(must(os.ReadFile(filepath.Join(cluster.Root, "charts", "karpenter-repair", "files", name))))
}

var _ = Describe("A real Prometheus", func() {
	It("answers the dashboard's queries, raises the rate limit's alert, and counts ten terminations as ten", func() {
		start()
		prometheus := must(controller.StartPrometheus(ctx))
		DeferCleanup(prometheus.Stop)
		query := func(expr string) model.Vector {
			GinkgoHelper()
			value, _, err := prometheus.Query(ctx, strings.ReplaceAll(expr, "$nodepool", ".+"), time.Time{})
			Expect(err).NotTo(HaveOccurred(), expr)
			return value.(model.Vector)
		}
		var dashboard struct{ Panels []panel }
		do(json.Unmarshal([]byte(chartFile("dashboard.json")), &dashboard))
		shown := func(title string) func() map[string]float64 {
			p, found := lo.Find(dashboard.Panels, func(p panel) bool { return strings.HasPrefix(p.Title, title) })
			Expect(found).To(BeTrue(), title)
			return func() map[string]float64 {
				return lo.SliceToMap(query(p.Targets[0].Expr), func(s *model.Sample) (string, float64) { return s.Metric.String(), float64(s.Value) })
			}
		}

		By("creating a pool after the first scrape")
		Eventually(query).WithArguments("up == 1").ShouldNot(BeEmpty())
		hosts := web(sim.Pool{Budgets: budget("100%"), Repair: quick(func(r *v1alpha1.Repair) {
			r.StormThreshold, r.RateLimit = count(100), &v1alpha1.RateLimit{Nodes: count(8)}
		})}, 10)
		Eventually(query).WithArguments(`karpenter_repair_storm{nodepool="default"}`).ShouldNot(BeEmpty())

		By("reaching the rate limit")
		sicken(hosts...)
		Eventually(func() int { return alive(hosts...) }).Should(Equal(2))
		Eventually(shown("Due and held")).Should(HaveKeyWithValue(`{cause="rate_limit"}`, 2.0))
		Eventually(query).WithArguments(`ALERTS{alertname="KarpenterRepairRateLimited",nodepool="default"}`).ShouldNot(BeEmpty())
		held, _ := lo.Find(hosts, func(h sim.Host) bool { return instanceOf(h).Live() })
		expectEvent(held.NodeClaim, v1alpha1.EventBlocked, "the rate limit of 8 nodes within 1h is reached, until 20")
		expectPrinted("status", "default has reached its rate limit of 8 nodes within 1h. The next may go in 5[0-9]m")

		By("starting the window anew")
		must(kubectlRepair("retry", sim.Default))
		expectGone(hosts...)
		Eventually(shown("Terminations")).Should(Equal(map[string]float64{`{reason="unhealthy"}`: 10}))
		Eventually(query).WithArguments("round(increase(karpenter_repair_recovery_duration_seconds_count[1h])) == 10").Should(HaveLen(1))
		Eventually(query).WithArguments(`ALERTS{alertname="KarpenterRepairRateLimited"}`).Should(BeEmpty())

		By("evaluating every query and alert")
		for _, p := range dashboard.Panels {
			for _, target := range p.Targets {
				// A panel that hides its zeros is empty while all is well, but must have something to hide.
				query(target.Expr)
				Expect(query(strings.TrimSuffix(target.Expr, " > 0"))).NotTo(BeEmpty(), target.Expr)
			}
		}
		rules := lo.FlatMap(must(prometheus.Rules(ctx, nil)).Groups, func(g promv1.RuleGroup, _ int) []promv1.AlertingRule {
			rules, _ := lo.FromAnySlice[promv1.AlertingRule](g.Rules)
			return rules
		})
		Expect(rules).To(And(HaveLen(strings.Count(chartFile("alerts.yaml"), "- alert: ")), HaveEach(HaveField("Health", BeEquivalentTo(promv1.RuleHealthGood)))))
		raised := lo.Map(query("ALERTS"), func(s *model.Sample, _ int) string { return fmt.Sprint(s.Metric[model.AlertNameLabel]) })
		Expect(raised).To(ConsistOf("KarpenterRepairChurn"))
	})
})
