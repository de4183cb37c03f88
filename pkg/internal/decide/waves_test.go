package decide_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func arch(name, image string) testutil.Option {
	return func(m *machine.Machine) {
		m.Claim.Labels[corev1.LabelArchStable], m.Claim.Labels[corev1.LabelInstanceTypeStable], m.Claim.Status.ImageID = name, name+".large", name+"-"+image
		if image == "old" {
			testutil.ClaimCondition(v1.ConditionTypeDrifted, "True", minute)(m)
		}
	}
}

func twoArchitectures(p *nodepool.Pool) {
	p.Target = &nodepool.Target{Images: lo.Map([]string{"amd64", "arm64"}, func(name string, _ int) fencing.Image {
		return fencing.Image{ID: name + "-new", Requirements: []corev1.NodeSelectorRequirement{{Key: corev1.LabelArchStable, Operator: "In", Values: []string{name}}}}
	})}
}

func some(n int, name string, options ...testutil.Option) machines {
	return lo.Times(n, func(i int) machine.Machine { return newMachine(fmt.Sprint(name, i), options...) })
}

func TestOneArchitecturesProofsDoNotVouchForAnother(t *testing.T) {
	all := slices.Concat(some(5, "proven", arch("amd64", "new")), some(5, "amd", arch("amd64", "old")), some(10, "arm", arch("arm64", "old")))
	taken := func(edits ...poolEdit) map[string]int {
		room := decide.Decide(world(append(edits, twoArchitectures), all), testutil.Now).Pools["pool"].Room()
		return lo.CountValuesBy(lo.Filter(all[5:], func(m machine.Machine, _ int) bool { return room.Take(m.Claim.Name) }),
			func(m machine.Machine) string { return m.Claim.Labels[corev1.LabelArchStable] })
	}
	g := NewWithT(t)
	g.Expect(taken()).To(Equal(map[string]int{"amd64": 5, "arm64": 1}))
	g.Expect(taken(func(p *nodepool.Pool) {
		p.Spec.Template.Spec.Requirements = []v1.NodeSelectorRequirementWithMinValues{{Key: corev1.LabelArchStable, Operator: "In", Values: []string{"amd64"}}}
	})).To(Equal(map[string]int{"amd64": 5, "arm64": 10}), "unless the pool is leaving that architecture")
}

func TestAReleaseThatIsBadOnBothArchitecturesIsHalted(t *testing.T) {
	dying := func(name string) machines {
		return some(2, "dying-"+name, testutil.Healthy(20*minute), testutil.Silent(10*minute), arch(name, "new"))
	}
	all := slices.Concat(dying("amd64"), dying("arm64"), some(20, "amd", arch("amd64", "old")), some(20, "arm", arch("arm64", "old")))
	NewWithT(t).Expect(decide.Decide(world(with(twoArchitectures), all), testutil.Now).Pools["pool"].HaltedRollouts()).
		To(ConsistOf(HaveField("Before", "amd64-old"), HaveField("Before", "arm64-old")))
}

func TestAnImageOfAnotherNodeClassIsNotFallenBackTo(t *testing.T) {
	ofClass := func(hash string) testutil.Option {
		return func(m *machine.Machine) {
			testutil.Annotated(nodepool.ClassHashKey(m.Claim.Spec.NodeClassRef), hash)(m)
		}
	}
	changed := func(p *nodepool.Pool) { p.Target.Class = "bottlerocket" }
	dying := some(2, "dying", testutil.Healthy(20*minute), testutil.Silent(10*minute), arch("amd64", "new"), ofClass("bottlerocket"))
	for class, want := range map[string]string{"bottlerocket": "amd64-old", "al2023": ""} {
		w := world(with(twoArchitectures, changed), append(some(20, "amd", arch("amd64", "old"), ofClass(class)), dying...))
		NewWithT(t).Expect(decide.Decide(w, testutil.Now).Pools["pool"].HaltedRollouts()).To(ConsistOf(HaveField("Before", want)), class)
	}
}

func TestAFallbackExcusesEarlierRepairsAndKeepsTheirCount(t *testing.T) {
	g := NewWithT(t)
	dying := some(2, "dying", testutil.Healthy(20*minute), testutil.Silent(10*minute), arch("amd64", "new"))
	fallback := block(v1alpha1.Repair{Rollout: &v1alpha1.Rollout{Fallback: true}})
	w := world(with(twoArchitectures, fallback), append(some(20, "amd", arch("amd64", "old")), dying...))
	w.Pools["pool"].State.Ledger = []nodepool.Loss{{Machine: "gone", At: testutil.Ago(minute), FaultAt: testutil.Ago(6 * minute), Links: 3}}
	before := decide.Decide(w, testutil.Now).Pools["pool"]
	g.Expect(before.HaltedRollouts()).To(ConsistOf(HaveField("FallsBack", true)))
	g.Expect(before).To(And(HaveField("Unproven", 1), HaveField("RateLimit.Ended", 1)))

	w.Pools["pool"] = w.Pools["pool"].WithState(before.State)
	g.Expect(decide.Decide(w, testutil.Now).Pools["pool"]).To(And(HaveField("Unproven", 0), HaveField("RateLimit.Ended", 1)))
}

func TestABadEditOnTheSameImageIsHaltedWithNothingToFallBackTo(t *testing.T) {
	same, fallback := arch("amd64", "new"), block(v1alpha1.Repair{Rollout: &v1alpha1.Rollout{Fallback: true}})
	for name, tc := range map[string]struct {
		edit poolEdit
		hash string
	}{
		"the NodeClass": {func(p *nodepool.Pool) { p.Target.Class = "bad" }, nodepool.ClassHashKey(nil)},
		"the template":  {func(p *nodepool.Pool) { p.Target.Template = "bad" }, v1.NodePoolHashAnnotationKey},
	} {
		old := some(20, "old", same, testutil.ClaimCondition(v1.ConditionTypeDrifted, "True", hour))
		dying := some(2, "dying", testutil.Healthy(20*minute), testutil.Silent(10*minute), same, testutil.Annotated(tc.hash, "bad"))
		pool := decide.Decide(world(with(twoArchitectures, fallback, tc.edit), append(old, dying...)), testutil.Now).Pools["pool"]
		NewWithT(t).Expect(pool.HaltedRollouts()).To(ConsistOf(And(
			HaveField("Image", "amd64-new"), HaveField("Before", ""), HaveField("FallsBack", false), HaveField("NoFallback", ContainSubstring("no other image")),
		)), name)
	}
}

func TestAHaltSaysWhenANewTypeCouldBeTheCause(t *testing.T) {
	for instanceType, inseparable := range map[string]bool{"amd64.large": false, "amd64.small": true} {
		dying := some(2, "dying", testutil.Healthy(20*minute), testutil.Silent(10*minute), arch("amd64", "new"),
			func(m *machine.Machine) { m.Claim.Labels[corev1.LabelInstanceTypeStable] = instanceType })
		says := ContainSubstring("cannot tell it from the instance type " + instanceType)
		w := world(with(twoArchitectures), append(some(20, "amd", arch("amd64", "old")), dying...))
		NewWithT(t).Expect(decide.Decide(w, testutil.Now).Pools["pool"].HaltedRollouts()).
			To(ConsistOf(HaveField("Evidence", lo.Ternary(inseparable, says, Not(says)))), instanceType)
	}
}

func TestAnOldMachinesFailureDoesNotSlowDriftThatMakesNoRevision(t *testing.T) {
	same, drifted := arch("amd64", "new"), testutil.ClaimCondition(v1.ConditionTypeDrifted, "True", hour)
	all := append(some(20, "old", testutil.Healthy(9*hour), same, drifted), some(3, "proven", testutil.Healthy(hour), same)...)
	for age, want := range map[time.Duration]int{10 * hour: 0, 2 * hour: 1} {
		w := world(with(twoArchitectures), append(some(1, "dead", testutil.Healthy(age), testutil.Silent(10*minute), same), all...))
		NewWithT(t).Expect(decide.Decide(w, testutil.Now).Pools["pool"].Waves.Failed).To(Equal(want), age.String())
	}
}

func TestAWaveNeverWaitsForAProofThatCannotCome(t *testing.T) {
	took := func(ago time.Duration) poolEdit {
		return func(p *nodepool.Pool) {
			p.State.Rollout = &nodepool.Rollout{Target: p.Target, Wave: nodepool.Wave{Taken: 1, TakenAt: testutil.Ago(ago)}}
		}
	}
	fresh := func(options ...testutil.Option) machines {
		return some(1, "new", append(options, arch("amd64", "new"))...)
	}
	for name, tc := range map[string]struct {
		ago   time.Duration
		fresh machines
		room  int
	}{
		"a machine soaks":        {minute, fresh(testutil.Healthy(minute)), 0},
		"none was needed":        {minute, nil, 1},
		"it has no lasting pod":  {minute, fresh(testutil.Healthy(30 * minute)), 3},
		"none lives long enough": {30 * minute, fresh(testutil.Healthy(minute)), 1},
		"it may be failing":      {30 * minute, fresh(testutil.Healthy(10*minute), testutil.NotReady(minute)), 0},
	} {
		w := world(with(twoArchitectures, took(tc.ago)), append(some(9, "amd", arch("amd64", "old")), tc.fresh...))
		NewWithT(t).Expect(decide.Decide(w, testutil.Now).Pools["pool"].Waves.Room).To(Equal(tc.room), name)
	}
}
