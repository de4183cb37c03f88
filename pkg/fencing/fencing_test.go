package fencing_test

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

type cloud struct {
	cloudprovider.CloudProvider
	answer error
}

func (c cloud) Delete(context.Context, *v1.NodeClaim) error { return c.answer }

func TestByDelete(t *testing.T) {
	g := NewWithT(t)
	terminate := func(answer error) (fencing.State, error) {
		return fencing.ByDelete(cloud{answer: answer}).Terminate(t.Context(), &v1.NodeClaim{})
	}
	refusal := errors.New("refused")
	g.Expect(terminate(nil)).To(Equal(fencing.Alive), "accepted is not gone")
	g.Expect(terminate(cloudprovider.NewNodeClaimNotFoundError(refusal))).To(Equal(fencing.NotFound))
	state, err := terminate(refusal)
	g.Expect(state).To(Equal(fencing.Alive))
	g.Expect(err).To(MatchError(refusal))
	g.Expect(fencing.ByDelete(cloud{}).Doubt()).To(BeNumerically(">", 0))
}
