package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/blame"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/times"
)

// This file keeps the part of the strike table that says what fails at any age, and gathers the evidence for blame.

const (
	// maxFailures and maxHours bound the table. The latest are kept.
	maxFailures, maxHours = 100, 200
	// hoursApart is how long the lives of machines that have gone are summed in one row.
	hoursApart = 6 * time.Hour
	// outageSpread is how far apart the nodes of one outage are seen to fail, unless probation is shorter.
	outageSpread = time.Minute
)

func (t *poolTally) makeOf(s *subject) nodepool.Make {
	return nodepool.Make{Revision: t.target.RevisionOf(s.Claim), Type: nodepool.ByInstanceType.Key(s.InstanceType())}
}

// failedAt returns when the machine failed, if it has and that may be held against its make.
func (d *decider) failedAt(s *subject, t *poolTally) time.Time {
	switch {
	case s.Claim.Status.ProviderID == "", s.blameless():
	case !s.Served() && t.InStorm(): // whatever has cut the old nodes off keeps new ones from joining
	case s.lost() && machine.CauseOf.Get(s.Claim) != nil:
		return times.First(s.verdict.UnhealthySince, s.Claim.DeletionTimestamp.Time)
	case s.leaving(), !s.verdict.Due, s.verdict.Fault.Requested:
	case s.Served():
		return s.verdict.Fault.Since
	default:
		return s.verdict.Fault.DueAt
	}
	return time.Time{}
}

func (t *poolTally) failureOf(s *subject, at time.Time) nodepool.Failure {
	cause := cmp.Or(lo.FromPtr(s.verdict.Fault).Detail, machine.CauseOf.Value(s.Claim).Detail)
	return nodepool.Failure{
		Make: t.makeOf(s), Machine: s.Claim.Name, Zone: s.Zone(), BornAt: s.Claim.CreationTimestamp, At: metav1.NewTime(at.Truncate(time.Second)),
		Stillborn: !s.Served(), Follows: s.chain.Links > 1, Cause: text.Clean(s.Claim.Name+": "+cause, text.Quote),
	}
}

// tallyFailures adds the machines that have failed. It is idempotent.
func (d *decider) tallyFailures(t *poolTally) []nodepool.Failure {
	byName := lo.KeyBy(t.before.Strikes.Failures, func(f nodepool.Failure) string { return f.Machine })
	if t.retried() {
		clear(byName)
	}
	for _, s := range slices.Concat(t.members, t.departed) {
		at := d.failedAt(s, t)
		if at.IsZero() || at.Before(t.State.Strikes.ResetAt.Time) {
			continue
		}
		failure, known := byName[s.Claim.Name]
		if !known {
			failure = t.failureOf(s, at)
		}
		failure.Follows = failure.Follows || s.chain.Links > 1
		byName[s.Claim.Name] = failure
	}
	failures := lo.Reject(lo.Values(byName), func(f nodepool.Failure, _ int) bool { return d.reached(f.At.Add(blame.Memory)) })
	slices.SortFunc(failures, func(a, b nodepool.Failure) int {
		return cmp.Or(a.At.Compare(b.At.Time), cmp.Compare(a.Machine, b.Machine))
	})
	return lo.Subset(failures, -maxFailures, maxFailures)
}

// tallyHours adds the lives of the machines that have gone, or only the failed ones would be remembered.
func (d *decider) tallyHours(t *poolTally) []nodepool.Hours {
	rows := lo.Reject(t.before.Strikes.Hours, func(h nodepool.Hours, _ int) bool { return d.reached(h.Since.Add(hoursApart + blame.Memory)) })
	since := metav1.NewTime(d.now.Truncate(hoursApart))
	for _, s := range t.departed {
		if s.Claim.Status.ProviderID == "" {
			continue
		}
		life := d.lifeOf(s, t)
		i := slices.IndexFunc(rows, func(h nodepool.Hours) bool { return h.Make == life.Make && h.Since.Equal(&since) })
		if i < 0 {
			i, rows = len(rows), append(rows, nodepool.Hours{Make: life.Make, Since: since})
		}
		rows[i].Seconds += int(life.Lasted.Seconds())
	}
	return lo.Subset(rows, -maxHours, maxHours)
}

func (d *decider) lifeOf(s *subject, t *poolTally) blame.Life {
	lasted := lo.Clamp(d.now.Sub(s.Claim.CreationTimestamp.Time), 0, blame.Memory)
	return blame.Life{Make: t.makeOf(s), Lasted: lasted, Healthy: s.verdict.Healthy() && !s.leaving()}
}

// evidence is empty unless a machine has failed, or a halt has outlived its failures.
func (d *decider) evidence(t *poolTally) blame.Evidence {
	table := t.State.Strikes
	e := blame.Evidence{Together: min(outageSpread, t.Config.Probation), Witnesses: map[string]time.Time{}, Failures: table.Failures, Now: d.now, Current: t.launches}
	if len(table.Failures) == 0 && !t.before.Rollout.Halted() {
		return e
	}
	for _, f := range table.Failures {
		d.recheck(f.At.Add(e.Together))
	}
	for _, row := range table.Hours {
		e.Lives = append(e.Lives, blame.Life{Make: row.Make, Lasted: time.Duration(row.Seconds) * time.Second})
	}
	d.addMembers(t, &e)
	return e
}

// addMembers adds the lives of the machines that are there, and which of them are witnesses or ailing.
func (d *decider) addMembers(t *poolTally, e *blame.Evidence) {
	failed := lo.KeyBy(e.Failures, func(f nodepool.Failure) string { return f.Machine })
	for _, s := range t.members {
		if s.Claim.Status.ProviderID == "" {
			continue
		}
		life := d.lifeOf(s, t)
		e.Lives = append(e.Lives, life)
		// A full table may have forgotten that the machine failed.
		spared := len(failed) < maxFailures && !lo.HasKey(failed, s.Claim.Name) && len(s.verdict.History) == 0
		if life.Healthy && spared && s.Node != nil {
			since := nodeutils.GetCondition(s.Node, corev1.NodeReady).LastTransitionTime.Time
			e.Witnesses[s.Zone()] = lo.Earliest(lo.ValueOr(e.Witnesses, s.Zone(), since), since)
		}
		if s.verdict.Unhealthy && !s.blameless() && !s.leaving() {
			e.Ailing = append(e.Ailing, nodepool.Failure{Make: life.Make, At: metav1.NewTime(s.verdict.UnhealthySince)})
		}
	}
}
