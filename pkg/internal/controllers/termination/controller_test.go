package termination

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/fake"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// answering is a fencer that can only be asked.
type answering struct {
	fencing.Fencer
	state fencing.State
	err   error
}

func (a answering) State(context.Context, *v1.NodeClaim) (fencing.State, error) {
	return a.state, a.err
}

func TestAnInstanceLooksGoneOnlyIfBothAnswersSaySo(t *testing.T) {
	throttled := errors.New("throttled")
	for name, tc := range map[string]struct {
		listed, vetoed bool
		firstErr       error
		second         answering
		want           bool
	}{
		"missing twice":            {second: answering{state: fencing.NotFound}, want: true},
		"missing, and terminated":  {second: answering{state: fencing.Terminated}, want: true},
		"missing, under a veto":    {vetoed: true, second: answering{state: fencing.NotFound}},
		"terminated, under a veto": {vetoed: true, second: answering{state: fencing.Terminated}, want: true},
		"missing by mistake":       {second: answering{state: fencing.Alive}},
		"still listed":             {listed: true, second: answering{state: fencing.NotFound}},
		"the first question fails": {firstErr: throttled, second: answering{state: fencing.NotFound}},
		"the second one fails":     {second: answering{state: fencing.NotFound, err: throttled}},
	} {
		cloud, m := fake.NewCloudProvider(), testutil.Machine("m", testutil.Silent(time.Minute))
		cloud.NextGetErr = tc.firstErr
		if tc.listed {
			cloud.CreatedNodeClaims[m.Claim.Status.ProviderID] = m.Claim
		}
		c := Controller{&gate.Gate{Env: controllers.Env{Cloud: cloud}, Fencer: tc.second}}
		NewWithT(t).Expect(c.looksGone(t.Context(), m, !tc.vetoed)).To(Equal(tc.want), name)
	}
}
