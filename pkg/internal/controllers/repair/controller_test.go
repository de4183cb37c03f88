package repair

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

func TestASlowPassDoesNotDelayTheNextByASecond(t *testing.T) {
	g := NewWithT(t)
	g.Expect(restAfter(50 * time.Millisecond)).To(Equal(100 * time.Millisecond))
	g.Expect(restAfter(time.Minute)).To(BeNumerically("<", time.Second))
}

func TestOnlyAFirstAttemptInterruptsStock(t *testing.T) {
	for name, tc := range map[string]struct {
		action  plan.Action
		setback *plan.Setback
		want    upstream.Urgency
	}{
		"a fence":                   {plan.Fence, nil, upstream.Now},
		"a fence that has failed":   {plan.Fence, &plan.Setback{Due: true}, upstream.WhenFree},
		"a replacement":             {plan.Replace, nil, upstream.Soon},
		"a replacement that failed": {plan.Replace, &plan.Setback{Due: true}, upstream.WhenFree},
		"after a needless prewarm":  {plan.Replace, &plan.Setback{}, upstream.Soon},
	} {
		step := plan.Step{Machine: plan.Machine{Setback: tc.setback}, Action: tc.action, Verdict: diagnosis.Verdict{Due: true}}
		NewWithT(t).Expect(urgency(step)).To(Equal(tc.want), name)
	}
}
