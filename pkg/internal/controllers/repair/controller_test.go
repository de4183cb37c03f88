package repair

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

func TestASlowPassDoesNotDelayTheNextByASecond(t *testing.T) {
	g := NewWithT(t)
	g.Expect(restAfter(50 * time.Millisecond)).To(Equal(100 * time.Millisecond))
	g.Expect(restAfter(time.Minute)).To(BeNumerically("<", time.Second))
}

func TestOnlyAFirstAttemptInterruptsStock(t *testing.T) {
	for name, tc := range map[string]struct {
		action  decide.Action
		setback *machine.Setback
		want    upstream.Urgency
	}{
		"a fence":                   {decide.Fence, nil, upstream.Now},
		"a fence that has failed":   {decide.Fence, &machine.Setback{}, upstream.WhenFree},
		"a replacement":             {decide.Replace, nil, upstream.Soon},
		"a replacement that failed": {decide.Replace, &machine.Setback{}, upstream.WhenFree},
		"after a needless prewarm":  {decide.Replace, &machine.Setback{Early: true}, upstream.Soon},
	} {
		step := decide.Step{Machine: machine.Machine{Setback: tc.setback}, Action: tc.action, Verdict: diagnosis.Verdict{Due: true}}
		NewWithT(t).Expect(urgency(step)).To(Equal(tc.want), name)
	}
}
