package ec2

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// Bucket is a token bucket. It starts full.
type Bucket struct {
	Size      int
	PerSecond float64
}

// meter is what a bucket counts.
type meter int

const (
	requests meter = iota
	// unfiltered are the requests with neither a filter nor paging. Ids are not taken for a filter.
	unfiltered
	resources
)

type bucketKey struct {
	action string
	meter  meter
}

// ownBuckets are EC2's defaults where they differ from those of an action's category. CreateFleet has no published
// resource bucket, so it gets that of RunInstances.
var ownBuckets = map[bucketKey]Bucket{
	{"CreateFleet", resources}:             {1000, 2},
	{"CreateTags", requests}:               {100, 10},
	{"DescribeInstanceStatus", unfiltered}: {50, 10},
	{"DescribeInstances", unfiltered}:      {50, 10},
	{"DescribeSecurityGroups", unfiltered}: {50, 10},
	{"RunInstances", requests}:             {5, 2},
	{"TerminateInstances", requests}:       {100, 5},
	{"TerminateInstances", resources}:      {1000, 20},
}

func defaultBucket(key bucketKey) Bucket {
	if own, ok := ownBuckets[key]; ok {
		return own
	}
	if strings.HasPrefix(key.action, "Describe") {
		return Bucket{100, 20}
	}
	return Bucket{50, 5}
}

func (b Bucket) limiter() *rate.Limiter { return rate.NewLimiter(rate.Limit(b.PerSecond), b.Size) }

// SetBucket replaces the bucket from which each request for an action takes a token, until Reset.
func (c *Cloud) SetBucket(action string, b Bucket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	limiter := b.limiter()
	c.buckets[bucketKey{action, requests}], c.buckets[bucketKey{action, unfiltered}] = limiter, limiter
}

// SetResourceBucket replaces the bucket from which CreateFleet or TerminateInstances takes a token for each instance,
// until Reset.
func (c *Cloud) SetResourceBucket(action string, b Bucket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.buckets[bucketKey{action, resources}] = b.limiter()
}

// takeTokens reports whether the buckets allow the request.
func (c *Cloud) takeTokens(q query) bool {
	action := q.Get("Action")
	key := bucketKey{action, unfiltered}
	if _, ok := ownBuckets[key]; !ok || slices.ContainsFunc([]string{"Filter.1.Name", "MaxResults", "NextToken"}, q.Has) {
		key.meter = requests
	}
	if !c.take(key, 1) {
		return false
	}
	key.meter = resources
	if _, ok := ownBuckets[key]; !ok || q.flag("DryRun") {
		return true
	}
	launches, _ := strconv.Atoi(q.Get("TargetCapacitySpecification.TotalTargetCapacity")) // createFleet checks it
	return c.take(key, max(launches, len(q.list("InstanceId"))))
}

func (c *Cloud) take(key bucketKey, n int) bool {
	if c.buckets[key] == nil {
		c.buckets[key] = defaultBucket(key).limiter()
	}
	return c.buckets[key].AllowN(time.Now(), n)
}
