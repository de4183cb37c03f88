package histories_test

import (
	"github.com/samber/lo"
)

// This file is stock's care of a static pool.

// full reports whether a static pool is at its limit of nodes.
func (c *cluster) full(p *pool) bool {
	return p.Static() && c.count(p, func(*host) bool { return true }) >= p.pods+p.headroom
}

// provisionStatic launches the nodes that the pool lacks, and deletes an empty one that it has too many.
func (c *cluster) provisionStatic(p *pool) {
	if *p.Spec.Replicas != int64(p.pods) {
		c.resize(p)
	}
	for range p.pods - c.count(p, func(m *host) bool { return !m.leaving() }) {
		if c.launch(c.newName, p, nil, "") != nil {
			return
		}
	}
	staying := func(m *host) bool { return m.pool == p && !m.leaving() && !m.repairing && !m.marked }
	surplus, _, found := lo.FindLastIndexOf(c.machines, func(m *host) bool { return staying(m) && m.pod == nil && m.disk == nil })
	if found && c.count(p, staying) > p.pods {
		c.deleteClaim(surplus)
	}
}
