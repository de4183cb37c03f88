package gate

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestAnHourOfDoubtCostsFewCalls(t *testing.T) {
	calls, progress := 0, machine.Fence{MissingSince: testutil.Now}
	for now := testutil.Now; now.Sub(testutil.Now) < time.Hour; now = now.Add(pollAfter(progress, now)) {
		calls++
	}
	NewWithT(t).Expect(calls).To(BeNumerically("~", 150, 30))
}

func TestAFenceGoesOnWithTheCollectorsDoubt(t *testing.T) {
	g, m := NewWithT(t), testutil.Machine("m")
	machine.MissingSince.Set(m.Claim, testutil.Now)
	g.Expect(progressOf(m).MissingSince).To(BeTemporally("==", testutil.Now))
	machine.FenceOf.Set(m.Node, machine.Fence{TerminatingAt: testutil.Now})
	g.Expect(progressOf(m).MissingSince).To(BeZero(), "the fence has seen it since")
}

type describing struct {
	fencing.Fencer
	err error
}

func (d describing) State(context.Context, *v1.NodeClaim) (fencing.State, error) {
	return fencing.Alive, d.err
}

func TestARefusalStartsTheDoubtOverOnlyWithASighting(t *testing.T) {
	for err, startsOver := range map[error]bool{nil: true, errors.New("throttled"): false} {
		g, m := NewWithT(t), testutil.Machine("m")
		machine.FenceOf.Set(m.Node, machine.Fence{MissingSince: testutil.Now})
		api := fake.NewClientBuilder().WithObjects(m.Node).Build()
		gate := &Gate{Env: controllers.Env{Client: api}, Fencer: describing{err: err}}
		g.Expect(gate.noteSighting(t.Context(), m, progressOf(m))).To(Succeed())
		g.Expect(api.Get(t.Context(), client.ObjectKeyFromObject(m.Node), m.Node)).To(Succeed())
		g.Expect(progressOf(m).MissingSince.IsZero()).To(Equal(startsOver))
	}
}
