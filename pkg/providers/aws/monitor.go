package aws

import (
	"context"
	"maps"
	"path"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

const (
	// At rest that makes 12 calls a minute. A failed check can wait, as it means little while the kubelet still posts.
	statePeriod, checkPeriod, urgentPeriod = 7 * time.Second, 30 * time.Second, 4 * time.Second
	statusPageSize                         = 1000
)

// question is one filter of DescribeInstanceStatus, which cannot OR two. Its answer lists only what is wrong, so it is
// short in an account of any size.
type question struct {
	filter  string
	values  []string
	period  time.Duration
	fault   fencing.Fault
	askedAt time.Time
	answer  map[string]fencing.Fault
}

type monitor struct {
	api       sdk.EC2API
	questions []*question
	backoff   backoff
}

// NewMonitor returns a Monitor that reads EC2's instance states and status checks. It needs no permission beyond stock's.
func NewMonitor(api sdk.EC2API) fencing.Monitor {
	impaired := []string{string(ec2types.SummaryStatusImpaired)}
	// The later answer wins: a failed host explains a failed instance, and a machine that is off has no checks.
	return &monitor{api: api, questions: []*question{
		{filter: "instance-status.status", values: impaired, period: checkPeriod, fault: fencing.FaultInstanceCheck},
		{filter: "system-status.status", values: impaired, period: checkPeriod, fault: fencing.FaultSystemCheck},
		{filter: "instance-state-name", values: []string{"stopped", "terminated"}, period: statePeriod, fault: fencing.FaultStopped},
	}}
}

func (m *monitor) Faults(ctx context.Context, claims []*v1.NodeClaim, urgent bool) (map[string]fencing.Fault, error) {
	if m.backoff.waiting() {
		return nil, m.backoff.err
	}
	byID := map[string]fencing.Fault{}
	for _, q := range m.questions {
		if time.Since(q.askedAt) >= lo.Ternary(urgent, urgentPeriod, q.period) {
			if err := m.ask(ctx, q); err != nil {
				m.backoff.wait = max(m.backoff.wait, urgentPeriod)
				m.backoff.fail(err)
				return nil, err
			}
		}
		maps.Copy(byID, q.answer)
	}
	m.backoff = backoff{}
	faults := map[string]fencing.Fault{}
	for _, claim := range lo.Ternary(len(byID) == 0, nil, claims) {
		if fault, ok := byID[path.Base(claim.Status.ProviderID)]; ok {
			faults[claim.Status.ProviderID] = fault
		}
	}
	return faults, nil
}

func (m *monitor) ask(ctx context.Context, q *question) error {
	began, answer := time.Now(), map[string]fencing.Fault{}
	pages := ec2.NewDescribeInstanceStatusPaginator(m.api, &ec2.DescribeInstanceStatusInput{
		Filters: []ec2types.Filter{{Name: &q.filter, Values: q.values}}, IncludeAllInstances: new(q.fault.Off()), MaxResults: new(int32(statusPageSize)),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx, once)
		if err != nil {
			return err
		}
		for _, status := range page.InstanceStatuses {
			terminated := lo.FromPtr(status.InstanceState).Name == ec2types.InstanceStateNameTerminated
			answer[lo.FromPtr(status.InstanceId)] = lo.Ternary(terminated, fencing.FaultTerminated, q.fault)
		}
	}
	q.askedAt, q.answer = began, answer
	return nil
}
