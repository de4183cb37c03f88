// Package aws holds what repair knows about EC2.
package aws

import (
	"cmp"
	"context"
	"fmt"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/utils"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

const (
	// Batches a second. EC2's buckets, which the whole account shares, refill with 5 terminations and 20 describe calls.
	terminatePace, describePace = 2, 3
	// lookAgainAfter is how often an instance that refuses to end is checked for having ended some other way.
	lookAgainAfter = 5 * time.Second
)

type fencer struct {
	terminations *batcher[method]
	descriptions *batcher[bool]
	hypervisors  *hypervisors
	shifts       arczonalshift.Provider
	memory       memory
}

var _ fencing.Reporter = (*fencer)(nil)

// NewFencer returns a Fencer that ends each instance in the quickest way that its type allows, and forces a shutdown
// that does not finish. However often it is called, it batches and paces its calls to EC2. It is a fencing.Reporter, and
// needs no permission beyond stock's.
func NewFencer(ctx context.Context, api sdk.EC2API, shifts arczonalshift.Provider) fencing.Fencer {
	return &fencer{
		terminations: newBatcher(ctx, terminatePace, calls{api}.terminate),
		descriptions: newBatcher(ctx, describePace, calls{api}.describe),
		hypervisors:  &hypervisors{ctx: ctx, api: api, lookups: map[string]func() bool{}},
		shifts:       shifts,
		memory:       memory{byID: cache.NewExpiring()},
	}
}

func targetOf(claim *v1.NodeClaim) (target, error) {
	id, err := utils.ParseInstanceID(claim.Status.ProviderID)
	return target{id, claim.Labels[corev1.LabelTopologyZone], claim.Labels[corev1.LabelInstanceTypeStable]}, err
}

func (f *fencer) Terminate(ctx context.Context, claim *v1.NodeClaim) (fencing.State, error) {
	t, err := targetOf(claim)
	if err != nil {
		return fencing.Alive, err
	}
	if zone := claim.Labels[awsv1.LabelTopologyZoneID]; zone != "" && f.shifts.IsZonalShifted(ctx, zone) {
		return fencing.Alive, fmt.Errorf("zone %s is shifted away from, and EC2 cannot be relied on there", zone)
	}
	p := f.memory.update(t.id, func(p *progress) { p.began = cmp.Or(p.began, terminatingSince(claim)) })
	refusal := p.terminate.err
	if p.due(time.Now()) {
		a := f.terminate(ctx, t, p)
		refusal = a.err
		if refusal == nil && a.state != "" {
			return lo.Ternary(a.state == ec2types.InstanceStateNameTerminated, fencing.Terminated, fencing.Alive), nil
		}
	}
	if refusal != nil && p.shutdown == "" && time.Since(p.seen) < lookAgainAfter {
		return fencing.Alive, refusal
	}
	// A refusal does not matter if the instance has ended some other way.
	state, err := f.State(ctx, claim)
	if state == fencing.Alive {
		err = cmp.Or(refusal, err)
	}
	return state, err
}

// terminatingSince is when stock, or a controller before this one, had the termination accepted.
func terminatingSince(claim *v1.NodeClaim) time.Time {
	for _, c := range claim.Status.Conditions {
		if c.Type == v1.ConditionTypeInstanceTerminating && c.Status == metav1.ConditionTrue {
			return c.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

// terminate asks in the quickest way that EC2 has not turned down. It tries each way once with no wait between them, as
// the hypervisor may be unknown. After that they take turns, one for each backoff.
func (f *fencer) terminate(ctx context.Context, t target, p progress) answer {
	stuck := p.stuck(time.Now())
	ways := methods(f.hypervisors.xen(t.instanceType), stuck)
	for {
		m := ways[p.refused%len(ways)]
		a := f.terminations.ask(ctx, t, m, p.terminate)
		again := false
		p = f.memory.update(t.id, func(p *progress) {
			if a.own && mayRefuseOptions(a.err) {
				p.refused++
				again = p.refused < len(ways)
				if again {
					return
				}
			}
			p.terminate.note(a)
			if a.err == nil {
				p.accept(m, stuck && a.state != ec2types.InstanceStateNameTerminated, time.Now())
			}
		})
		if !again {
			return a
		}
	}
}

// State says Terminated or NotFound only on the word of a call that began after it did.
func (f *fencer) State(ctx context.Context, claim *v1.NodeClaim) (fencing.State, error) {
	t, err := targetOf(claim)
	if err != nil {
		return fencing.Alive, err
	}
	p := f.memory.get(t.id)
	if p.describe.waiting() {
		return fencing.Alive, p.describe.err
	}
	a := f.descriptions.ask(ctx, t, p.missing, p.describe)
	state := fencing.Alive
	f.memory.update(t.id, func(p *progress) {
		p.describe.note(a)
		switch {
		case a.err != nil:
		case a.state == "":
			state, p.missing, p.seen = fencing.NotFound, true, time.Time{}
		case a.state == ec2types.InstanceStateNameTerminated:
			state, p.missing, p.seen = fencing.Terminated, false, time.Time{}
		default:
			if p.missing && notFound(p.terminate.err) {
				p.terminate = standing{} // EC2 has found it again
			}
			p.missing, p.seen = false, time.Now()
		}
	})
	return state, a.err
}

// Doubt is as long as EC2 lists an instance that has ended. Until then, NotFound may be said of one that was running a
// moment before, and can only be a mistake.
func (*fencer) Doubt() time.Duration { return time.Hour }

func (f *fencer) Shutdown(claim *v1.NodeClaim) fencing.Shutdown {
	t, err := targetOf(claim)
	if err != nil {
		return ""
	}
	return f.memory.get(t.id).shutdown
}

// ZoneShifted does not use IsZonalShifted, which calls AWS until it has had one answer.
func (f *fencer) ZoneShifted(_ context.Context, claim *v1.NodeClaim) bool {
	return f.shifts.ShiftedZones().Has(claim.Labels[awsv1.LabelTopologyZoneID])
}
