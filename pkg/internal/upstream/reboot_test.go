package upstream

import (
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/reboot"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestAFailedRebootEndsNoMachineOfOurs(t *testing.T) {
	bounded := testutil.Annotated(v1.RebootTerminationGracePeriodAnnotationKey, "1m")
	noted := testutil.Stored(machine.Reboots, []metav1.Time{testutil.Ago(0)})
	for name, tc := range map[string]struct {
		pool    string
		options []testutil.Option
		kept    bool
	}{
		"with no bound":            {ourPool, []testutil.Option{noted}, true},
		"with a bound":             {ourPool, []testutil.Option{noted, bounded}, true},
		"its pool is stock's now":  {stockPool, []testutil.Option{noted, bounded}, true},
		"stock's own in its pools": {stockPool, []testutil.Option{bounded}, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := assemble(t)
			stock := find[*reboot.Controller](&parts{controllers: f.Controllers})
			m := f.machine("m", tc.pool, append(tc.options, testutil.ClaimCondition(v1.ConditionTypeRebooting, metav1.ConditionTrue, 24*time.Hour), func(m *machine.Machine) { m.Node = nil })...)
			f.Expect(stock.Reconcile(f.ctx, f.current(m))).To(BeZero())
			f.Expect(f.deleted(m)).To(Equal(!tc.kept))
			if tc.kept {
				f.Expect(f.current(m).Annotations).NotTo(HaveKey(v1.NodeClaimTerminationTimestampAnnotationKey))
				f.Expect(f.current(m)).To(Satisfy(machine.RebootFailed))
			}
		})
	}
}

// requestReboot has upstream reboot the machine with no drain.
func (f *fixture) requestReboot(m machine.Machine) {
	claim := f.current(m)
	claim.StatusConditions(status.WithClock(f.clock)).SetTrueWithReason(v1.ConditionTypeRebooting, v1.RebootReasonRequested, "sick")
	f.Expect(f.api.Status().Update(f.ctx, claim)).To(Succeed())
}

func TestARebootThatWasCalledOffIsNotIssuedFromAStaleRead(t *testing.T) {
	f := assemble(t)
	stock := find[*reboot.Controller](&parts{controllers: f.Controllers})
	m := f.machine("m", ourPool, testutil.Stored(machine.Reboots, []metav1.Time{testutil.Ago(0)}),
		testutil.Annotated(v1.RebootTerminationGracePeriodAnnotationKey, "0s"),
		func(m *machine.Machine) { m.Node.Status.NodeInfo.BootID = "first" })
	f.cloud.CreatedNodeClaims[m.Claim.Status.ProviderID] = m.Claim
	f.requestReboot(m)
	stale, calledOff := f.current(m), f.current(m)
	f.Expect(calledOff.StatusConditions().Clear(v1.ConditionTypeRebooting)).To(Succeed())
	f.Expect(f.Client.Status().Update(f.ctx, calledOff)).To(Succeed())

	_, err := stock.Reconcile(f.ctx, stale)
	f.Expect(err).To(Satisfy(apierrors.IsConflict))
	f.Expect(f.current(m).Annotations).NotTo(HaveKey(v1.RebootPreBootIDAnnotationKey))

	// Upstream had begun to time its calls to the cloud, which must not count against the next reboot.
	f.clock.Step(time.Hour)
	f.requestReboot(m)
	_, err = stock.Reconcile(f.ctx, f.current(m))
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(f.current(m).Status.Conditions).To(ContainElement(HaveField("Reason", v1.RebootReasonIssued)))
}
