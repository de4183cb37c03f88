package fit_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/fit"
)

const device = "example.com/device"

func newPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"app": name}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{}}},
	}
}

func daemon(name string) *corev1.Pod {
	pod := newPod(name)
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: name, Controller: new(true)}}
	return pod
}

func withDevice(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{device: resource.MustParse("1")}
	return pod
}

func onHostWith(app string) []corev1.PodAffinityTerm {
	return []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
}

func onNodes(terms ...corev1.NodeSelectorRequirement) *corev1.Affinity {
	selector := &corev1.NodeSelector{}
	for _, r := range terms {
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{r}})
	}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}}
}

type move struct {
	pod      *corev1.Pod
	from, to fit.Host
}

func (m *move) check(static bool) *fit.Misfit {
	return fit.Check([]string{"default/web", "default/twin"}, m.from, m.to, static)
}

func newMove() *move {
	pod := newPod("web")
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "new", Labels: map[string]string{corev1.LabelHostname: "new"}}}
	node.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: resource.MustParse("10")}
	return &move{pod, fit.Host{Node: &corev1.Node{}, Pods: []*corev1.Pod{pod, daemon("agent")}}, fit.Host{Node: node}}
}

func addDevice(m *move) { m.to.Status.Allocatable[device] = resource.MustParse("1") }

func TestAPodFitsOnceWhatItNeedsHasCome(t *testing.T) {
	label := func(m *move) { m.to.Labels["rack"] = "a" }
	agent := func(m *move) {
		pod := daemon("agent")
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		m.to.Pods = append(m.to.Pods, pod)
	}
	for why, tc := range map[string]struct{ need, come func(*move) }{
		"lacks the label rack=a": {func(m *move) { m.pod.Spec.NodeSelector = map[string]string{"rack": "a"} }, label},
		"does not match the pod's node affinity": {func(m *move) {
			m.pod.Spec.Affinity = onNodes(corev1.NodeSelectorRequirement{Key: "rack", Operator: corev1.NodeSelectorOpExists})
		}, label},
		"lacks the label rack": {func(m *move) {
			m.pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: "rack", WhenUnsatisfiable: corev1.DoNotSchedule}}
		}, label},
		"has the taint setup:NoSchedule": {
			func(m *move) { m.to.Spec.Taints = []corev1.Taint{{Key: "setup", Effect: corev1.TaintEffectNoSchedule}} },
			func(m *move) { m.to.Spec.Taints[0].Effect = corev1.TaintEffectPreferNoSchedule },
		},
		"has too little of the resource " + device: {func(m *move) { withDevice(m.pod) }, addDevice},
		"runs no pod with app=agent": {func(m *move) {
			m.pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: onHostWith("agent")}}
		}, agent},
		"has no Ready pod of DaemonSet default/agent, which may be the driver of the pod's devices": {func(m *move) {
			m.pod.Spec.ResourceClaims, m.to.Pods = []corev1.PodResourceClaim{{Name: "gpu"}}, []*corev1.Pod{daemon("agent")}
		}, agent},
	} {
		t.Run(why, func(t *testing.T) {
			g, m := NewWithT(t), newMove()
			tc.need(m)
			want := &fit.Misfit{Pod: "default/web", Why: "the node new " + why}
			g.Expect([]*fit.Misfit{m.check(false), m.check(true)}).To(HaveEach(Equal(want)))
			tc.come(m)
			g.Expect([]*fit.Misfit{m.check(false), m.check(true)}).To(HaveEach(BeNil()))
		})
	}
}

func TestOtherWorkloadCrowdsAPodOutExceptInAStaticPool(t *testing.T) {
	for name, clash := range map[string]func(pod, other *corev1.Pod){
		"a device": func(pod, other *corev1.Pod) { withDevice(pod); withDevice(other) },
		"a port": func(pod, other *corev1.Pod) {
			pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
			other.Spec.Containers = pod.Spec.Containers
		},
		"its anti-affinity": func(_, other *corev1.Pod) {
			other.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: onHostWith("web")}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, m, other := NewWithT(t), newMove(), newPod("other")
			addDevice(m)
			clash(m.pod, other)
			m.to.Pods = []*corev1.Pod{other}
			g.Expect(m.check(false)).To(HaveField("Crowded", true))
			g.Expect(m.check(true)).To(BeNil())
			other.Status.Phase = corev1.PodSucceeded
			g.Expect(m.check(false)).To(BeNil())
		})
	}
}

func TestAnEmptyNodeThatIsTooSmallIsNotCrowded(t *testing.T) {
	m := newMove()
	addDevice(m)
	m.from.Pods = []*corev1.Pod{withDevice(m.pod), withDevice(newPod("twin"))}
	NewWithT(t).Expect(m.check(false)).To(And(HaveField("Pod", "default/web"), HaveField("Crowded", false)))
}

func TestOnlyAPodThatNamesItsOneHostCannotMove(t *testing.T) {
	host := func(operator corev1.NodeSelectorOperator, names ...string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: operator, Values: names}
	}
	for affinity, movable := range map[*corev1.Affinity]bool{
		nil: true,
		onNodes(host(corev1.NodeSelectorOpIn, "old")):                                            false,
		onNodes(host(corev1.NodeSelectorOpIn, "old", "other")):                                   true,
		onNodes(host(corev1.NodeSelectorOpNotIn, "other")):                                       true,
		onNodes(host(corev1.NodeSelectorOpIn, "old"), host(corev1.NodeSelectorOpIn, "other")):    true,
		onNodes(host(corev1.NodeSelectorOpIn, "old"), host(corev1.NodeSelectorOpNotIn, "other")): true,
	} {
		pod := newPod("web")
		pod.Spec.Affinity = affinity
		NewWithT(t).Expect(fit.Movable(pod)).To(Equal(movable), "%v", affinity)
	}
}
