package lookup

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestTheNodeThatSpeaksForAnInstance(t *testing.T) {
	node := func(options ...testutil.Option) *corev1.Node { return testutil.Machine("m", options...).Node }
	newer, neverPosted := testutil.Healthy(time.Hour), func(m *machine.Machine) { m.Node.Status.Conditions = nil }
	for name, tc := range map[string]struct{ speaks, other *corev1.Node }{
		"a live kubelet over a newer silent one": {node(), node(newer, testutil.Silent(time.Minute))},
		"also one that is not Ready":             {node(testutil.NotReady(time.Hour)), node(newer, testutil.Silent(time.Minute))},
		"over one that never posted":             {node(testutil.Silent(time.Hour)), node(newer, neverPosted)},
		"the last to fall silent":                {node(testutil.Silent(time.Second)), node(newer, testutil.Silent(time.Minute))},
		"the newer of two that are Ready":        {node(newer), node()},
	} {
		g := NewWithT(t)
		g.Expect(prefer(tc.speaks, tc.other)).To(BeIdenticalTo(tc.speaks), name)
		g.Expect(prefer(tc.other, tc.speaks)).To(BeIdenticalTo(tc.speaks), name)
	}
}
