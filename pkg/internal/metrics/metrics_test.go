package metrics_test

import (
	"errors"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
)

// gauges returns our gauges by their name and label values.
func gauges() map[string]float64 {
	all := map[string]float64{}
	for _, family := range lo.Must(crmetrics.Registry.Gather()) {
		for _, series := range family.GetMetric() {
			if key, ours := strings.CutPrefix(family.GetName(), "karpenter_repair_"); ours && series.GetGauge() != nil {
				for _, label := range series.GetLabel() {
					key += " " + label.GetValue()
				}
				all[key] = series.GetGauge().GetValue()
			}
		}
	}
	return all
}

func TestPublish(t *testing.T) {
	g := NewWithT(t)
	step := func(kind diagnosis.Kind, action plan.Action, obstacle plan.Obstacle) plan.Step {
		return plan.Step{Machine: model.Machine("m"), Action: action, Obstacle: obstacle, Verdict: diagnosis.Verdict{Due: true, Fault: &diagnosis.Fault{Kind: kind}}}
	}
	metrics.Publish(plan.Plan{
		Pools: map[string]*plan.PoolPlan{
			"pool":   {Pool: &plan.Pool{}, Storm: "many", Gate: backoff.Gate{Holds: make([]backoff.Hold, 2)}},
			"broken": {Pool: &plan.Pool{Invalid: errors.New("bad")}},
		},
		Steps: []plan.Step{
			step(diagnosis.Dead, plan.Hold, plan.NoBudget), step(diagnosis.Dead, plan.Hold, plan.InStorm), step(diagnosis.Sick, plan.Await, ""),
			step(diagnosis.Stuck, plan.Discard, ""), step(diagnosis.Stuck, plan.Keep, ""), {Machine: model.Machine("spare"), Action: plan.GiveBack},
		},
	})
	g.Expect(lo.OmitByValues(gauges(), []float64{0})).To(Equal(map[string]float64{
		"unhealthy_nodes dead pool": 2, "unhealthy_nodes sick pool": 1, "unhealthy_nodes stuck pool": 1,
		"blocked_nodes budget pool": 1, "blocked_nodes storm pool": 1,
		"active_repairs pool": 1, "preserved_nodes pool": 1, "storm pool": 1, "launch_backoff pool": 1, "invalid broken": 1,
	}))
	g.Expect(gauges()).To(HaveKey("blocked_nodes veto broken"))
	metrics.Publish(plan.Plan{})
	g.Expect(gauges()).To(BeEmpty(), "a pool's series go with it")
}
