package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/fit"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// awaitRoom keeps a repair whose replacements are ready from draining a pod that no simulation has placed, until it fits
// one of them. What the pod lacks may never come, so once that machine is proven the repair gives its slot back.
func (d *decider) awaitRoom(s *subject) (Step, bool) {
	if len(s.repair.Unplaced) == 0 || s.Node == nil || s.verdict.Fault.Kind == diagnosis.Dead {
		return Step{}, false
	}
	like := d.byName[s.repair.Replacements[0]]
	misfit := fit.Check(s.repair.Unplaced, d.host(s), d.host(like), s.pool.Static())
	if misfit == nil {
		return Step{}, false
	}
	until := machine.Since(like.Claim, v1.ConditionTypeInitialized).Add(s.pool.Config.Probation)
	if !until.After(d.now) {
		return lost(s, misfit.Setback()), true
	}
	return s.waitUntil(until, fmt.Sprintf("waiting for the pod %s to have somewhere to go: %s. The repair keeps its budget slot", misfit.Pod, misfit.Why)), true
}

func (d *decider) host(s *subject) fit.Host {
	node := cmp.Or(s.Node, &corev1.Node{})
	return fit.Host{Node: node, Pods: d.world.Pods[node.Name]}
}

// StandsIn reports whether a machine that was launched for the old one's repair is kept for the next attempt. If it went,
// each attempt would launch another, and none might live to get what a pod waits for.
func StandsIn(claim *v1.NodeClaim, old machine.Machine, pool *nodepool.Pool, now time.Time) bool {
	if !slices.Contains(machine.Replaces.Value(claim), old.Claim.Name) || machine.Is(claim, v1.ConditionTypeDrifted) {
		return false
	}
	if !pool.Enabled() || Forbidden(old, pool) != "" {
		return false
	}
	return machine.Staying(old.Claim) && diagnosis.Diagnose(pool.Config, old.Claim, old.Node, now).Due
}

func (d *decider) standsIn(s *subject) bool {
	return slices.ContainsFunc(s.replaces, func(name string) bool {
		old := d.byName[name]
		return old != nil && StandsIn(s.Claim, old.Machine, old.pool, d.now)
	})
}

// spokenFor reports whether the pods of a machine that this one replaces are on their way to it. A simulation sees them on
// neither for a moment, and would give their room to another node's.
func (d *decider) spokenFor(s *subject) bool {
	return slices.ContainsFunc(s.replaces, func(name string) bool {
		old := d.byName[name]
		if old == nil || !old.Deleting() || old.stalled() {
			return false
		}
		pods := old.Carries().Objects
		return len(pods) == 0 || slices.ContainsFunc(pods, podutils.IsTerminating)
	})
}
