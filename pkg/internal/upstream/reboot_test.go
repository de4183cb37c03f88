package upstream

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/reboot"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestAFailedRebootEndsNoMachineInAPause(t *testing.T) {
	for name, bound := range map[string]testutil.Option{
		"a bounded drain": testutil.Annotated(v1.RebootTerminationGracePeriodAnnotationKey, "5m"), "an unbounded one": plain,
	} {
		t.Run(name, func(t *testing.T) {
			f := assemble(t)
			stock := find[*reboot.Controller](&parts{controllers: f.Controllers})
			m := f.machine("m", ourPool, bound, testutil.ClaimCondition(v1.ConditionTypeRebooting, metav1.ConditionTrue, 24*time.Hour), func(m *machine.Machine) { m.Node = nil })
			pause := &v1alpha1.RepairPause{ObjectMeta: metav1.ObjectMeta{Name: "cluster"}, Spec: v1alpha1.RepairPauseSpec{Reason: "network work"}}
			f.Expect(f.api.Create(f.ctx, pause)).To(Succeed())
			f.Expect(f.Pools.Refresh(f.ctx, stockPool)).To(Succeed()) // reading ours again would drop its block
			_, err := stock.Reconcile(f.ctx, f.current(m))
			f.Expect(err).To(MatchError(ContainSubstring("network work")))
			f.Expect(f.deleted(m)).To(BeFalse())
			f.Expect(f.current(m).Annotations).NotTo(HaveKey(v1.NodeClaimTerminationTimestampAnnotationKey))

			f.Expect(f.api.Delete(f.ctx, pause)).To(Succeed())
			f.Expect(f.Pools.Refresh(f.ctx, stockPool)).To(Succeed())
			f.Expect(stock.Reconcile(f.ctx, f.current(m))).To(BeZero())
			f.Expect(f.deleted(m)).To(BeTrue())
		})
	}
}
