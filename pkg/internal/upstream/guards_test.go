package upstream

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/garbagecollection"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestCollectorKeepsALiveInstanceUnlessThePoolIsLeftToStock(t *testing.T) {
	for pool, kept := range map[string]bool{ourPool: true, dryPool: false, stockPool: false} {
		f := assemble(t)
		m := f.machine("m", pool)
		f.cloud.CreatedNodeClaims[m.Claim.Status.ProviderID] = m.Claim
		_ = f.Client.Delete(injection.WithControllerName(f.ctx, nameCollector), m.Claim) // a refusal reads as NotFound
		f.Expect(f.deleted(m)).To(Equal(!kept), pool)
	}
}

// collect runs one round of stock's collector, which must not wait, and then lets time pass.
func (f *fixture) collect(then time.Duration) {
	began := f.clock.Now()
	_, err := garbagecollection.NewController(f.clock, f.Client, f.Cloud).Reconcile(f.ctx)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(f.clock.Now()).To(Equal(began), "the round slept")
	f.clock.Step(then)
}

func TestCollectorDoubtsNotFoundFromRoundToRound(t *testing.T) {
	f := assemble(t)
	m, doubt := f.machine("m", ourPool, testutil.Silent(time.Minute)), f.Fencer.Doubt()
	f.collect(doubt)
	f.cloud.CreatedNodeClaims[m.Claim.Status.ProviderID] = m.Claim
	f.collect(doubt)
	clear(f.cloud.CreatedNodeClaims)
	f.collect(doubt / 2)
	f.Expect(f.deleted(m)).To(BeFalse(), "a sighting starts the doubt over")
	f.collect(doubt / 2)
	f.Expect(f.deleted(m)).To(BeFalse())
	f.collect(0)
	f.Expect(f.deleted(m)).To(BeTrue())
}

func TestCollectorTakesAnInstanceThatIsShuttingDown(t *testing.T) {
	f := assemble(t)
	m := f.machine("m", ourPool, testutil.Silent(time.Minute))
	instance := &v1.NodeClaim{Status: m.Claim.Status}
	instance.DeletionTimestamp = new(testutil.Ago(0))
	f.cloud.CreatedNodeClaims[m.Claim.Status.ProviderID] = instance
	f.collect(0)
	f.Expect(f.deleted(m)).To(BeTrue())
}
