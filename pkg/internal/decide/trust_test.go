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

func TestNoRoomIsCountedOnABootingMachineWhileLaunchesBackOff(t *testing.T) {
	w := world(with(failedTwice(minute)), machines{newMachine("booting", testutil.Uninitialized(0))})
	NewWithT(t).Expect(decide.Decide(w, testutil.Now).Unfit).To(HaveLen(1))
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
	g.Expect(decided.Pools["pool"].State.Strikes.Rows).To(BeEmpty())
	g.Expect(decide.Decide(world, decided.RecheckAt).Steps).To(ConsistOf(HaveField("Action", decide.Discard)))
}

func TestAStaleDetectorGetsItsMomentAfterAPartitionAndARestart(t *testing.T) {
	stale := testutil.Condition(v1alpha1.NodeInstanceHealthy, "False", "InstanceCheckFailed", hour)
	w := world(nil, append(several("back", 9, changed(3*minute, 2*minute)), newMachine("m", changed(3*minute, 2*minute), stale)))
	w.Pools["pool"] = w.Pools["pool"].WithState(nodepool.State{PastStorms: []nodepool.Span{{Since: testutil.Ago(3 * minute), Until: testutil.Ago(minute)}}})
	g := NewWithT(t)
	g.Expect(summary(decide.Decide(w, testutil.Now))).To(Equal("m Replace"))
	w.AwakeSince = testutil.Now
	g.Expect(summary(decide.Decide(w, testutil.Now))).To(Equal("m Wait"))
}

func TestASilentNodeThatIsIgnoredIsFencedOnRequest(t *testing.T) {
	ignores := with(block(v1alpha1.Repair{Policies: []v1alpha1.Policy{{ConditionType: "Ready", ConditionStatus: "Unknown", Action: v1alpha1.ActionIgnore}}}))
	play(t, 9, []scene{
		{"left alone", ignores, machines{newMachine("m", dead)}, "", ""},
		{"also once its Node is gone", ignores, machines{newMachine("m", func(m *machine.Machine) { m.Node = nil })}, "", ""},
		{"requested", ignores, machines{newMachine("m", dead, flagged)}, "m Fence", ""},
		{"and no replacement for another", ignores, machines{old(sick), replacement(dead)}, "old CallOff no_replacement", "its kubelet is silent"},
	})
}
