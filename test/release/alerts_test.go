package release_test

import (
	"encoding/json"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	dto "github.com/prometheus/client_model/go"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

type ruleGroup struct {
	Name  string `json:"name"`
	Rules []rule `json:"rules"`
}

type rule struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	For         string            `json:"for,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

var (
	metricName = regexp.MustCompile(`karpenter_\w+`)
	// labelUse finds the labels that a query matches on or groups by.
	labelUse = regexp.MustCompile(`[{,](\w+)[=!]|by \(([^)]+)\)`)
)

func alerts(flags string) []rule {
	GinkgoHelper()
	type prometheusRule struct {
		Spec ruleFile `json:"spec"`
	}
	return find[prometheusRule](render("--set alerts.enabled=true "+flags), "PrometheusRule/karpenter-repair").Spec.Groups[0].Rules
}

// dashboardQueries gives each query as a rule, which promtool can check.
func dashboardQueries() (queries []rule) {
	GinkgoHelper()
	var dashboard struct{ Panels []struct{ Targets []rule } }
	data := find[corev1.ConfigMap](render("--set dashboard.enabled=true"), "ConfigMap/karpenter-repair-dashboard").Data
	do(json.Unmarshal([]byte(data["karpenter-repair.json"]), &dashboard))
	for _, panel := range dashboard.Panels {
		Expect(panel.Targets).NotTo(BeEmpty())
		for _, target := range panel.Targets {
			queries = append(queries, rule{Alert: "Panel", Expr: target.Expr})
		}
	}
	return queries
}

// expectQueriesAnswered checks each metric and label in the alerts and the dashboard against a real scrape.
func expectQueriesAnswered(controller *sim.Controller) {
	GinkgoHelper()
	queries := append(alerts(""), dashboardQueries()...)
	Eventually(func(g Gomega) {
		scrape := must(controller.Metrics(ctx))
		for _, query := range queries {
			names := metricName.FindAllString(query.Expr, -1)
			g.Expect(names).NotTo(BeEmpty(), query.Expr)
			for _, full := range names {
				name, bucket := strings.CutSuffix(full, "_bucket")
				g.Expect(lo.Keys(scrape)).To(ContainElement(name))
				labels := lo.Map(scrape[name].GetMetric()[0].GetLabel(), func(l *dto.LabelPair, _ int) string { return l.GetName() })
				if bucket {
					labels = append(labels, "le")
				}
				for _, use := range labelUse.FindAllStringSubmatch(query.Expr, -1) {
					g.Expect(labels).To(ContainElements(strings.Split(use[1]+use[2], ", ")), query.Expr)
				}
			}
		}
	}).Should(Succeed())
}

var _ = Describe("The alerts", func() {
	BeforeEach(func() { Expect(root+"/.tools/promtool").To(BeAnExistingFile(), "run make .tools/promtool") })

	It("pass promtool as the chart renders them, and so do the dashboard's queries", func() {
		file := ruleFile{Groups: []ruleGroup{{Name: "alerts", Rules: alerts("")}, {Name: "dashboard", Rules: dashboardQueries()}}}
		for i := range file.Groups[1].Rules {
			file.Groups[1].Rules[i].Alert += strings.Repeat("_", i) // promtool wants distinct names
		}
		Expect(offline().run("promtool check rules " + tempFile(string(must(json.Marshal(file)))))).To(ContainSubstring("SUCCESS"))
	})

	It("fire when they should, and only then", func() {
		offline().run(`promtool check rules "$CHART/files/alerts.yaml"; promtool test rules testdata/alerts.yaml`)
	})

	It("each have a runbook entry and a test, and can be left out", func() {
		all := alerts("--set alerts.runbookURL=https://runbook.invalid")
		for _, r := range all {
			Expect(read(root + "/docs/alerts.md")).To(ContainSubstring("\n## " + r.Alert + "\n"))
			Expect(read("testdata/alerts.yaml")).To(ContainSubstring(r.Alert))
			Expect(r.Annotations).To(HaveKeyWithValue("runbook_url", "https://runbook.invalid#"+strings.ToLower(r.Alert)))
		}
		Expect(alerts("--set 'alerts.disabled={KarpenterRepairChurn}'")).To(HaveLen(len(all) - 1))
	})
})
