package upstream

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/fake"
)

func TestStockIsNotShownAnUnconfirmedNotFound(t *testing.T) {
	g := NewWithT(t)
	inner := fake.NewCloudProvider()
	cloud, claim := &decoratedCloud{CloudProvider: inner}, &v1.NodeClaim{Status: v1.NodeClaimStatus{ProviderID: "unknown"}}
	confirming := context.WithValue(t.Context(), finalizingKey{}, Finalizing{Confirm: true})
	g.Expect(cloud.Delete(t.Context(), claim)).To(Satisfy(cloudprovider.IsNodeClaimNotFoundError))
	g.Expect(cloud.Delete(confirming, claim)).To(MatchError(ErrUnconfirmed))
	g.Expect(cloud.Get(confirming, "unknown")).Error().NotTo(HaveOccurred())
	inner.NextDeleteErr = errors.New("throttled")
	g.Expect(cloud.Delete(confirming, claim)).To(MatchError("throttled"))
}
