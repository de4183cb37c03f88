package upstream

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestCollectorKeepsItsDoubtAcrossARestart(t *testing.T) {
	before := assemble(t)
	m := before.machine("m", ourPool, testutil.Silent(time.Minute))
	before.collect(0)
	before.Expect(before.deleted(m)).To(BeFalse())
	before.Expect(before.api.Get(before.ctx, client.ObjectKeyFromObject(m.Claim), m.Claim)).To(Succeed())

	after := assemble(t)
	m = after.machine("m", ourPool, testutil.Silent(time.Minute), testutil.Annotated(v1alpha1.MissingAnnotationKey, m.Claim.Annotations[v1alpha1.MissingAnnotationKey]))
	after.clock.Step(after.Fencer.Doubt())
	after.collect(0)
	after.Expect(after.deleted(m)).To(BeTrue())
}

func TestCollectorTakesAtOnceWhatWasSeenTerminated(t *testing.T) {
	f := assemble(t)
	m := f.machine("m", ourPool, testutil.Silent(time.Hour), testutil.Condition(v1alpha1.NodeInstanceHealthy, "False", string(fencing.FaultTerminated), time.Hour))
	f.collect(0)
	f.Expect(f.deleted(m)).To(BeTrue())
}
