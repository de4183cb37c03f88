package plan_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

func decideAbout(block v1alpha1.Repair, machines ...plan.Machine) (plan.Step, plan.Plan) {
	decided := plan.Decide(plan.World{
		Pools: map[string]*plan.Pool{"pool": model.Pool("pool", "100%", block)}, Machines: machines,
		Load: func(string) plan.Load { return plan.Load{Workload: true} },
	}, model.Now)
	step, _ := lo.Find(decided.Steps, func(s plan.Step) bool { return s.Claim == machines[0].Claim })
	return step, decided
}

func TestARebootedMachineIsNoProof(t *testing.T) {
	old, other := model.Machine("old", model.Silent(time.Hour), model.Repairing("new")), model.Machine("other", model.Silent(time.Hour))
	step, _ := decideAbout(v1alpha1.Repair{}, old, other, model.Machine("new", model.Healthy(0)))
	NewWithT(t).Expect(step.Action).To(Equal(plan.Commit))
	step, _ = decideAbout(v1alpha1.Repair{}, old, other, model.Machine("new", model.Healthy(0), model.ClaimCondition(v1.ConditionTypeRebooting, metav1.ConditionFalse, 0)))
	NewWithT(t).Expect(step.Action).To(Equal(plan.CallOff))
}

func TestARepairOfADeadNodeStartsAgainIfItIsOnlySick(t *testing.T) {
	silent := model.Stored(stored.RepairOf, stored.Repair{StartedAt: model.Ago(0), Replacements: []string{"new"}, Silent: true})
	step, _ := decideAbout(v1alpha1.Repair{}, model.Machine("old", model.NotReady(time.Hour), silent), model.Machine("new", model.Healthy(0)))
	NewWithT(t).Expect(step.Action).To(Equal(plan.CallOff))
}

func TestAMachineDeletedDuringARebootIsStillJudged(t *testing.T) {
	rebooting := model.ClaimCondition(v1.ConditionTypeRebooting, metav1.ConditionTrue, time.Hour)
	step, _ := decideAbout(v1alpha1.Repair{}, model.Machine("old", model.Silent(time.Hour), rebooting, model.Deleted))
	NewWithT(t).Expect(step.Verdict.Dead()).To(BeTrue())
}

func TestNoRoomIsCountedOnAMachineThatMayNeverServe(t *testing.T) {
	_, decided := decideAbout(v1alpha1.Repair{InitializationTimeout: v1alpha1.Never},
		model.Machine("booting", model.Uninitialized(time.Minute)), model.Machine("well"),
		model.Machine("stuck", model.Uninitialized(time.Hour)),
		model.Machine("rebooting", model.ClaimCondition(v1.ConditionTypeRebooting, metav1.ConditionTrue, 0)))
	NewWithT(t).Expect(lo.Map(decided.Unfit, func(m plan.Machine, _ int) string { return m.Claim.Name })).To(ConsistOf("stuck", "rebooting"))
}

func TestANodeThatJoinedWhileTheControllerWasAwayIsNotTimedOutAtOnce(t *testing.T) {
	m := model.Machine("joined", model.Uninitialized(time.Hour))
	world := plan.World{
		Pools: map[string]*plan.Pool{"pool": model.Pool("pool", "1", v1alpha1.Repair{})}, Machines: []plan.Machine{m},
		AwakeSince: model.Now, Load: func(string) plan.Load { return plan.Load{} },
	}
	g, decided := NewWithT(t), plan.Decide(world, model.Now)
	g.Expect(decided.Steps).To(BeEmpty())
	g.Expect(decided.Pools["pool"].State.Launches.Failures).To(BeEmpty())
	g.Expect(plan.Decide(world, decided.RecheckAt).Steps).To(ConsistOf(HaveField("Action", plan.Discard)))
}

func TestAStepDoesNotHoldForAnotherFault(t *testing.T) {
	dead := model.Machine("m", model.Silent(time.Hour))
	step, _ := decideAbout(v1alpha1.Repair{}, model.Machine("m", model.Unregistered(time.Hour)))
	g := NewWithT(t)
	g.Expect(step.StillHolds(step.Machine, model.Now)).To(BeTrue())
	g.Expect(step.StillHolds(dead, model.Now)).To(BeFalse(), "it had joined and died, and the cache showed neither")
	g.Expect(step.StillHolds(model.Machine("m"), model.Now)).To(BeFalse())
}
