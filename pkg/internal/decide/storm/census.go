// Package storm decides when so many nodes are unhealthy at once that repair must proceed on proof, and how fast.
package storm

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Count is how many of a group of nodes are unhealthy.
type Count struct {
	Unhealthy, Total int
}

func (c Count) plus(unhealthy bool) Count {
	c.Total++
	if unhealthy {
		c.Unhealthy++
	}
	return c
}

// Exceeds reports whether the group is in a storm. One node never is.
func (c Count) Exceeds(threshold nodepool.Threshold) bool {
	return c.Unhealthy > 1 && c.Unhealthy > threshold.Of(c.Total)
}

// Census counts the nodes that are neither booting nor leaving.
type Census struct {
	cluster   Count
	zones     map[string]Count
	pools     map[string]Count
	poolZones map[string]map[string]Count
}

// NewCensus returns an empty census.
func NewCensus() *Census {
	return &Census{zones: map[string]Count{}, pools: map[string]Count{}, poolZones: map[string]map[string]Count{}}
}

// Add counts one node. The pool and the zone may be empty.
func (c *Census) Add(pool, zone string, unhealthy bool) {
	c.cluster = c.cluster.plus(unhealthy)
	c.pools[pool] = c.pools[pool].plus(unhealthy)
	if zone == "" {
		return
	}
	c.zones[zone] = c.zones[zone].plus(unhealthy)
	if c.poolZones[pool] == nil {
		c.poolZones[pool] = map[string]Count{}
	}
	c.poolZones[pool][zone] = c.poolZones[pool][zone].plus(unhealthy)
}

// Reading is what the census means for one pool.
type Reading struct {
	// Scopes describes each group that is above the threshold, with its counts.
	Scopes []string
	// Shared is set when one of those is a zone or the cluster.
	Shared bool
}

// Read finds the storms that a pool is in. A zone's or the cluster's draws the pool in once it has an unhealthy node
// there, and then keeps it for as long as it lasts.
func (c *Census) Read(pool string, threshold nodepool.Threshold, alreadyIn bool) Reading {
	var r Reading
	check := func(scope string, all, own Count) bool {
		if !all.Exceeds(threshold) || own.Unhealthy == 0 && !alreadyIn {
			return false
		}
		r.Scopes = append(r.Scopes, fmt.Sprintf("%d of %d in %s", all.Unhealthy, all.Total, scope))
		return true
	}
	check("the pool", c.pools[pool], c.pools[pool])
	for _, zone := range slices.Sorted(maps.Keys(c.poolZones[pool])) {
		r.Shared = check("zone "+zone, c.zones[zone], c.poolZones[pool][zone]) || r.Shared
	}
	r.Shared = check("the cluster", c.cluster, c.pools[pool]) || r.Shared
	return r
}

// FailingZones returns the zones that are in a storm. One that was failing before stays so until it has nodes and all
// are healthy: repair empties a zone, and that does not mend it.
func (c *Census) FailingZones(threshold nodepool.Threshold, before []string) []string {
	failing := sets.New(before...)
	for zone, count := range c.zones {
		if count.Exceeds(threshold) {
			failing.Insert(zone)
		} else if count.Unhealthy == 0 {
			failing.Delete(zone)
		}
	}
	return slices.Sorted(maps.Keys(failing))
}

// WorksOutside reports whether some other zone has a healthy node, which lays the blame on these zones.
func (c *Census) WorksOutside(zones []string) bool {
	for zone, count := range c.zones {
		if count.Unhealthy < count.Total && !slices.Contains(zones, zone) {
			return true
		}
	}
	return false
}
