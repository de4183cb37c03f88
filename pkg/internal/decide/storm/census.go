// Package storm decides when so many nodes are unhealthy at once that repair must proceed on proof, and how fast.
package storm

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// CloseInTime is how far apart two failures may begin and still share a cause.
const CloseInTime = 15 * time.Minute

// Failure is a node that is unhealthy, or was until lately. Its pool and its zone may be empty.
type Failure struct {
	Node, Pool, Zone string
	Since            time.Time
}

// Census counts the nodes that are neither booting nor leaving.
type Census struct {
	total        int
	zones, pools map[string]int
}

// NewCensus returns an empty census.
func NewCensus() *Census { return &Census{zones: map[string]int{}, pools: map[string]int{}} }

// Add counts one node, well or not.
func (c *Census) Add(pool, zone string) {
	c.total++
	c.pools[pool]++
	if zone != "" {
		c.zones[zone]++
	}
}

// Reading is what the census means for one pool.
type Reading struct {
	// Scopes describes each group that is above the threshold and has a failure of the pool's own, with its counts.
	Scopes []string
	// Shared is set when one of those is a zone or the cluster.
	Shared bool

	census    *Census
	threshold nodepool.Threshold
	byZone    map[string][]Failure
}

// Read finds the storms that a pool is in. Of other nodes' failures, only those count that are recent, or close in time
// to one of the pool's own. unproven repairs count as failures in the pool, once it has another.
func (c *Census) Read(pool string, threshold nodepool.Threshold, failures []Failure, unproven int, now time.Time) Reading {
	own := lo.Filter(failures, func(f Failure, _ int) bool { return f.Pool == pool })
	moments := append(lo.Map(own, func(f Failure, _ int) time.Time { return f.Since }), now)
	slices.SortFunc(moments, time.Time.Compare)
	failures = lo.Filter(failures, func(f Failure, _ int) bool {
		i, _ := slices.BinarySearchFunc(moments, f.Since.Add(-CloseInTime), time.Time.Compare)
		return i < len(moments) && moments[i].Sub(f.Since) <= CloseInTime
	})
	r := Reading{census: c, threshold: threshold, byZone: lo.GroupBy(failures, func(f Failure) string { return f.Zone })}
	if len(own) > 0 && r.exceeds(len(own)+unproven, c.pools[pool]+unproven) {
		r.Scopes = append(r.Scopes, fmt.Sprintf("%d of %d in the pool", len(own)+unproven, c.pools[pool]+unproven))
	}
	for _, zone := range slices.Sorted(maps.Keys(c.zones)) {
		r.check(pool, "zone "+zone, r.byZone[zone], c.zones[zone])
	}
	r.check(pool, "the cluster", failures, c.total)
	return r
}

// exceeds reports whether a group is in a storm. One node never is.
func (r *Reading) exceeds(unhealthy, total int) bool {
	return unhealthy > 1 && unhealthy > r.threshold.Of(total)
}

func (r *Reading) check(pool, scope string, failures []Failure, total int) {
	others := lo.FilterMap(failures, func(f Failure, _ int) (string, bool) { return f.Node, f.Pool != pool })
	if len(others) == len(failures) || !r.exceeds(len(failures), total) {
		return
	}
	scope = fmt.Sprintf("%d of %d in %s", len(failures), total, scope)
	if len(others) > 0 {
		slices.Sort(others)
		scope += " (outside the pool: " + text.List(others) + ")"
	}
	r.Scopes, r.Shared = append(r.Scopes, scope), true
}

// FailingZones returns the zones that are in a storm. One that was failing before stays so until it has nodes and all
// are healthy: repair empties a zone, and that does not mend it.
func (r *Reading) FailingZones(before []string) []string {
	failing := sets.New(before...)
	for zone, total := range r.census.zones {
		if r.exceeds(len(r.byZone[zone]), total) {
			failing.Insert(zone)
		} else if len(r.byZone[zone]) == 0 {
			failing.Delete(zone)
		}
	}
	return slices.Sorted(maps.Keys(failing))
}

// Blamed returns those zones if some other has a healthy node, which lays the blame on them.
func (r *Reading) Blamed(zones []string) []string {
	for zone, total := range r.census.zones {
		if len(r.byZone[zone]) < total && !slices.Contains(zones, zone) {
			return zones
		}
	}
	return nil
}
