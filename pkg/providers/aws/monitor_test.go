package aws_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/providers/aws"
)

// statuses is a stub of DescribeInstanceStatus that answers each filter in pages of one.
type statuses struct {
	sdk.EC2API
	byFilter map[string][]ec2types.InstanceStatus
	err      error
	calls    int
}

func (s *statuses) DescribeInstanceStatus(_ context.Context, in *ec2.DescribeInstanceStatusInput, _ ...func(*ec2.Options)) (*ec2.DescribeInstanceStatusOutput, error) {
	s.calls++
	all, from := s.byFilter[*in.Filters[0].Name], len(lo.FromPtr(in.NextToken))
	out := &ec2.DescribeInstanceStatusOutput{InstanceStatuses: lo.Slice(all, from, from+1)}
	if from+1 < len(all) {
		out.NextToken = new(strings.Repeat("x", from+1))
	}
	return out, s.err
}

func TestMonitorNamesTheFirstCause(t *testing.T) {
	status := func(id string, state ec2types.InstanceStateName) ec2types.InstanceStatus {
		return ec2types.InstanceStatus{InstanceId: &id, InstanceState: &ec2types.InstanceState{Name: state}}
	}
	api := &statuses{byFilter: map[string][]ec2types.InstanceStatus{
		"instance-status.status": {status("hung", "running"), status("host", "running"), status("foreign", "running")},
		"system-status.status":   {status("host", "running")},
		"instance-state-name":    {status("off", "stopped"), status("gone", "terminated")},
	}}
	claims := lo.Map([]string{"well", "hung", "host", "off", "gone"}, func(id string, _ int) *v1.NodeClaim { return claimFor(id, "z", nitro) })
	NewWithT(t).Expect(aws.NewMonitor(api).Faults(t.Context(), claims, false)).To(Equal(map[string]fencing.Fault{
		"aws:///z/hung": fencing.FaultInstanceCheck, "aws:///z/host": fencing.FaultSystemCheck,
		"aws:///z/off": fencing.FaultStopped, "aws:///z/gone": fencing.FaultTerminated,
	}))
}

func TestMonitorPacesItsCalls(t *testing.T) {
	for name, tc := range map[string]struct {
		urgent      bool
		err         error
		least, most int
	}{
		"at rest":                   {least: 100, most: 125},
		"while a kubelet is silent": {urgent: true, least: 400, most: 460},
		"while it is throttled":     {urgent: true, err: errThrottled, least: 8, most: 18},
	} {
		synctest.Test(t, func(t *testing.T) {
			api := &statuses{err: tc.err}
			monitor := aws.NewMonitor(api)
			for began := time.Now(); time.Since(began) < 10*time.Minute; time.Sleep(2 * time.Second) {
				_, err := monitor.Faults(t.Context(), nil, tc.urgent)
				NewWithT(t).Expect(errors.Is(err, tc.err)).To(BeTrue(), name)
			}
			NewWithT(t).Expect(api.calls).To(And(BeNumerically(">=", tc.least), BeNumerically("<=", tc.most)), "calls in 10 minutes, "+name)
		})
	}
}
