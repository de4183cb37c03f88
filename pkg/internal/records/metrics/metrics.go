// Package metrics defines our metrics. Every label is a NodePool's name or one of a fixed set.
package metrics

import (
	"time"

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
	reasonLabel = opmetrics.Label{Name: metrics.ReasonLabel, Help: "The termination reason, in snake case."}

	unhealthyNodes = gauge("unhealthy_nodes", "Nodes that match a repair policy, flap, or are past a startup timeout.", "kind")
	blockedNodes   = gauge("blocked_nodes", "Nodes that are due for repair and are held.", "cause")
	heldDeadNodes  = gauge("held_dead_nodes", "Dead nodes that are due for repair and are held.", "cause")
	atRiskNodes    = gauge("maintenance_at_risk_nodes", "Nodes whose scheduled maintenance draws near, and that are not being drained in time.")
	activeRepairs  = gauge("active_repairs", "Repairs that wait for a replacement or for proof.")
	preservedNodes = gauge("preserved_nodes", "Failed machines that are kept for debugging.")
	unproven       = gauge("unproven_repairs", "Repairs with no healthy replacement to show, which count toward a storm.")
	rateRemaining  = gauge("rate_limit_remaining", "Repairs without a confirmed death that the rate limit would still let start.")
	rolloutNodes   = gauge("rollout_nodes", "Nodes of a rollout: those that are still to be drifted, and the new ones by how they have done.", "state")
	rolloutHalted  = gauge("rollout_halted", "1 while a revision is blamed, and the pool's drift and consolidation are halted.")
	fallback       = gauge("rollout_fallback", "1 while new machines get the last proven image.")
	avoidedTypes   = gauge("avoided_instance_types", "Instance types that launches keep away from.")
	paused         = gauge("paused", "1 while a pause covers the pool.")
	disabled       = gauge("disabled", "1 while the pool's repair mode is Disabled.")
	storm          = gauge("storm", "1 while the pool repairs only on proof.")
	launchBackoff  = gauge("launch_backoff", "1 while the pool's launches are held or narrowed.")
	invalid        = gauge("invalid", "1 while the pool's repair block cannot be used, or has been dropped with its CRD.")

	// Terminations counts by NodePool and reason.
	Terminations = opmetrics.NewPrometheusCounter(crmetrics.Registry, prometheus.CounterOpts{
		Namespace: metrics.Namespace, Subsystem: subsystem, Name: "terminations_total", Help: "Nodes that were ended, for any reason and in any pool.",
	}, []opmetrics.Label{metrics.NodePool, reasonLabel}, opmetrics.Alpha)
	// RecordFailures has no labels.
	RecordFailures = opmetrics.NewPrometheusCounter(crmetrics.Registry, prometheus.CounterOpts{
		Namespace: metrics.Namespace, Subsystem: subsystem, Name: "record_failures_total", Help: "Failed attempts to write a NodeTermination or a NodeIncident.",
	}, nil, opmetrics.Alpha)
	// Recovery is observed by NodePool.
	Recovery = opmetrics.NewPrometheusHistogram(crmetrics.Registry, prometheus.HistogramOpts{
		Namespace: metrics.Namespace, Subsystem: subsystem, Name: "recovery_duration_seconds", Buckets: prometheus.ExponentialBuckets(2, 2, 13),
		Help: "Time from a node falling due until its pods were released and its replacement was ready.",
	}, []opmetrics.Label{metrics.NodePool}, opmetrics.Alpha)
	// WorkloadRecovery is observed by NodePool.
	WorkloadRecovery = opmetrics.NewPrometheusHistogram(crmetrics.Registry, prometheus.HistogramOpts{
		Namespace: metrics.Namespace, Subsystem: subsystem, Name: "workload_recovery_duration_seconds", Buckets: prometheus.ExponentialBuckets(2, 2, 13),
		Help: "Time from a workload losing a pod to an unhealthy node until its pods were all Ready again.",
	}, []opmetrics.Label{metrics.NodePool}, opmetrics.Alpha)

	gauges []*prometheus.GaugeVec
	// published names the pools of the last plan.
	published []string
)

func init() {
	RecordFailures.Add(0, nil)
	addTerminations("") // a machine may have no pool
}

// AddPool starts a pool's counters at zero, as Prometheus sees no increase in a series' first sample. They outlast the
// pool, whose machines end after it has gone.
func AddPool(name string) {
	addTerminations(name)
	for _, h := range []opmetrics.ObservationMetric{Recovery, WorkloadRecovery} {
		h.(*opmetrics.PrometheusHistogram).WithLabelValues(name)
	}
}

func addTerminations(pool string) {
	for _, reason := range v1alpha1.TerminationReasons {
		Terminations.Add(0, map[string]string{metrics.NodePoolLabel: pool, metrics.ReasonLabel: pretty.ToSnakeCase(string(reason))})
	}
}

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	g := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: metrics.Namespace, Subsystem: subsystem, Name: name, Help: help}, append([]string{metrics.NodePoolLabel}, labels...))
	crmetrics.Registry.MustRegister(g)
	gauges = append(gauges, g)
	return g
}

// Publish sets every gauge from a plan. A pool with a repair block has all its series, also at zero. One caller at a time.
func Publish(p decide.Plan) {
	for _, name := range lo.Without(published, lo.Keys(p.Pools)...) {
		for _, g := range gauges {
			g.DeletePartialMatch(prometheus.Labels{metrics.NodePoolLabel: name})
		}
	}
	published = lo.Keys(p.Pools)
	byPool := lo.GroupBy(p.Steps, decide.Step.PoolName)
	for name, pool := range p.Pools {
		series(name).setNodes(byPool[name], pool.Now)
		series(name).setState(pool)
	}
}

// series sets the gauges of the pool of that name.
type series string

func (pool series) set(g *prometheus.GaugeVec, value int, labels ...string) {
	g.WithLabelValues(append([]string{string(pool)}, labels...)...).Set(float64(value))
}

func (pool series) flag(g *prometheus.GaugeVec, on bool) { pool.set(g, lo.Ternary(on, 1, 0)) }

func (pool series) setNodes(steps []decide.Step, now time.Time) {
	for kind, label := range map[diagnosis.Kind]string{diagnosis.Dead: "dead", diagnosis.Sick: "sick", diagnosis.Stuck: "stuck"} {
		pool.set(unhealthyNodes, lo.CountBy(steps, func(s decide.Step) bool {
			return s.Verdict.Failing() && s.Verdict.Fault.Kind == kind && s.Action != decide.Keep
		}), label)
	}
	for _, obstacle := range decide.Obstacles {
		held := lo.Filter(steps, func(s decide.Step, _ int) bool { return s.Held() && !s.Queued() && s.Obstacle == obstacle })
		pool.set(blockedNodes, len(held), string(obstacle))
		pool.set(heldDeadNodes, lo.CountBy(held, func(s decide.Step) bool { return s.Verdict.Dead() }), string(obstacle))
	}
	pool.set(atRiskNodes, lo.CountBy(steps, func(s decide.Step) bool { return s.AtRisk(now) }))
	pool.set(activeRepairs, lo.CountBy(steps, func(s decide.Step) bool { return s.Action == decide.Await }))
	pool.set(preservedNodes, lo.CountBy(steps, func(s decide.Step) bool { return s.Action == decide.Keep }))
}

func (pool series) setState(p *decide.PoolPlan) {
	for state, n := range map[string]int{"drifted": p.Waves.Left, "proven": p.Waves.Proven, "soaking": p.Waves.Soaking, "failed": p.Waves.Failed} {
		pool.set(rolloutNodes, lo.Ternary(p.Rolling(), n, 0), state)
	}
	decided := p.WithState(p.State)
	pool.set(avoidedTypes, len(decided.AvoidedTypes()))
	pool.set(unproven, p.Unproven)
	pool.set(rateRemaining, max(p.RateLimit.Allowed-p.RateLimit.Ended-p.RateLimit.UnderWay, 0))
	pool.flag(rolloutHalted, decided.Halted())
	pool.flag(fallback, decided.Halted() && lo.SomeBy(p.Rollouts, func(r *decide.Rollout) bool { return r.FallsBack && r.NoFallback == "" }))
	pool.flag(paused, p.Pause != nil)
	pool.flag(disabled, p.Invalid == nil && p.Config.Mode == v1alpha1.ModeDisabled)
	pool.flag(storm, p.InStorm())
	pool.flag(launchBackoff, len(p.Backoff.Delays) > 0)
	pool.flag(invalid, p.Invalid != nil)
}

// Discarded keeps stock's count of disruptions whole, for a machine that did not pass through its queue.
func Discarded(claim *v1.NodeClaim, reason v1alpha1.TerminationReason) {
	metrics.NodeClaimsDisruptedTotal.Inc(map[string]string{
		metrics.ReasonLabel: pretty.ToSnakeCase(string(reason)), metrics.NodePoolLabel: claim.Labels[v1.NodePoolLabelKey],
		metrics.CapacityTypeLabel: claim.Labels[v1.CapacityTypeLabelKey], metrics.ConsolidationPolicyLabel: "",
		metrics.TerminationModeLabel: nodeclaimutils.DisruptionTerminationMode(claim),
	})
}
