package aws_test

import (
	"context"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/smithy-go"
	. "github.com/onsi/gomega"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/providers/aws"
)

const instanceID, zoneID = "i-0123456789abcdef0", "test-az1"

var (
	errMissing   = &smithy.GenericAPIError{Code: "InvalidInstanceID.NotFound"}
	errRefused   = &smithy.GenericAPIError{Code: "OperationNotPermitted"}
	errThrottled = &smithy.GenericAPIError{Code: "RequestLimitExceeded"}
)

// stubEC2 lists one instance, unless state is empty.
type stubEC2 struct {
	sdk.EC2API
	state                     ec2types.InstanceStateName
	terminateErr, describeErr error
	terminations              []*ec2.TerminateInstancesInput
}

func (s *stubEC2) TerminateInstances(_ context.Context, in *ec2.TerminateInstancesInput, _ ...func(*ec2.Options)) (*ec2.TerminateInstancesOutput, error) {
	s.terminations = append(s.terminations, in)
	return &ec2.TerminateInstancesOutput{}, s.terminateErr
}

func (s *stubEC2) DescribeInstances(context.Context, *ec2.DescribeInstancesInput, ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error) {
	if s.describeErr != nil {
		return nil, s.describeErr
	}
	out := &ec2.DescribeInstancesOutput{}
	if s.state != "" {
		out.Reservations = []ec2types.Reservation{{Instances: []ec2types.Instance{{InstanceId: new(instanceID), State: &ec2types.InstanceState{Name: s.state}}}}}
	}
	return out, nil
}

type shifts struct {
	arczonalshift.Provider
	away string
}

func (s shifts) IsZonalShifted(_ context.Context, zone string) bool { return zone == s.away }

func claim() *v1.NodeClaim {
	c := &v1.NodeClaim{}
	c.Labels, c.Status.ProviderID = map[string]string{awsv1.LabelTopologyZoneID: zoneID}, "aws:///test-1a/"+instanceID
	return c
}

func TestTerminateSkipsTheShutdownAndAsksOnce(t *testing.T) {
	g := NewWithT(t)
	api := &stubEC2{state: ec2types.InstanceStateNameShuttingDown}
	fencer := aws.NewFencer(t.Context(), api, shifts{away: "another-zone"})
	g.Expect(fencer.Terminate(t.Context(), claim())).To(Equal(fencing.Alive))
	g.Expect(fencer.Terminate(t.Context(), claim())).To(Equal(fencing.Alive), "shutting down is not gone")
	api.state = ec2types.InstanceStateNameTerminated
	g.Expect(fencer.Terminate(t.Context(), claim())).To(Equal(fencing.Terminated))
	g.Expect(api.terminations).To(Equal([]*ec2.TerminateInstancesInput{{InstanceIds: []string{instanceID}, SkipOsShutdown: new(true)}}))
}

func TestAnswers(t *testing.T) {
	for name, tc := range map[string]struct {
		api          stubEC2
		want         fencing.State
		err          error
		terminations int
	}{
		"refused":            {stubEC2{terminateErr: errRefused, state: ec2types.InstanceStateNameRunning}, fencing.Alive, errRefused, 2},
		"refused, but ended": {stubEC2{terminateErr: errRefused, state: ec2types.InstanceStateNameTerminated}, fencing.Terminated, nil, 2},
		"unknown to both":    {stubEC2{terminateErr: errMissing, describeErr: errMissing}, fencing.NotFound, nil, 2},
		"unknown, yet there": {stubEC2{terminateErr: errMissing, state: ec2types.InstanceStateNameRunning}, fencing.Alive, errMissing, 2},
		"not listed":         {stubEC2{}, fencing.NotFound, nil, 1},
		"stopped":            {stubEC2{state: ec2types.InstanceStateNameStopped}, fencing.Alive, nil, 1},
		"throttled":          {stubEC2{describeErr: errThrottled}, fencing.Alive, errThrottled, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := NewWithT(t)
			fencer := aws.NewFencer(t.Context(), &tc.api, shifts{})
			_, _ = fencer.Terminate(t.Context(), claim())
			state, err := fencer.Terminate(t.Context(), claim())
			g.Expect(state).To(Equal(tc.want))
			if tc.err == nil {
				g.Expect(err).NotTo(HaveOccurred())
			} else {
				g.Expect(err).To(MatchError(tc.err))
			}
			g.Expect(tc.api.terminations).To(HaveLen(tc.terminations))
		})
	}
}

func TestNothingIsAskedOfAShiftedZoneOrAboutABadID(t *testing.T) {
	g := NewWithT(t)
	api := &stubEC2{state: ec2types.InstanceStateNameTerminated}
	foreign := &v1.NodeClaim{Status: v1.NodeClaimStatus{ProviderID: "nonsense"}}
	for _, c := range []*v1.NodeClaim{claim(), foreign} {
		state, err := aws.NewFencer(t.Context(), api, shifts{away: zoneID}).Terminate(t.Context(), c)
		g.Expect(state).To(Equal(fencing.Alive))
		g.Expect(err).To(HaveOccurred())
	}
	g.Expect(api.terminations).To(BeEmpty())
}
