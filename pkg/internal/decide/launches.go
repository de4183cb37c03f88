package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// BackoffOf returns what a pool may launch now, from its stored failures and its own machines alone.
func BackoffOf(pool *nodepool.Pool, machines []machine.Machine, now time.Time) backoff.Backoff {
	return Decide(World{Pools: map[string]*nodepool.Pool{pool.Name: pool}, Machines: machines}, now).Pools[pool.Name].Backoff
}

// unwanted reports whether the repair of a machine that never served has been requested. That is a failed launch too, or
// a tool that asks for the repair of every booting node would have them launched without end.
func (s *subject) unwanted() bool { return !s.served() && lo.FromPtr(s.verdict.Fault).Requested }

func launchesOf(members []*subject, failingZones []string, now time.Time) []backoff.Launch {
	return lo.FilterMap(members, func(s *subject, _ int) (backoff.Launch, bool) {
		launch := backoff.Launch{Zone: s.Zone(), InstanceType: s.Claim.Labels[corev1.LabelInstanceTypeStable], At: s.Claim.CreationTimestamp.Time}
		if launch.Resource = backoff.ResourceOf(s.Claim); s.PoolName() != s.pool.Name {
			launch.Scope = nodepool.Scope{Host: s.PoolName()}
		}
		switch v := s.verdict; {
		case s.leaving():
			return launch, false
		case v.LaunchFailed || s.unwanted():
			launch.Outcome, launch.FailedAt, launch.Reason = backoff.Failed, s.failedAt(), v.Fault.Reason
			launch.Cause = fmt.Sprintf("%s on %s: %s", v.Fault.Reason, s.Claim.Name, v.Fault.Detail)
			launch.InFailingZone = slices.Contains(failingZones, s.Zone())
		case v.Proven(now) || v.Healthy() && launch.Host != "": // a guest is not watched for that long
			launch.Outcome = backoff.Proven
		case v.Healthy():
			launch.Outcome = backoff.Healthy
		case v.Due || v.Fault == nil && s.Claim.Status.ProviderID != "":
			return launch, false // no timer will decide it, so it must not hold the pool as a probe
		}
		return launch, true
	})
}
