package upstream

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/fake"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

const rack = "example.com/rack"

func inRack(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{rack: "a"} }

func usesDRA(p *corev1.Pod) { p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} }

// leftover returns a machine that an earlier attempt to repair "old" has launched.
func (f *methodFixture) leftover(pods ...*corev1.Pod) machine.Machine {
	m := f.node("like", zone1, pods...)
	machine.Replaces.Set(m.Claim, []string{"old"})
	f.Cluster.UpdateNodeClaim(m.Claim.DeepCopy())
	return m
}

func (f *methodFixture) rackUp(m machine.Machine) {
	m.Node.Labels[rack] = "a"
	f.Expect(f.Cluster.UpdateNode(f.ctx, m.Node.DeepCopy())).To(Succeed())
}

func TestAPodThatNoSimulationPlacesGetsALikeMachine(t *testing.T) {
	for name, tc := range map[string]struct {
		pod      *corev1.Pod
		anywhere bool
	}{
		"a late label":        {podOf("web", 1, inRack), true},
		"a DaemonSet's pod":   {podOf("web", 1, beside("agent")), true},
		"a ResourceClaim":     {podOf("web", 1, usesDRA), true},
		"a label, and a zone": {podOf("web", 1, inRack, spread), false},
	} {
		t.Run(name, func(t *testing.T) {
			f := assembleMethod(t)
			f.cloud.InstanceTypes = append(f.cloud.InstanceTypes, fake.NewInstanceType("other"))
			cmd := f.command(f.due(decide.Replace, f.node("old", zone1, tc.pod, podOf("other", 1))))
			f.Expect(cmd.Unplaced).To(ConsistOf("default/old-0"))
			launched := f.launch(cmd)
			f.Expect(launched).To(HaveLen(1))
			f.Expect(required(launched[0], corev1.LabelInstanceTypeStable).Values()).To(ConsistOf("large"))
			f.Expect(required(launched[0], corev1.LabelTopologyZone).Has(zone2)).To(Equal(tc.anywhere))
		})
	}
}

func TestADeadNodeWaitsForNoLikeMachine(t *testing.T) {
	f := assembleMethod(t)
	cmd := f.command(f.due(decide.Fence, f.node("old", zone1, podOf("web", 1, inRack))))
	f.Expect(cmd).To(And(HaveField("Unplaced", BeEmpty()), HaveField("Replacements", BeEmpty())))
}

func TestALikeMachineStaysWithinTheLimits(t *testing.T) {
	for limit, launches := range map[string]int{"2": 0, "3": 1} {
		f := assembleMethod(t)
		f.editPool(ourPool, func(pool *v1.NodePool) { pool.Spec.Limits = v1.Limits(nodeLimit(limit)) })
		commands, refused := f.commands(f.due(decide.Replace, f.node("a", zone1, podOf("web", 1, inRack))), f.due(decide.Replace, f.node("b", zone1, podOf("web", 1, inRack))))
		f.Expect(f.launch(commands...)).To(HaveLen(launches))
		if launches == 0 {
			f.Expect(refused["a"]).To(And(HaveField("Name", "default/a-0"), HaveField("Error", ContainSubstring("over its limits"))))
		}
	}
}

func TestNoLikeMachineIsLaunchedThatThePoolsTaintRulesOut(t *testing.T) {
	f := assembleMethod(t)
	f.editPool(ourPool, func(pool *v1.NodePool) {
		pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "retired", Effect: corev1.TaintEffectNoSchedule}}
	})
	f.Expect(f.refusal(f.due(decide.Replace, f.node("old", zone1, podOf("web", 1)))).Error).To(ContainSubstring("now has the taint retired"))
}

func TestALikeMachineIsLaunchedOnce(t *testing.T) {
	f := assembleMethod(t)
	step, like := f.due(decide.Replace, f.node("old", zone1, podOf("web", 1, inRack, usesDRA))), f.leftover()
	f.Expect(f.refusal(step)).To(Equal(machine.Setback{Cause: machine.NoFit, Name: "default/old-0", Error: "the node like lacks the label " + rack + "=a"}))
	f.rackUp(like)
	f.Expect(f.command(step)).To(And(HaveField("Launches", false), HaveField("Replacements", ConsistOf("like"))))
}

func TestALikeMachineThatIsFullOrDriftedIsFollowedByAnother(t *testing.T) {
	f := assembleMethod(t)
	step, like := f.due(decide.Replace, f.node("old", zone1, podOf("web", 2, inRack))), f.leftover(podOf("other", 3))
	f.Expect(f.refusal(step).Cause).To(Equal(machine.NoFit), "another would lack the label too")
	drifted := like.Claim.DeepCopy()
	testutil.SetClaimCondition(drifted, v1.ConditionTypeDrifted, "True", testutil.Now)
	f.Cluster.UpdateNodeClaim(drifted)
	f.Expect(f.command(step).Launches).To(BeTrue())
	f.Cluster.UpdateNodeClaim(like.Claim.DeepCopy())
	f.rackUp(like)
	f.Expect(f.command(step).Launches).To(BeTrue())
}

func TestAStaticPoolAtItsLimitLendsWhatItKeepsForAHeldRepair(t *testing.T) {
	f, _, second := assembleStatic(t, "3", false)
	first := f.plan.Unfit[0]
	testutil.SetNodeCondition(first.Node, corev1.NodeReady, corev1.ConditionFalse, "", testutil.Now.Add(-time.Hour))
	stored := &corev1.Node{}
	f.Expect(f.api.Get(f.ctx, client.ObjectKeyFromObject(first.Node), stored)).To(Succeed())
	stored.Status = first.Node.Status
	f.Expect(f.api.Status().Update(f.ctx, stored)).To(Succeed())
	f.machine("like", staticPool, testutil.Replacing("first"))
	f.Expect(f.command(second)).To(And(HaveField("Launches", false), HaveField("Replacements", ConsistOf("like"))))
}
