package aws

import (
	"context"
	"slices"

	"github.com/aws/karpenter-provider-aws/pkg/providers/instancestatus"
	opmetrics "github.com/awslabs/operatorpkg/metrics"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// LeaveChecksToRepair hides from stock's controller the failed status checks of the machines that repair answers for.
// Stock would delete those outside every budget, veto and storm rule. It still sees their scheduled events, and its
// counter still counts them.
func LeaveChecksToRepair(stock instancestatus.Provider, cache client.Reader, answersFor func(context.Context, *v1.NodeClaim) bool,
	counter opmetrics.CounterMetric) instancestatus.Provider {
	return &statusChecks{stock: stock, cache: cache, answersFor: answersFor, counter: counter}
}

type statusChecks struct {
	stock      instancestatus.Provider
	cache      client.Reader
	answersFor func(context.Context, *v1.NodeClaim) bool
	counter    opmetrics.CounterMetric
	// hidden has the failures of the last round, by instance and category.
	hidden sets.Set[[2]string]
}

func (s *statusChecks) List(ctx context.Context) ([]instancestatus.HealthStatus, error) {
	statuses, err := s.stock.List(ctx)
	if err != nil {
		return nil, err
	}
	hidden := sets.New[[2]string]()
	for i, status := range statuses {
		var claims v1.NodeClaimList
		if err := s.cache.List(ctx, &claims, client.MatchingFields{"status.instanceID": status.InstanceID}); err != nil {
			return nil, err
		}
		if !lo.SomeBy(claims.Items, func(claim v1.NodeClaim) bool { return s.answersFor(ctx, &claim) }) {
			continue
		}
		statuses[i].Details = slices.DeleteFunc(status.Details, func(d instancestatus.Details) bool {
			check := d.Category == instancestatus.InstanceStatus || d.Category == instancestatus.SystemStatus
			if check {
				hidden.Insert([2]string{status.InstanceID, string(d.Category)})
			}
			return check
		})
	}
	for failure := range hidden.Difference(s.hidden) {
		s.counter.Inc(map[string]string{"category": failure[1]})
	}
	s.hidden = hidden
	return statuses, nil
}
