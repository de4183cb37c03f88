package upstream

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/fake"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// schedulingFixture has one pool to launch from, whose nodes have four CPUs.
type schedulingFixture struct{ *fixture }

func assembleScheduling(t *testing.T, limits corev1.ResourceList) schedulingFixture {
	f := assemble(t)
	f.cloud.InstanceTypes = []*cloudprovider.InstanceType{fake.NewInstanceType("large")}
	for name, pool := range f.Pools.All(f.ctx) {
		if name != ourPool {
			f.Expect(f.api.Delete(f.ctx, pool.NodePool)).To(Succeed())
		}
	}
	var pool v1.NodePool
	f.Expect(f.api.Get(f.ctx, client.ObjectKey{Name: ourPool}, &pool)).To(Succeed())
	pool.Spec.Limits, f.Pools.All(f.ctx)[ourPool].Spec.Limits = v1.Limits(limits), v1.Limits(limits)
	f.Expect(f.api.Update(f.ctx, &pool)).To(Succeed())
	return schedulingFixture{f}
}

type podChange func(*corev1.Pod)

func (f schedulingFixture) node(name, zone string, pods ...*corev1.Pod) machine.Machine {
	for i, pod := range pods {
		pod.Name, pod.Spec.NodeName = fmt.Sprint(name, "-", i), name
		pod.UID = types.UID(pod.Name)
		f.Expect(f.api.Create(f.ctx, pod)).To(Succeed())
	}
	kind := f.cloud.InstanceTypes[0]
	return f.machine(name, ourPool, testutil.InZone(zone), func(m *machine.Machine) {
		m.Node.Labels = lo.Assign(m.Node.Labels, map[string]string{corev1.LabelHostname: name})
		m.Node.Status.Capacity, m.Node.Status.Allocatable = kind.Capacity, kind.Allocatable()
	})
}

func podOf(app string, cpus int, changes ...podChange) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(fmt.Sprint(cpus))}},
		}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
	for _, change := range changes {
		change(pod)
	}
	return pod
}

func selecting(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func beside(app string) podChange {
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selecting(app)}},
		}}
	}
}

func apartFrom(app string) podChange {
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selecting(app)}},
		}}
	}
}

func spread(p *corev1.Pod) {
	p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selecting(p.Labels["app"]),
	}}
}

func withPort(p *corev1.Pod) {
	p.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80, Protocol: corev1.ProtocolTCP}}
}

func withMemory(amount string) podChange {
	return func(p *corev1.Pod) {
		p.Spec.Containers[0].Resources.Requests[corev1.ResourceMemory] = resource.MustParse(amount)
	}
}

func pinned(zone string) podChange {
	return func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zone} }
}

// outcome is what repair acts on, and how many nodes the simulation that it came from looked at.
type outcome struct{ launches, stranded, seen int }

// replace adds a node with the pods, and simulates its loss on the shortlist and then as stock would.
func (f schedulingFixture) replace(pods ...*corev1.Pod) (ours, stock outcome) {
	ours, simulate := f.replaceAgain(pods...)
	return ours, simulate()
}

// replaceAgain is replace for a test that runs stock's simulation more than once.
func (f schedulingFixture) replaceAgain(pods ...*corev1.Pod) (ours outcome, stock func() outcome) {
	m := f.node("old", "test-zone-1", pods...)
	n := state.NewNode()
	n.Node, n.NodeClaim = m.Node, m.Claim
	candidate, err := disruption.NewCandidate(f.ctx, f.Client, f.Recorder, f.Clock, n, nil, map[string]*v1.NodePool{ourPool: f.Pools.All(f.ctx)[ourPool].NodePool},
		map[string]map[string]*cloudprovider.InstanceType{ourPool: {}}, f.Queue, disruption.RepairDisruptionClass)
	f.Expect(err).NotTo(HaveOccurred())
	of := func(results scheduling.Results, err error) outcome {
		f.Expect(err).NotTo(HaveOccurred())
		return outcome{len(results.NewNodeClaims), len(results.PodErrors), len(results.ExistingNodes)}
	}
	return of(f.Simulate(f.ctx, pods, []*disruption.Candidate{candidate})), func() outcome {
		return of(disruption.SimulateScheduling(f.ctx, f.api, f.Cluster, f.Provisioner, f.Clock, f.Recorder, nil, repairSimulation, candidate))
	}
}

func TestUnseenNodesCountTowardLimits(t *testing.T) {
	for name, tc := range map[string]struct {
		resource corev1.ResourceName
		limit    string
		want     outcome
	}{
		"room for one more": {corev1.ResourceCPU, "36", outcome{launches: 1, seen: 1}},
		"a CPU short":       {corev1.ResourceCPU, "35", outcome{stranded: 1, seen: 1}},
		"a node more":       {resources.Node, "9", outcome{launches: 1, seen: 1}},
		"at the node limit": {resources.Node, "8", outcome{stranded: 1, seen: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			f := assembleScheduling(t, corev1.ResourceList{tc.resource: resource.MustParse(tc.limit)})
			for i := range 8 {
				f.node(fmt.Sprint("full", i), "test-zone-1", podOf("other", 3))
			}
			ours, stock := f.replace(podOf("web", 2))
			f.Expect(ours).To(Equal(tc.want))
			f.Expect(stock).To(Equal(outcome{tc.want.launches, tc.want.stranded, 8}))
		})
	}
}

func TestAPodThatTheShortlistFailsSeesEveryNode(t *testing.T) {
	for name, tc := range map[string]struct {
		pod  *corev1.Pod
		seen int
	}{
		"it fits on the shortlist": {podOf("web", 1), 3},
		"a clash is foreseen":      {podOf("web", 1, apartFrom("other")), 4},
		"it would be stranded":     {podOf("web", 1, beside("last")), 8},
	} {
		t.Run(name, func(t *testing.T) {
			f := assembleScheduling(t, nil)
			for i := range 8 {
				f.node(fmt.Sprint("roomy", i), "test-zone-1", podOf(lo.Ternary(i == 7, "last", "other"), 1))
			}
			ours, _ := f.replace(tc.pod)
			f.Expect(ours).To(Equal(outcome{seen: tc.seen}))
		})
	}
}

func TestALaunchThatNoNodeCouldSpareNeedsNoSecondLook(t *testing.T) {
	for name, rule := range map[string]podChange{"anti-affinity": apartFrom("web"), "a port": withPort, "spread": spread} {
		t.Run(name, func(t *testing.T) {
			f := assembleScheduling(t, nil)
			for i := range 8 {
				f.node(fmt.Sprint("roomy", i), "test-zone-2", podOf("web", 1, withPort))
			}
			ours, stock := f.replace(podOf("web", 1, rule))
			f.Expect(ours).To(Equal(outcome{launches: 1, seen: 3}))
			f.Expect(stock).To(Equal(outcome{launches: 1, seen: 8}))
		})
	}
}

func TestAPodThatIsCrowdedOffTheShortlistSeesEveryNode(t *testing.T) {
	f := assembleScheduling(t, nil)
	for i, app := range []string{"rival", "rival", "rival", "other"} {
		f.node(fmt.Sprint("node", i), "test-zone-1", podOf(app, 1, withMemory("3Gi")))
	}
	f.node("node4", "test-zone-1", podOf("other", 1))
	ours, stock := f.replace(podOf("first", 2, apartFrom("rival")), podOf("second", 1, withMemory("3Gi")))
	f.Expect(ours).To(Equal(outcome{seen: 5}))
	f.Expect(stock).To(Equal(ours))
}

func TestTheShortlistDecidesAsTheWholeClusterWould(t *testing.T) {
	apps, zones := []string{"web", "db", "cache"}, []string{"test-zone-1", "test-zone-2", "test-zone-3", "retired"}
	kinds, shortened := map[outcome]int{}, 0
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		pick := func(from []string) string { return from[r.IntN(len(from))] }
		const nodes = 16
		f := assembleScheduling(t, corev1.ResourceList{resources.Node: resource.MustParse(fmt.Sprint(nodes + r.IntN(2)))})
		least := 1 + r.IntN(3)
		for i := range nodes {
			f.node(fmt.Sprint("node", i), pick(zones), podOf(pick(apps), max(least, 1+r.IntN(3)), lo.Ternary(r.IntN(4) > 0, []podChange{withPort}, nil)...))
		}
		rules := []podChange{func(*corev1.Pod) {}, beside(pick(apps)), apartFrom(pick(apps)), spread, pinned(pick(zones)), withPort}
		// Of different sizes, as upstream orders equal pods by chance.
		pods := lo.Times(1+r.IntN(3), func(i int) *corev1.Pod {
			return podOf(pick(apps), 1+r.IntN(2), rules[r.IntN(len(rules))], withMemory(fmt.Sprint(1+i, "Mi")))
		})
		ours, simulate := f.replaceAgain(pods...)
		shortened += lo.Ternary(ours.seen < simulate().seen, 1, 0)
		// Upstream picks among equally used zones by chance, so ours must be one of the outcomes that it can have.
		var possible []outcome
		for len(possible) < 200 && !slices.Contains(possible, ours) {
			stock := simulate()
			stock.seen = ours.seen
			possible = append(possible, stock)
		}
		f.Expect(possible).To(ContainElement(ours), "seed %d", seed)
		kinds[outcome{launches: min(ours.launches, 1), stranded: min(ours.stranded, 1)}]++
	}
	g := NewWithT(t)
	g.Expect(kinds).To(HaveLen(4), "the seeds must cover moves, launches and stranded pods")
	g.Expect(shortened).To(BeNumerically(">", 10))
}
