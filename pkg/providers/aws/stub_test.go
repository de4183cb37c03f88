package aws_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/smithy-go"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/providers/aws"
)

const nitro, xen, metal = "m5.large", "t2.large", "m5.metal"

func apiError(code, message string) error {
	return &smithy.GenericAPIError{Code: code, Message: message}
}

var (
	errMissing   = apiError("InvalidInstanceID.NotFound", "")
	errDenied    = apiError("UnauthorizedOperation", "")
	errThrottled = apiError("RequestLimitExceeded", "")
	errOutage    = apiError("Unavailable", "")
	errNoSkip    = apiError("OperationNotPermitted", "SkipOsShutdown is not supported on Xen instance types.")
	errVague     = apiError("OperationNotPermitted", "")
)

func errProtected(id string) error {
	return apiError("OperationNotPermitted", "The instance '"+id+"' may not be terminated. Modify its 'disableApiTermination' instance attribute and try again.")
}

// call is a request about instances, and how long after the start of the test it came.
type call struct {
	at            time.Duration
	ids           []string
	skipOS, force bool
}

// rig is a fencer on a stub of EC2, in a bubble where time is not real.
type rig struct {
	*WithT
	sdk.EC2API
	t      *testing.T
	fencer fencing.Fencer
	start  time.Time

	mu sync.Mutex
	// state lists the instances that EC2 knows. A termination takes a second, unless hangs is set.
	state                      map[string]ec2types.InstanceStateName
	hangs                      bool
	terminateErr, describeErr  func(call) error
	lookupErr                  error
	terminations, descriptions []call
	lookups                    int
}

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		none := func(call) error { return nil }
		r := &rig{WithT: NewWithT(t), t: t, start: time.Now(), state: map[string]ec2types.InstanceStateName{}, terminateErr: none, describeErr: none}
		r.fencer = aws.NewFencer(t.Context(), r, shifts{away: "shifted"})
		test(r)
	})
}

// launch adds running instances, spread over three zones.
func (r *rig) launch(n int, instanceType string) []*v1.NodeClaim {
	r.mu.Lock()
	defer r.mu.Unlock()
	return lo.Times(n, func(int) *v1.NodeClaim {
		id, zone := fmt.Sprintf("i-%017d", len(r.state)), fmt.Sprint("zone-", len(r.state)%3)
		r.state[id] = ec2types.InstanceStateNameRunning
		return claimFor(id, zone, instanceType)
	})
}

func claimFor(id, zone, instanceType string) *v1.NodeClaim {
	c := &v1.NodeClaim{Status: v1.NodeClaimStatus{ProviderID: "aws:///" + zone + "/" + id}}
	c.Labels = map[string]string{corev1.LabelTopologyZone: zone, awsv1.LabelTopologyZoneID: zone, corev1.LabelInstanceTypeStable: instanceType}
	return c
}

func idOf(c *v1.NodeClaim) string {
	return c.Status.ProviderID[strings.LastIndex(c.Status.ProviderID, "/")+1:]
}

// set changes the state of an instance. The empty state makes it unknown.
func (r *rig) set(c *v1.NodeClaim, state ec2types.InstanceStateName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state[idOf(c)] = state
}

// outcome is the last answer for an instance, and how long after the start of the test it came.
type outcome struct {
	State fencing.State
	Err   error
	At    time.Duration
}

// fence calls Terminate for each claim at once, as often as the controller ever does, until it has ended or time is up.
func (r *rig) fence(limit time.Duration, claims ...*v1.NodeClaim) []outcome {
	outcomes, end := make([]outcome, len(claims)), time.Now().Add(limit)
	var wg sync.WaitGroup
	for n, claim := range claims {
		wg.Go(func() {
			for o := &outcomes[n]; o.State != fencing.Terminated && time.Now().Before(end); {
				o.State, o.Err = r.fencer.Terminate(r.t.Context(), claim)
				o.At = time.Since(r.start)
				time.Sleep(lo.Ternary(o.Err == nil, 250*time.Millisecond, time.Second))
			}
		})
	}
	wg.Wait()
	return outcomes
}

func naming(calls []call, c *v1.NodeClaim) []call {
	return lo.Filter(calls, func(call call, _ int) bool { return slices.Contains(call.ids, idOf(c)) })
}

// failFor fails every call that names one of the claims' instances.
func failFor(err error, claims ...*v1.NodeClaim) func(call) error {
	return func(c call) error {
		return lo.Ternary(lo.SomeBy(claims, func(claim *v1.NodeClaim) bool { return slices.Contains(c.ids, idOf(claim)) }), err, nil)
	}
}

func (r *rig) unknown(ids []string) error {
	return lo.Ternary(lo.SomeBy(ids, func(id string) bool { return r.state[id] == "" }), errMissing, nil)
}

func (r *rig) TerminateInstances(_ context.Context, in *ec2.TerminateInstancesInput, _ ...func(*ec2.Options)) (*ec2.TerminateInstancesOutput, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := call{time.Since(r.start), in.InstanceIds, lo.FromPtr(in.SkipOsShutdown), lo.FromPtr(in.Force)}
	r.terminations = append(r.terminations, c)
	if err := lo.CoalesceOrEmpty(r.terminateErr(c), r.unknown(c.ids)); err != nil {
		return nil, err
	}
	out := &ec2.TerminateInstancesOutput{}
	for _, id := range c.ids {
		if r.state[id] != ec2types.InstanceStateNameTerminated {
			r.state[id] = ec2types.InstanceStateNameShuttingDown
		}
		if !r.hangs {
			time.AfterFunc(time.Second, func() { r.set(claimFor(id, "", ""), ec2types.InstanceStateNameTerminated) })
		}
		out.TerminatingInstances = append(out.TerminatingInstances, ec2types.InstanceStateChange{InstanceId: &id, CurrentState: &ec2types.InstanceState{Name: r.state[id]}})
	}
	return out, nil
}

func (r *rig) DescribeInstances(_ context.Context, in *ec2.DescribeInstancesInput, _ ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := call{at: time.Since(r.start), ids: slices.Concat(in.InstanceIds, lo.FirstOrEmpty(in.Filters).Values)}
	r.descriptions = append(r.descriptions, c)
	if err := lo.CoalesceOrEmpty(r.describeErr(c), r.unknown(in.InstanceIds)); err != nil {
		return nil, err
	}
	out := &ec2.DescribeInstancesOutput{}
	for _, id := range c.ids {
		if state := r.state[id]; state != "" {
			out.Reservations = append(out.Reservations, ec2types.Reservation{Instances: []ec2types.Instance{{InstanceId: &id, State: &ec2types.InstanceState{Name: state}}}})
		}
	}
	return out, nil
}

func (r *rig) DescribeInstanceTypes(_ context.Context, in *ec2.DescribeInstanceTypesInput, _ ...func(*ec2.Options)) (*ec2.DescribeInstanceTypesOutput, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lookups++
	hypervisor := map[ec2types.InstanceType]ec2types.InstanceTypeHypervisor{nitro: "nitro", xen: "xen"}[in.InstanceTypes[0]]
	return &ec2.DescribeInstanceTypesOutput{InstanceTypes: []ec2types.InstanceTypeInfo{{Hypervisor: hypervisor}}}, r.lookupErr
}

type shifts struct {
	arczonalshift.Provider
	away string
}

func (s shifts) IsZonalShifted(_ context.Context, zone string) bool { return zone == s.away }
func (s shifts) ShiftedZones() sets.Set[string]                     { return sets.New(s.away) }
