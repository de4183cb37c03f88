package histories_test

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// This file is the person who comes by once the faults have stopped. They do only what the pool's own settings leave to
// them, and never help a rule that waits for replicas, slots or proof.

func (c *cluster) attend() {
	for _, m := range c.machines {
		awaitsApproval := m.keepsDisk() || m.pool.Cordon && m.pod != nil && m.status(broken) == corev1.ConditionTrue
		troubled := m.faulty() || m.condemned
		if awaitsApproval && troubled || m.disk != nil && m.ended {
			c.request(m)
		}
		if c.drainIsLeftToPerson(m) {
			c.putPod(m, nil)
		}
		if m.atLimit {
			m.atLimit = false
			c.raiseLimit(m.pool)
		}
	}
}

// drainIsLeftToPerson reports whether a drain waits for a pod that nothing may force, and that will never go politely.
func (c *cluster) drainIsLeftToPerson(m *host) bool {
	p := m.pool
	if m.pod == nil || m.pod.DeletionTimestamp != nil && !m.rebooting || !m.leaving() && !m.rebooting {
		return false
	}
	_, faulty := m.forcibleFrom()
	if p.Never || !p.Enabled() {
		return true
	}
	return !faulty && (p.Protected || p.desired() >= p.pods)
}

func (c *cluster) raiseLimit(p *pool) {
	p.headroom++
	c.resize(p)
}

// resize keeps a static pool at one node for each pod.
func (c *cluster) resize(p *pool) {
	replicas, limit := int64(p.pods), int64(p.pods+p.headroom)
	c.editPool(p, func(p *nodepool.Pool) {
		p.Spec.Replicas = &replicas
		p.Spec.Limits = map[corev1.ResourceName]resource.Quantity{resources.Node: *resource.NewQuantity(limit, resource.DecimalSI)}
	})
}
