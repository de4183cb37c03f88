// Package aws holds what repair knows about EC2.
package aws

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/aws/karpenter-provider-aws/pkg/batcher"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/utils"
	"github.com/patrickmn/go-cache"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

// askAgainAfter is how long an accepted termination is left to take its course.
const askAgainAfter = 30 * time.Second

type fencer struct {
	api      sdk.EC2API
	describe *batcher.DescribeInstancesBatcher
	shifts   arczonalshift.Provider
	accepted *cache.Cache
}

// NewFencer returns a Fencer that skips the OS shutdown, which EC2 would otherwise wait minutes for on a hung machine.
// It needs no permission beyond stock's.
func NewFencer(ctx context.Context, api sdk.EC2API, shifts arczonalshift.Provider) fencing.Fencer {
	return &fencer{api: api, describe: batcher.NewDescribeInstancesBatcher(ctx, api), shifts: shifts, accepted: cache.New(askAgainAfter, time.Minute)}
}

func (f *fencer) Terminate(ctx context.Context, claim *v1.NodeClaim) (fencing.State, error) {
	id, err := utils.ParseInstanceID(claim.Status.ProviderID)
	if err != nil {
		return fencing.Alive, err
	}
	if zone := claim.Labels[awsv1.LabelTopologyZoneID]; zone != "" && f.shifts.IsZonalShifted(ctx, zone) {
		return fencing.Alive, fmt.Errorf("zone %s is shifted away from, and EC2 cannot be relied on there", zone)
	}
	var refusal error
	if _, asked := f.accepted.Get(id); !asked {
		_, refusal = f.api.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}, SkipOsShutdown: new(true)})
		if refusal == nil {
			f.accepted.SetDefault(id, nil)
			return fencing.Alive, nil
		}
	}
	// A refusal does not matter if the instance has ended some other way.
	state, err := f.State(ctx, claim)
	if state == fencing.Alive && refusal != nil {
		return state, refusal
	}
	return state, err
}

// State asks with no filter, unlike upstream, to tell an instance that has ended from one that EC2 has lost sight of.
func (f *fencer) State(ctx context.Context, claim *v1.NodeClaim) (fencing.State, error) {
	id, err := utils.ParseInstanceID(claim.Status.ProviderID)
	if err != nil {
		return fencing.Alive, err
	}
	out, err := f.describe.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id}})
	if awserrors.IsNotFound(err) {
		return fencing.NotFound, nil
	}
	if err != nil {
		return fencing.Alive, err
	}
	if len(out.Reservations) == 0 || len(out.Reservations[0].Instances) == 0 {
		return fencing.NotFound, nil
	}
	if state := out.Reservations[0].Instances[0].State; state != nil && state.Name == ec2types.InstanceStateNameTerminated {
		return fencing.Terminated, nil
	}
	return fencing.Alive, nil
}

// Doubt is long because EC2 lists an ended instance for about an hour: one that it cannot find is seldom really gone.
func (*fencer) Doubt() time.Duration { return time.Minute }
