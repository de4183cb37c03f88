// Package mistakes finds what is valid in a NodePool and still unlikely to be meant. Otherwise it shows when a node dies.
package mistakes

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/robfig/cron/v3"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/effective"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// wellKnown are the conditions of the kubelet, our detectors, the EKS node monitoring agent and the node problem detector.
var wellKnown = []corev1.NodeConditionType{
	corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable,
	v1alpha1.NodeInstanceHealthy, v1alpha1.NodePodsCanStart,
	"KernelReady", "ContainerRuntimeReady", "NetworkingReady", "StorageReady", "AcceleratedHardwareReady",
	"KernelDeadlock", "ReadonlyFilesystem", "FrequentKubeletRestart", "FrequentContainerdRestart", "KubeletUnhealthy", "ContainerRuntimeUnhealthy",
}

type finder struct {
	pool     *nodepool.Pool
	findings []nodepool.Finding
}

// In returns a pool's likely mistakes. The nodes are those of the whole cluster.
func In(pool *nodepool.Pool, nodes []*corev1.Node) []nodepool.Finding {
	f := &finder{pool: pool}
	switch {
	case pool.AutoMode():
		f.add(false, "it belongs to EKS Auto Mode, whose nodes this controller does not manage, so a repair block does nothing there",
			"Leave it to Auto Mode's own repair, or move its workloads to a pool with an EC2NodeClass.")
		return f.findings
	case !pool.OptedIn():
		return nil
	case pool.Invalid != nil:
		f.add(true, pool.Invalid.Error(), "Correct the NodePool, and apply it again. Until then none of its nodes is repaired.")
		return f.findings
	case pool.Config.Mode == v1alpha1.ModeDisabled:
		f.add(false, nodepool.Path+".mode is Disabled, so none of its nodes is repaired", "Set it to Enabled. `kubectl repair pause` stops repair for a while.")
	}
	for i, policy := range pool.Config.Policies {
		if policy.Own {
			f.policy(policyField(i), policy, nodes)
			f.shadow(i)
		}
	}
	for i, budget := range pool.Spec.Disruption.Budgets {
		f.budget(fmt.Sprintf("spec.disruption.budgets[%d]", i), budget)
	}
	f.unlimited()
	f.durations()
	if pool.Spec.Template.Annotations[v1.DoNotRepairAnnotationKey] == "true" {
		f.add(true, "spec.template.metadata.annotations has "+v1.DoNotRepairAnnotationKey+", which vetoes the repair of every node", "Remove it, and annotate single nodes.")
	}
	return f.findings
}

func (f *finder) add(fault bool, problem, remedy string) {
	f.findings = append(f.findings, nodepool.Finding{Check: nodepool.CheckNodePools, Fault: fault, NodePool: f.pool.Name, Problem: problem, Remedy: remedy})
}

func policyField(index int) string { return fmt.Sprintf("%s.policies[%d]", nodepool.Path, index) }

func (f *finder) shadow(index int) {
	if earlier := effective.ShadowOf(f.pool.Config.Policies, index); earlier >= 0 {
		f.add(false, fmt.Sprintf("%s (%s) never matches, because the first match wins and policies[%d] comes before it", policyField(index), f.pool.Config.Policies[index].Action, earlier),
			"Put the narrower policy first, or remove one.")
	}
}

// durations finds those under a second. Conditions are stamped in whole seconds, so 5ms is most likely a slip for 5m.
func (f *finder) durations() {
	values := lo.MapKeys(effective.Settings(f.pool), func(_, field string) string { return "spec.disruption." + field })
	for i, p := range f.pool.Config.Policies {
		if !p.Own {
			continue
		}
		values[policyField(i)+".toleration"] = p.Toleration.String()
		if p.DrainBound != f.pool.Config.DrainBound {
			values[policyField(i)+".terminationGracePeriod"] = p.DrainBound.String()
		}
	}
	for _, field := range slices.Sorted(maps.Keys(values)) {
		d, _ := time.ParseDuration(values[field]) // zero for a value of another kind
		if d > 0 && d < time.Second {
			f.add(false, field+" is "+values[field]+", which is less than a second", "Minutes are written m, and ms is milliseconds.")
		}
	}
}

func (f *finder) unlimited() {
	const remedy = `Add a budget with no schedule, such as {nodes: "10%", reasons: [Unhealthy]}.`
	binding := lo.Filter(f.pool.Spec.Disruption.Budgets, func(b v1.Budget, _ int) bool { return nodepool.BindsRepair(b) })
	switch {
	case len(binding) == 0:
		f.add(false, "no entry of spec.disruption.budgets covers Unhealthy, so its repair budget is unlimited", remedy)
	case lo.EveryBy(binding, func(b v1.Budget) bool { return b.Schedule != nil }):
		f.add(false, "each entry of spec.disruption.budgets that covers Unhealthy has a schedule, so at any other time its repair budget is unlimited", remedy)
	}
}

func (f *finder) policy(field string, p nodepool.Policy, nodes []*corev1.Node) {
	reported := []corev1.NodeConditionType{v1alpha1.NodeInstanceHealthy, v1alpha1.NodePodsCanStart, v1alpha1.NodeMaintenanceScheduled, corev1.NodeReady}
	for _, node := range nodes {
		reported = lo.Union(reported, lo.Map(node.Status.Conditions, func(c corev1.NodeCondition, _ int) corev1.NodeConditionType { return c.Type }))
	}
	name := text.Clean(string(p.Type), text.Quote)
	switch meant := nearest(name, slices.Concat(reported, wellKnown)); {
	case slices.Contains(reported, p.Type):
		f.matchesAll(field, p, nodes)
	case meant != "" && meant != name:
		f.add(true, fmt.Sprintf("%s.conditionType is %q, which no node reports, so it never matches", field, name), fmt.Sprintf("Did you mean %q? Case counts.", meant))
	case len(nodes) > 0:
		f.add(false, fmt.Sprintf("%s.conditionType is %q, which no node reports now", field, name), "Check its spelling, and that the agent that writes it is running.")
	}
}

// matchesAll finds a policy that names a condition's good state.
func (f *finder) matchesAll(field string, p nodepool.Policy, nodes []*corev1.Node) {
	ours := p.Type == v1alpha1.NodeInstanceHealthy || p.Type == v1alpha1.NodePodsCanStart
	if ours && p.Status == corev1.ConditionFalse {
		return // only nodes that have had the fault report these, so all of those may well match
	}
	members := lo.Filter(nodes, func(node *corev1.Node, _ int) bool {
		return node.Labels[v1.NodePoolLabelKey] == f.pool.Name && nodeutils.GetCondition(node, p.Type).Type != ""
	})
	matched := lo.EveryBy(members, func(node *corev1.Node) bool {
		return lo.FromPtr(f.pool.Config.Match(nodeutils.GetCondition(node, p.Type))) == p && machine.Ready(node) == corev1.ConditionTrue
	})
	if name := text.Clean(string(p.Type), text.Quote); matched && len(members) > 1 {
		f.add(true, fmt.Sprintf("%s matches all %d nodes of the pool that report %s, although they are Ready", field, len(members), name),
			fmt.Sprintf("Check that %s=%s is the bad state, and that its detector is right.", name, p.Status))
	}
}

// nearest returns the known name that is a slip of the finger away, if there is one.
func nearest(name string, known []corev1.NodeConditionType) string {
	slices.Sort(known)
	distance := func(k corev1.NodeConditionType) int {
		return levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(string(k)))
	}
	best := lo.MinBy(known, func(a, b corev1.NodeConditionType) bool { return distance(a) < distance(b) })
	return lo.Ternary(distance(best) <= 2, string(best), "")
}

func (f *finder) budget(field string, b v1.Budget) {
	named := slices.Contains(b.Reasons, v1.DisruptionReasonUnhealthy)
	when := "at any time"
	if b.Schedule != nil {
		schedule, err := cron.ParseStandard("TZ=UTC " + *b.Schedule)
		if err != nil { // stock then allows no disruption, whatever the budget's reasons
			f.add(true, fmt.Sprintf("%s.schedule cannot be read, which holds every repair: %s", field, text.Error(err)), `Write it as five cron fields, such as "0 9 * * mon-fri".`)
			return
		}
		if schedule.Next(time.Unix(0, 0)).IsZero() {
			f.add(true, fmt.Sprintf("%s.schedule is %q, a date that never comes", field, *b.Schedule), "Correct the day or the month.")
			return
		}
		when = fmt.Sprintf("for %s from each %q", text.Duration(lo.FromPtr(b.Duration).Duration), *b.Schedule)
	}
	if nodepool.BindsRepair(b) && strings.Trim(b.Nodes, "0%") == "" {
		// A schedule that names Unhealthy is a choice. One that names nothing was most likely written for consolidation.
		f.add(!named || b.Schedule == nil, fmt.Sprintf("%s is zero, so no node is repaired %s, not even a dead one", field, when),
			lo.Ternary(named, "Take Unhealthy out of its reasons.", "Give it reasons: [Drifted, Empty, Underutilized]."))
	}
}
