package decide_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestDoubt(t *testing.T) {
	carrying := func(load machine.Load) testutil.Option { return func(m *machine.Machine) { m.Load = &load } }
	seen := func(fault fencing.Fault) testutil.Option {
		return testutil.Condition(v1alpha1.NodeInstanceHealthy, corev1.ConditionFalse, string(fault), time.Hour)
	}
	vouchedFor := func(m *machine.Machine) { m.Node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} }
	for name, tc := range map[string]struct {
		with testutil.Option
		want time.Duration
	}{
		"a pod":                   {carrying(machine.Load{Workload: true}), time.Hour},
		"an attached volume":      {carrying(machine.Load{Volumes: true}), time.Hour},
		"a local volume":          {carrying(machine.Load{Local: make([]machine.LocalClaim, 1)}), time.Hour},
		"nothing":                 {carrying(machine.Load{}), time.Minute},
		"silent for a day":        {testutil.Silent(24 * time.Hour), time.Hour},
		"seen stopped":            {seen(fencing.FaultStopped), time.Hour},
		"seen terminated":         {seen(fencing.FaultTerminated), 0},
		"a person vouches for it": {vouchedFor, 0},
	} {
		NewWithT(t).Expect(decide.Doubt(testutil.Machine("m", tc.with), time.Hour)).To(Equal(tc.want), name)
	}
}
