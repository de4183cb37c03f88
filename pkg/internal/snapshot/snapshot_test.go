package snapshot

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
)

func TestTheNodeThatSpeaksForAnInstance(t *testing.T) {
	node := func(options ...model.Option) *corev1.Node { return model.Machine("m", options...).Node }
	newer, neverPosted := model.Healthy(time.Hour), func(m *plan.Machine) { m.Node.Status.Conditions = nil }
	for name, tc := range map[string]struct{ speaks, other *corev1.Node }{
		"a live kubelet over a newer silent one": {node(), node(newer, model.Silent(time.Minute))},
		"also one that is not Ready":             {node(model.NotReady(time.Hour)), node(newer, model.Silent(time.Minute))},
		"over one that never posted":             {node(model.Silent(time.Hour)), node(newer, neverPosted)},
		"the last to fall silent":                {node(model.Silent(time.Second)), node(newer, model.Silent(time.Minute))},
		"the newer of two that are Ready":        {node(newer), node()},
	} {
		g := NewWithT(t)
		g.Expect(prefer(tc.speaks, tc.other)).To(BeIdenticalTo(tc.speaks), name)
		g.Expect(prefer(tc.other, tc.speaks)).To(BeIdenticalTo(tc.speaks), name)
	}
}
