package aws

import (
	"context"
	"encoding/base64"
	"errors"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

type console struct {
	api         *ec2.Client
	hypervisors *hypervisors
}

// NewConsole returns a Console that needs ec2:GetConsoleOutput, which stock's policy lacks.
func NewConsole(ctx context.Context, api *ec2.Client) fencing.Console {
	return console{api, &hypervisors{ctx: ctx, api: api, lookups: map[string]func() bool{}}}
}

func (c console) Output(ctx context.Context, claim *v1.NodeClaim) (string, error) {
	t, err := targetOf(claim)
	if err != nil {
		return "", err
	}
	// A Xen type has only the output that EC2 posted when the instance last started, rebooted or ended.
	out, err := c.api.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &t.id, Latest: lo.EmptyableToPtr(!c.hypervisors.xen(t.instanceType))}, once)
	if codeOf(err) == "UnauthorizedOperation" {
		return "", errors.New("the controller's role lacks the permission ec2:GetConsoleOutput")
	}
	if err != nil {
		return "", err
	}
	output, err := base64.StdEncoding.DecodeString(lo.FromPtr(out.Output))
	return string(output), err
}
