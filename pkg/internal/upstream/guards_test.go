package upstream

import (
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
)

func TestCollectorKeepsALiveInstanceInAnyPoolWithABlock(t *testing.T) {
	for pool, kept := range map[string]bool{ourPool: true, dryPool: true, stockPool: false} {
		f := assemble(t)
		m := f.machine("m", pool)
		f.cloud.CreatedNodeClaims[m.Claim.Status.ProviderID] = m.Claim
		_ = f.Client.Delete(injection.WithControllerName(f.ctx, nameCollector), m.Claim) // a refusal reads as NotFound
		f.Expect(f.deleted(m)).To(Equal(!kept), pool)
	}
}
