package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// BackoffOf returns what a pool may launch now, from its stored strikes and its own machines alone.
func BackoffOf(pool *nodepool.Pool, machines []machine.Machine, now time.Time) backoff.Backoff {
	return Decide(World{Pools: map[string]*nodepool.Pool{pool.Name: pool}, Machines: machines}, now).Pools[pool.Name].Backoff
}

// tallyStrikes brings the pool's table up to date, and returns how its launches have gone. blamedZones have old nodes
// failing, while another zone's are not.
func (d *decider) tallyStrikes(t *poolTally, blamedZones []string) []backoff.Trial {
	table := backoff.Reset(t.before.Strikes, t.Fingerprint, t.retried(), d.now)
	if !t.Enabled() { // nothing is learned or enforced, and nothing is forgotten either
		t.State.Strikes = table
		return nil
	}
	// Workloads first: a machine that a workload has killed says nothing of the pool's launches.
	t.State.Strikes = d.strikeWorkloads(t, table)
	for _, s := range t.members {
		if s.verdict.Initialized && s.verdict.Fault != nil && !s.blameless() {
			s.chain = d.chainOf(s, t)
		}
	}
	trials := d.launchTrials(t, blamedZones)
	t.State.Strikes = backoff.Update(t.State.Strikes, t.Config, trials, d.now)
	return trials
}

// tallyBackoff comes after the causes, as a blamed type narrows the backoff and a fallback clears it.
func (d *decider) tallyBackoff(t *poolTally, trials []backoff.Trial) {
	if !t.Enabled() {
		return
	}
	avoided := t.State.Avoided
	if t.Static() { // no scheduler would tell it that it has no other type
		avoided = nil
	}
	t.Backoff = backoff.Decide(t.State.Strikes, t.Config, trials, avoided, d.now)
	d.recheck(t.Backoff.NextChange(d.now))
}

// strikeWorkloads strikes the workloads that a machine received before it failed. One keeps more than its first strike
// only once the pool's healthy nodes have been read, and do not clear it.
func (d *decider) strikeWorkloads(t *poolTally, before nodepool.Strikes) nodepool.Strikes {
	var trials []backoff.Trial
	again := map[string]bool{}
	for _, s := range t.members {
		for _, pod := range s.arrivals() {
			trial := s.failure(pod.CreatedAt, s.verdict.Fault.Since)
			trial.Keys = []nodepool.Key{nodepool.ByWorkload.Key(pod.Workload)}
			trials = append(trials, trial)
			again[pod.Workload] = again[pod.Workload] || followsAStrike(pod, before)
		}
	}
	table := backoff.Update(before, t.Config, trials, d.now)
	for workload, followed := range again {
		key := nodepool.ByWorkload.Key(workload)
		row := table.Rows[key]
		if len(row) < 2 {
			continue
		}
		if before.Rows[key] == nil || followed && d.harmless(t, workload, len(row)) {
			table.Rows[key] = row[:1:1]
		}
	}
	return table
}

// harmless reports whether a healthy node has run the workload for probation, as a newer pod may not have done its harm
// yet. Pods that never live that long are cleared by their number: more healthy nodes run them than they have strikes.
func (d *decider) harmless(t *poolTally, workload string, strikes int) bool {
	hosts := 0
	for _, s := range t.members {
		if !s.verdict.Healthy() {
			continue
		}
		pods := lo.Filter(s.Carries().Pods, func(pod machine.Pod, _ int) bool { return pod.Workload == workload })
		hosts += min(len(pods), 1)
		if hosts > strikes || slices.ContainsFunc(pods, func(pod machine.Pod) bool { return d.now.Sub(pod.StartedAt) >= t.Config.Probation }) {
			return true
		}
	}
	return false
}

func (s *subject) failure(beganAt, failedAt time.Time) backoff.Trial {
	fault := s.verdict.Fault
	trial := backoff.Trial{
		BeganAt: beganAt, Outcome: backoff.Failed, FailedAt: failedAt, Reason: fault.Reason,
		Cause: fmt.Sprintf("%s on %s: %s", fault.Reason, s.Claim.Name, fault.Detail),
	}
	if s.verdict.Due && !s.undated() {
		trial.DueAt = fault.DueAt
	}
	return trial
}

// launchTrials says how each of the pool's launches has gone.
func (d *decider) launchTrials(t *poolTally, blamedZones []string) (trials []backoff.Trial) {
	provenTypes := sets.New[string]()
	for _, s := range t.members {
		if s.verdict.Proven(d.now) {
			provenTypes.Insert(s.InstanceType())
		}
	}
	for _, s := range slices.Concat(t.members, t.guests, t.departed) {
		trial, judged := d.launchTrial(s, t)
		if !judged {
			continue
		}
		trial.Keys = s.keys(trial.Outcome)
		if trial.Outcome == backoff.Failed && trial.Keys[0] == nodepool.WholePool {
			trial.Keys = narrowBlame(s, t, trial.Keys, blamedZones, provenTypes)
		}
		trials = append(trials, trial)
	}
	return trials
}

func (d *decider) launchTrial(s *subject, t *poolTally) (backoff.Trial, bool) {
	v, trial := s.verdict, backoff.Trial{BeganAt: s.Claim.CreationTimestamp.Time}
	switch {
	case s.chain.Suspect != "" && !t.Static():
		return trial, false
	case s.leaving():
		return s.lostLaunch(t)
	case v.LaunchFailed:
		trial = s.failure(trial.BeganAt, v.FailedAt)
	case s.diedYoung(t):
		trial = s.failure(trial.BeganAt, v.Fault.Since)
		trial.Late = true
	case v.Healthy():
		trial.Outcome = d.success(s)
	case v.Due, v.Fault == nil && s.Claim.Status.ProviderID != "":
		return trial, false // no timer will decide it, so it must not hold the pool as a probe
	default:
		trial.Outcome = backoff.Undecided
	}
	return trial, true
}

// success says how much a healthy machine has shown.
func (d *decider) success(s *subject) backoff.Outcome {
	switch {
	case d.now.Sub(s.verdict.WellSince) >= backoff.Lifetime:
		return backoff.Lasting
	case s.verdict.Proven(d.now), s.isGuest(): // a guest is not watched for that long
		return backoff.Proven
	}
	return backoff.Healthy
}

// diedYoung reports whether a replacement or a probe is confirmed dead within the hour. Its chain cannot hold up its fence,
// and so must slow the launches instead.
func (s *subject) diedYoung(t *poolTally) bool {
	if !s.verdict.Dead() || !s.ConfirmedDead() || s.undated() || s.blameless() {
		return false
	}
	return s.failsAgain(t, s.verdict.Fault.Since)
}

// failsAgain reports whether the machine, which failed at that time, followed another failure and did not last.
func (s *subject) failsAgain(t *poolTally, at time.Time) bool {
	followsAFailure := s.chain.Links > 1 || t.State.Strikes.Rows[nodepool.WholePool] != nil
	return followsAFailure && at.Sub(s.Claim.CreationTimestamp.Time) <= backoff.Lifetime
}

func (s *subject) isGuest() bool { return s.PoolName() != s.pool.Name }

// keys returns what the launch is evidence about. One for a GPU may fail for that alone, but proves the rest if it works.
func (s *subject) keys(outcome backoff.Outcome) []nodepool.Key {
	if s.isGuest() {
		return []nodepool.Key{nodepool.ByHost.Key(s.PoolName())}
	}
	general := []nodepool.Key{nodepool.WholePool, nodepool.ByZone.Key(s.Zone()), nodepool.ByInstanceType.Key(s.InstanceType())}
	resource := backoff.ResourceOf(s.Claim)
	switch {
	case resource == "":
		return general
	case outcome >= backoff.Healthy:
		return append(general, nodepool.ByResource.Key(resource))
	}
	return []nodepool.Key{nodepool.ByResource.Key(resource)}
}

// narrowBlame spares the pool a failure that its zone explains, or that is of the only type to have failed, which none of
// its proven nodes has.
func narrowBlame(s *subject, t *poolTally, keys []nodepool.Key, blamedZones []string, provenTypes sets.Set[string]) []nodepool.Key {
	if slices.Contains(blamedZones, s.Zone()) {
		return []nodepool.Key{nodepool.ByZone.Key(s.Zone())}
	}
	own := nodepool.ByInstanceType.Key(s.InstanceType())
	otherFailed := lo.SomeBy(lo.Keys(t.before.Strikes.Rows), func(key nodepool.Key) bool { return key != own && nodepool.ByInstanceType.Name(key) != "" })
	if len(provenTypes) > 0 && !provenTypes.Has(s.InstanceType()) && !otherFailed {
		return []nodepool.Key{own}
	}
	return keys
}
