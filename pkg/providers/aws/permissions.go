package aws

import (
	"context"
	"errors"
	"path"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

type permissions struct{ api *ec2.Client }

// NewPermissions returns Permissions that makes EC2's dry runs, which only say whether a call would be allowed.
func NewPermissions(api *ec2.Client) fencing.Permissions { return permissions{api} }

type dryRun struct {
	action, effect string
	need           fencing.Need
	// onInstance calls need one of our own instances, as stock's policy goes by their tags.
	onInstance bool
	call       func() error
}

func (p permissions) Missing(ctx context.Context, claim *v1.NodeClaim) []fencing.MissingPermission {
	id, dry := path.Base(lo.FromPtr(claim).Status.ProviderID), new(true)
	runs := []dryRun{
		{"TerminateInstances", "no machine can be ended", fencing.NeedAlways, true, func() error {
			return errorOf(p.api.TerminateInstances(ctx, &ec2.TerminateInstancesInput{DryRun: dry, InstanceIds: []string{id}}))
		}},
		{"DescribeInstances", "no fence can be confirmed, so no volume is released", fencing.NeedAlways, false, func() error {
			return errorOf(p.api.DescribeInstances(ctx, &ec2.DescribeInstancesInput{DryRun: dry}))
		}},
		{"DescribeInstanceStatus", "a dead machine is noticed minutes later", fencing.NeedAlways, false, func() error {
			return errorOf(p.api.DescribeInstanceStatus(ctx, &ec2.DescribeInstanceStatusInput{DryRun: dry}))
		}},
		{"DescribeInstanceTypes", "the quickest way to end an instance is not known", fencing.NeedAlways, false, func() error {
			return errorOf(p.api.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{DryRun: dry}))
		}},
		{"RebootInstances", "a policy's Reboot fails", fencing.NeedReboots, true, func() error {
			return errorOf(p.api.RebootInstances(ctx, &ec2.RebootInstancesInput{DryRun: dry, InstanceIds: []string{id}}))
		}},
		{"GetConsoleOutput", "most failures get no probable cause", fencing.NeedEvidence, true, func() error {
			return errorOf(p.api.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{DryRun: dry, InstanceId: &id}))
		}},
	}
	return lo.Compact(parallel.Map(runs, func(run dryRun, _ int) fencing.MissingPermission {
		missing := fencing.MissingPermission{Name: "ec2:" + run.action, Effect: run.effect, Need: run.need}
		if run.onInstance && claim == nil {
			missing.Untried = errors.New("there is no instance to try it on yet")
			return missing
		}
		switch err := run.call(); {
		case err == nil || codeOf(err) == "DryRunOperation":
			return fencing.MissingPermission{}
		case codeOf(err) != "UnauthorizedOperation":
			missing.Untried = err
		}
		return missing
	}))
}

func errorOf[T any](_ T, err error) error { return err }
