// Package metrics defines our metrics. Every label is a NodePool's name or one of a fixed set.
package metrics

import (
	opmetrics "github.com/awslabs/operatorpkg/metrics"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/metrics"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"
	"sigs.k8s.io/karpenter/pkg/utils/pretty"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
)

const subsystem = "repair"

var (
	kindLabel   = opmetrics.Label{Name: "kind", Help: "dead, sick or stuck."}
	causeLabel  = opmetrics.Label{Name: "cause", Help: "What holds the repair."}
	reasonLabel = opmetrics.Label{Name: metrics.ReasonLabel, Help: "The termination reason, in snake case."}

	unhealthyNodes = gauge("unhealthy_nodes", "Nodes that match a repair policy, flap, or are past a startup timeout.", kindLabel)
	blockedNodes   = gauge("blocked_nodes", "Nodes that are due for repair and are held.", causeLabel)
	activeRepairs  = gauge("active_repairs", "Repairs that wait for a replacement or for proof.")
	preservedNodes = gauge("preserved_nodes", "Failed machines that are kept for debugging.")
	storm          = gauge("storm", "1 while the pool repairs only on proof.")
	launchBackoff  = gauge("launch_backoff", "1 while the pool's launches are held or narrowed.")
	invalid        = gauge("invalid", "1 while the pool's repair block cannot be used, or has been dropped with its CRD.")

	// Terminations counts by NodePool and reason.
	Terminations = opmetrics.NewPrometheusCounter(crmetrics.Registry, prometheus.CounterOpts{
		Namespace: metrics.Namespace, Subsystem: subsystem, Name: "terminations_total", Help: "Nodes that were ended, for any reason and in any pool.",
	}, []opmetrics.Label{metrics.NodePool, reasonLabel}, opmetrics.Alpha)
	// RecordFailures has no labels.
	RecordFailures = opmetrics.NewPrometheusCounter(crmetrics.Registry, prometheus.CounterOpts{
		Namespace: metrics.Namespace, Subsystem: subsystem, Name: "record_failures_total", Help: "Failed attempts to write a NodeTermination.",
	}, nil, opmetrics.Alpha)
	// Recovery is observed by NodePool.
	Recovery = opmetrics.NewPrometheusHistogram(crmetrics.Registry, prometheus.HistogramOpts{
		Namespace: metrics.Namespace, Subsystem: subsystem, Name: "recovery_duration_seconds", Buckets: prometheus.ExponentialBuckets(2, 2, 13),
		Help: "Time from a node falling due until its pods were released and its replacement was ready.",
	}, []opmetrics.Label{metrics.NodePool}, opmetrics.Alpha)

	gauges = metrics.NewStore()
)

func init() { RecordFailures.Add(0, nil) }

func gauge(name, help string, labels ...opmetrics.Label) opmetrics.GaugeMetric {
	return opmetrics.NewPrometheusGauge(crmetrics.Registry, prometheus.GaugeOpts{Namespace: metrics.Namespace, Subsystem: subsystem, Name: name, Help: help},
		append([]opmetrics.Label{metrics.NodePool}, labels...), opmetrics.Alpha)
}

// Publish sets every gauge from a plan. A pool with a repair block has all its series, also at zero.
func Publish(p decide.Plan) {
	byPool := lo.GroupBy(p.Steps, decide.Step.PoolName)
	gauges.ReplaceAll(lo.MapValues(p.Pools, func(pool *decide.PoolPlan, name string) []*metrics.StoreMetric {
		var series []*metrics.StoreMetric
		set := func(g opmetrics.GaugeMetric, value int, labels prometheus.Labels) {
			series = append(series, &metrics.StoreMetric{GaugeMetric: g, Value: float64(value), Labels: lo.Assign(labels, prometheus.Labels{metrics.NodePoolLabel: name})})
		}
		count := func(match func(decide.Step) bool) int { return lo.CountBy(byPool[name], match) }
		for kind, label := range map[diagnosis.Kind]string{diagnosis.Dead: "dead", diagnosis.Sick: "sick", diagnosis.Stuck: "stuck"} {
			set(unhealthyNodes, count(func(s decide.Step) bool {
				return (s.Verdict.Unhealthy || s.Verdict.Due) && s.Verdict.Fault.Kind == kind && s.Action != decide.Keep
			}), prometheus.Labels{kindLabel.Name: label})
		}
		for _, obstacle := range decide.Obstacles {
			set(blockedNodes, count(func(s decide.Step) bool { return s.Action == decide.Hold && s.Obstacle == obstacle }), prometheus.Labels{causeLabel.Name: string(obstacle)})
		}
		set(activeRepairs, count(func(s decide.Step) bool { return s.Action == decide.Await }), nil)
		set(preservedNodes, count(func(s decide.Step) bool { return s.Action == decide.Keep }), nil)
		set(storm, lo.Ternary(pool.InStorm(), 1, 0), nil)
		set(launchBackoff, lo.Ternary(len(pool.Backoff.Delays) > 0, 1, 0), nil)
		set(invalid, lo.Ternary(pool.Invalid != nil, 1, 0), nil)
		return series
	}))
}

// Discarded keeps stock's count of disruptions whole, for a machine that did not pass through its queue.
func Discarded(claim *v1.NodeClaim, reason v1alpha1.TerminationReason) {
	metrics.NodeClaimsDisruptedTotal.Inc(map[string]string{
		metrics.ReasonLabel: pretty.ToSnakeCase(string(reason)), metrics.NodePoolLabel: claim.Labels[v1.NodePoolLabelKey],
		metrics.CapacityTypeLabel: claim.Labels[v1.CapacityTypeLabelKey], metrics.ConsolidationPolicyLabel: "",
		metrics.TerminationModeLabel: nodeclaimutils.DisruptionTerminationMode(claim),
	})
}
