package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/samber/lo"
)

// method is one of EC2's four ways to terminate an instance.
type method struct{ skipOS, force bool }

// calls are the fencer's requests about instances.
type calls struct{ api sdk.EC2API }

func (c calls) terminate(ctx context.Context, m method, ids []string) (states, error) {
	in := &ec2.TerminateInstancesInput{InstanceIds: ids, SkipOsShutdown: lo.EmptyableToPtr(m.skipOS), Force: lo.EmptyableToPtr(m.force)}
	out, err := c.api.TerminateInstances(ctx, in, once)
	if err != nil {
		return nil, err
	}
	found := states{}
	for _, change := range out.TerminatingInstances {
		found[lo.FromPtr(change.InstanceId)] = nameOf(change.CurrentState)
	}
	return found, nil
}

// describe names the instances by id, as only such a call outlasts trouble in another zone. But one unknown id fails
// it whole, so then, and for instances that were missing before, it uses a filter, which just leaves those out.
// Unlike upstream it never filters by state: an instance that has ended is not one that EC2 has lost sight of.
func (c calls) describe(ctx context.Context, missing bool, ids []string) (states, error) {
	if !missing || len(ids) == 1 {
		found, err := c.list(ctx, &ec2.DescribeInstancesInput{InstanceIds: ids})
		if !notFound(err) {
			return found, err
		}
		if len(ids) == 1 {
			return states{}, nil
		}
	}
	return c.list(ctx, &ec2.DescribeInstancesInput{Filters: []ec2types.Filter{{Name: new("instance-id"), Values: ids}}})
}

func (c calls) list(ctx context.Context, in *ec2.DescribeInstancesInput) (states, error) {
	found := states{}
	for pages := ec2.NewDescribeInstancesPaginator(c.api, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx, once)
		if err != nil {
			return nil, err
		}
		for _, reservation := range page.Reservations {
			for _, instance := range reservation.Instances {
				found[lo.FromPtr(instance.InstanceId)] = nameOf(instance.State)
			}
		}
	}
	return found, nil
}

// nameOf is never empty, which would mean that the instance was left out.
func nameOf(state *ec2types.InstanceState) ec2types.InstanceStateName {
	return lo.CoalesceOrEmpty(lo.FromPtr(state).Name, "unknown")
}
