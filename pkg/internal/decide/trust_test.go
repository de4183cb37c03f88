package decide_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func decideAbout(block v1alpha1.Repair, machines ...machine.Machine) (decide.Step, decide.Plan) {
	decided := decide.Decide(decide.World{
		Pools: map[string]*nodepool.Pool{"pool": testutil.Pool("pool", "100%", block)}, Machines: machines,
	}, testutil.Now)
	step, _ := lo.Find(decided.Steps, func(s decide.Step) bool { return s.Claim == machines[0].Claim })
	return step, decided
}

func TestARebootedMachineIsNoProof(t *testing.T) {
	old, other := testutil.Machine("old", testutil.Silent(time.Hour), testutil.Repairing("new")), testutil.Machine("other", testutil.Silent(time.Hour))
	step, _ := decideAbout(v1alpha1.Repair{}, old, other, testutil.Machine("new", testutil.Healthy(0)))
	NewWithT(t).Expect(step.Action).To(Equal(decide.Commit))
	step, _ = decideAbout(v1alpha1.Repair{}, old, other, testutil.Machine("new", testutil.Healthy(0), testutil.ClaimCondition(v1.ConditionTypeRebooting, metav1.ConditionFalse, 0)))
	NewWithT(t).Expect(step.Action).To(Equal(decide.CallOff))
}

func TestARepairOfADeadNodeStartsAgainIfItIsOnlySick(t *testing.T) {
	silent := testutil.Stored(machine.RepairOf, machine.Repair{StartedAt: testutil.Ago(0), Replacements: []string{"new"}, Silent: true})
	step, _ := decideAbout(v1alpha1.Repair{}, testutil.Machine("old", testutil.NotReady(time.Hour), silent), testutil.Machine("new", testutil.Healthy(0)))
	NewWithT(t).Expect(step.Action).To(Equal(decide.CallOff))
}

func TestAMachineDeletedDuringARebootIsStillJudged(t *testing.T) {
	rebooting := testutil.ClaimCondition(v1.ConditionTypeRebooting, metav1.ConditionTrue, time.Hour)
	step, _ := decideAbout(v1alpha1.Repair{}, testutil.Machine("old", testutil.Silent(time.Hour), rebooting, testutil.Deleted))
	NewWithT(t).Expect(step.Verdict.Dead()).To(BeTrue())
}

func TestNoRoomIsCountedOnAMachineThatMayNeverServe(t *testing.T) {
	_, decided := decideAbout(v1alpha1.Repair{InitializationTimeout: v1alpha1.Never},
		testutil.Machine("booting", testutil.Uninitialized(time.Minute)), testutil.Machine("well"),
		testutil.Machine("stuck", testutil.Uninitialized(time.Hour)),
		testutil.Machine("rebooting", testutil.ClaimCondition(v1.ConditionTypeRebooting, metav1.ConditionTrue, 0)))
	NewWithT(t).Expect(lo.Map(decided.Unfit, func(m machine.Machine, _ int) string { return m.Claim.Name })).To(ConsistOf("stuck", "rebooting"))
}

func TestANodeThatJoinedWhileTheControllerWasAwayIsNotTimedOutAtOnce(t *testing.T) {
	m := testutil.Machine("joined", testutil.Uninitialized(time.Hour))
	m.Load = &machine.Load{}
	world := decide.World{
		Pools: map[string]*nodepool.Pool{"pool": testutil.Pool("pool", "1", v1alpha1.Repair{})}, Machines: []machine.Machine{m},
		AwakeSince: testutil.Now,
	}
	g, decided := NewWithT(t), decide.Decide(world, testutil.Now)
	g.Expect(decided.Steps).To(BeEmpty())
	g.Expect(decided.Pools["pool"].State.Launches.Failures).To(BeEmpty())
	g.Expect(decide.Decide(world, decided.RecheckAt).Steps).To(ConsistOf(HaveField("Action", decide.Discard)))
}
