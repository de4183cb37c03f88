package diagnosis_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestTwoWitnesses(t *testing.T) {
	cloud := func(fault fencing.Fault, ago time.Duration) testutil.Option {
		return testutil.Condition(v1alpha1.NodeInstanceHealthy, "False", string(fault), ago)
	}
	hung, stopped, silent := cloud(fencing.FaultInstanceCheck, 0), cloud(fencing.FaultStopped, 0), testutil.Silent(minute)
	ownReady := v1alpha1.Policy{ConditionType: "Ready", ConditionStatus: "Unknown", Toleration: "30m"}
	own := v1alpha1.Policy{ConditionType: v1alpha1.NodeInstanceHealthy, ConditionStatus: "False", Toleration: "10m"}
	ignore := func(p v1alpha1.Policy) v1alpha1.Policy { p.Action = v1alpha1.ActionIgnore; return p }
	for name, tc := range map[string]struct {
		policies []v1alpha1.Policy
		with     options
		want     string
	}{
		"silent alone":                      {nil, options{silent}, "Dead in 4m"},
		"silent, and the cloud is unsure":   {nil, options{silent, testutil.Condition(v1alpha1.NodeInstanceHealthy, "Unknown", "", 0)}, "Dead in 4m"},
		"silent, with a failed check":       {nil, options{silent, hung}, "Dead due"},
		"stopped, and still Ready":          {nil, options{stopped}, "Dead due"},
		"a failed check on a Ready node":    {nil, options{hung}, "Sick in 2m"},
		"on one that is not Ready":          {nil, options{testutil.NotReady(0), cloud(fencing.FaultSystemCheck, 2*minute)}, "Sick due"},
		"the pool's own Ready policy":       {[]v1alpha1.Policy{ownReady}, options{silent, cloud(fencing.FaultInstanceCheck, 3*minute)}, "Dead in 29m"},
		"which a stopped machine waits for": {[]v1alpha1.Policy{ownReady}, options{stopped}, "healthy"},
		"or which ignores silence":          {[]v1alpha1.Policy{ignore(ownReady)}, options{silent, stopped}, "no verdict"},
		"its own InstanceHealthy policy":    {[]v1alpha1.Policy{own}, options{silent, stopped}, "Dead in 10m"},
		"which wins over its Ready policy":  {[]v1alpha1.Policy{ownReady, own}, options{silent, hung}, "Dead in 10m"},
		"or ignores the cloud":              {[]v1alpha1.Policy{ignore(own)}, options{silent, stopped}, "Dead in 4m"},
	} {
		m := testutil.Machine("m", tc.with...)
		v := diagnosis.Diagnose(testutil.Config(v1alpha1.Repair{Policies: tc.policies}), m.Claim, m.Node, testutil.Now)
		NewWithT(t).Expect(summary(v)).To(Equal(tc.want), name)
	}
}
