package metrics_test

import (
	"errors"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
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
	step := func(kind diagnosis.Kind, action decide.Action, obstacle decide.Obstacle) decide.Step {
		return decide.Step{Machine: testutil.Machine("m"), Action: action, Obstacle: obstacle, Verdict: diagnosis.Verdict{Due: true, Fault: &diagnosis.Fault{Kind: kind}}}
	}
	metrics.Publish(decide.Plan{
		Pools: map[string]*decide.PoolPlan{
			"pool":   {Pool: &nodepool.Pool{Config: &nodepool.Config{}, Pause: &nodepool.Pause{}}, State: nodepool.State{Storm: &nodepool.Storm{}}, Backoff: backoff.Backoff{Delays: make([]backoff.Delay, 2)}},
			"off":    {Pool: &nodepool.Pool{Config: &nodepool.Config{Mode: v1alpha1.ModeDisabled}}},
			"broken": {Pool: &nodepool.Pool{Invalid: errors.New("bad")}},
		},
		Steps: []decide.Step{
			step(diagnosis.Dead, decide.Hold, decide.NoBudget), step(diagnosis.Dead, decide.Hold, decide.InStorm), step(diagnosis.Sick, decide.Await, ""),
			step(diagnosis.Stuck, decide.Discard, ""), step(diagnosis.Stuck, decide.Keep, ""), {Machine: testutil.Machine("spare"), Action: decide.GiveBack},
		},
	})
	g.Expect(lo.OmitByValues(gauges(), []float64{0})).To(Equal(map[string]float64{
		"unhealthy_nodes dead pool": 2, "unhealthy_nodes sick pool": 1, "unhealthy_nodes stuck pool": 1,
		"blocked_nodes budget pool": 1, "blocked_nodes storm pool": 1, "held_dead_nodes budget pool": 1, "held_dead_nodes storm pool": 1,
		"active_repairs pool": 1, "preserved_nodes pool": 1, "storm pool": 1, "launch_backoff pool": 1, "invalid broken": 1, "paused pool": 1, "disabled off": 1,
	}))
	g.Expect(gauges()).To(HaveKey("blocked_nodes veto broken"))
	metrics.Publish(decide.Plan{})
	g.Expect(gauges()).To(BeEmpty(), "a pool's series go with it")
}
