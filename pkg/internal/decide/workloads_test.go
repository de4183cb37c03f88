package decide_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

type (
	pods    = []*corev1.Pod
	podEdit = func(*corev1.Pod)
)

// replica is a Ready pod of the StatefulSet that its name begins with.
func replica(name, node string, edits ...podEdit) *corev1.Pod {
	set, _, _ := strings.Cut(name, "-")
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: name, CreationTimestamp: testutil.Ago(24 * hour),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: set, Controller: new(true)}},
		},
		Spec:   corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func unready(pod *corev1.Pod) { pod.Status.Conditions = nil }

func protected(pod *corev1.Pod) {
	pod.Annotations = map[string]string{v1.DoNotDisruptAnnotationKey: "true"}
}

func toleratesAll(pod *corev1.Pod) {
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

func grace(d time.Duration) podEdit {
	return func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(d.Seconds())) }
}

func deleted(ago, grace time.Duration) podEdit {
	return func(pod *corev1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(testutil.Ago(ago-grace)), new(int64(grace.Seconds()))
	}
}

// remade is a successor that is not Ready. It has run for that long, if at all.
func remade(running time.Duration) podEdit {
	return func(pod *corev1.Pod) {
		pod.CreationTimestamp, pod.Status.Conditions = testutil.Ago(20*minute), nil
		if running > 0 {
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: testutil.Ago(running)}}}}
		}
	}
}

// pdb covers the pods of one StatefulSet that starts them together.
func pdb(set string, desired, expected int) machine.PDB {
	return machine.PDB{Name: "ns/" + set, Desired: desired, Expected: expected}
}

func ordered(b machine.PDB) machine.PDB {
	b.Ordered = map[string]int{strings.TrimPrefix(b.Name, "ns/"): 0}
	return b
}

// tookFrom stores that repair began to take from the three pods of db half an hour ago.
func tookFrom(shortFor time.Duration) poolEdit {
	return func(p *nodepool.Pool) {
		o := nodepool.Outage{Since: testutil.Ago(30 * minute), Pods: 3, ShortSince: testutil.Ago(shortFor)}
		p.State = nodepool.State{Outages: map[string]nodepool.Outage{"ns/db": o}}
	}
}

// draining is a machine that repair deleted that long ago.
func draining(ago time.Duration) testutil.Option {
	return func(m *machine.Machine) {
		m.Claim.DeletionTimestamp = new(testutil.Ago(ago))
		machine.RepairOf.Set(m.Claim, machine.Repair{StartedAt: testutil.Ago(ago)})
	}
}

// podScene is a scene with pods. takes lists what its steps delete, with the grace of each.
type podScene struct {
	name             string
	pool             []poolEdit
	machines         machines
	pdbs             []machine.PDB
	pods             pods
	want, takes, why string
}

func (s podScene) world() decide.World {
	w := world(s.pool, slices.Concat(s.machines, well(30)))
	for _, m := range w.Machines {
		if m.Load != nil && m.Node != nil {
			here := lo.Filter(s.pods, func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName == m.Node.Name })
			*m.Load = machine.LoadOf(m.Node, here, false, m.Load.Local)
		}
	}
	for _, b := range s.pdbs {
		b.Pods = lo.Filter(s.pods, func(pod *corev1.Pod, _ int) bool { return strings.HasPrefix(machine.PodName(pod), b.Name+"-") })
		w.PDBs = append(w.PDBs, b)
	}
	return w
}

func playPods(t *testing.T, scenes []podScene) {
	for _, s := range scenes {
		t.Run(s.name, func(t *testing.T) {
			g, decided := NewWithT(t), decide.Decide(s.world(), testutil.Now)
			g.Expect(summary(decided)).To(Equal(s.want))
			var takes, whys []string
			for _, step := range decided.Steps {
				whys = append(whys, step.Why())
				for _, e := range step.Evictions {
					takes = append(takes, fmt.Sprint(e.Pod.Name, " ", e.Grace))
				}
			}
			g.Expect(strings.Join(takes, ", ")).To(Equal(s.takes))
			g.Expect(strings.Join(whys, "\n")).To(ContainSubstring(s.why))
		})
	}
}

var (
	quorum     = []machine.PDB{pdb("db", 2, 3)}
	allowsNone = []machine.PDB{pdb("db", 3, 3)}
)

func TestReplicasOfSilentNodes(t *testing.T) {
	a, b, c := newMachine("a", dead), newMachine("b", dead), newMachine("c", dead)
	both := pods{replica("db-0", "a"), replica("db-1", "b"), replica("db-2", "well0")}
	took, inOrder := with(tookFrom(0)), []machine.PDB{ordered(quorum[0])}
	after := func(first ...*corev1.Pod) pods { return append(first, both[1:]...) }
	playPods(t, []podScene{
		{"one machine at a time", nil, machines{a, b}, quorum, both, "a Fence, b Hold replicas", "", "ns/db has a replica down, and its pods here may still serve, until the pod db-0 is Ready or you stop the instance"},
		{"within the budget", nil, machines{a, b}, []machine.PDB{pdb("db", 1, 3)}, both, "a Fence, b Fence", "", ""},
		{"with no budget", nil, machines{a, b}, nil, both, "a Fence, b Fence", "", ""},
		{"confirmed deaths", nil, machines{newMachine("a", hung), newMachine("b", stopped)}, quorum, both, "a Fence, b Fence", "", ""},
		{"whoever deleted them", nil, machines{newMachine("a", dead, testutil.Deleted), newMachine("b", dead, testutil.Deleted)}, quorum, both, "a Fence, b Leave replicas", "", ""},
		{
			"though Kubernetes has deleted both pods", nil, machines{newMachine("a", dead, testutil.Deleted), newMachine("b", dead, testutil.Deleted)}, quorum,
			pods{replica("db-0", "a", deleted(hour, minute)), replica("db-1", "b", deleted(hour, minute)), both[2]}, "a Fence, b Leave replicas", "", "",
		},
		{"two under way", nil, machines{newMachine("a", dead, testutil.Repairing()), newMachine("b", dead, testutil.Repairing())}, quorum, both, "a Commit, b CallOff replicas", "", ""},
		{"the first is not made yet", took, machines{b}, quorum, after(), "b Hold replicas", "", "its missing pod is made"},
		{"or has no node", took, machines{b}, quorum, after(replica("db-0", "", remade(0))), "b Hold replicas", "", "db-0 is Ready"},
		{"or never gets Ready", took, machines{b}, quorum, after(replica("db-0", "well1", remade(15*minute))), "b Hold replicas", "", ""},
		{"once it is back", took, machines{b}, allowsNone, after(replica("db-0", "well1")), "b Fence", "", ""},
		{"a pod that repair did not take", nil, machines{b}, quorum, after(replica("db-0", "", remade(0))), "b Fence", "", ""},
		{"scaled down since", took, machines{b}, []machine.PDB{pdb("db", 2, 2)}, after(), "b Fence", "", ""},
		{"perhaps scaled down", with(tookFrom(5*minute - second)), machines{b}, []machine.PDB{pdb("db", 2, 0)}, after(), "b Hold replicas", "", ""},
		{"surely scaled down", with(tookFrom(5 * minute)), machines{b}, []machine.PDB{pdb("db", 2, 0)}, after(), "b Fence", "", ""},
		{
			"a member may only be catching up", took, machines{b, c}, quorum,
			pods{replica("db-0", "well0", remade(5*minute-second)), both[1], replica("db-2", "c")}, "b Hold replicas, c Hold replicas", "", "",
		},
		{
			"a lost quorum is not waited for", took, machines{b, c}, quorum,
			pods{replica("db-0", "well0", remade(5*minute)), both[1], replica("db-2", "c")}, "b Fence, c Hold replicas", "", "",
		},
		{
			"nor are two successors by each other", took, machines{a, b}, quorum,
			pods{replica("db-0", "a", remade(0)), replica("db-1", "b", remade(0)), both[2]}, "a Fence, b Hold replicas", "", "",
		},
		{"the lower ordinal goes first", nil, machines{a, b}, inOrder, pods{replica("db-1", "a"), replica("db-0", "b"), both[2]}, "a Hold replicas, b Fence", "", ""},
		{
			"unless repair may not touch it", nil, machines{a, newMachine("b", dead, vetoed)}, inOrder,
			pods{replica("db-1", "a"), replica("db-0", "b"), both[2]}, "a Fence, b Hold veto", "", "",
		},
		{"even before a successor", took, machines{a, b}, inOrder, pods{replica("db-1", "a", remade(0)), replica("db-0", "b"), both[2]}, "a Hold replicas, b Fence", "", ""},
		{"it does not wait for a pod that waits for it", took, machines{a}, inOrder, pods{both[0], both[2]}, "a Fence", "", ""},
		{
			"a gap that the order explains is no scale-down", with(tookFrom(hour)), machines{c}, []machine.PDB{ordered(pdb("db", 2, 0))},
			pods{replica("db-0", "well0", unready), replica("db-2", "c")}, "c Hold replicas", "", "",
		},
		{"but does for a lower one", took, machines{b}, inOrder, after(), "b Hold replicas", "", ""},
		{
			"two sets in opposite order", nil, machines{a, b}, []machine.PDB{inOrder[0], ordered(pdb("mq", 2, 3))},
			append(pods{replica("mq-1", "a"), replica("mq-0", "b"), replica("mq-2", "well0")}, both...), "a Fence, b Hold replicas", "", "",
		},
	})
}

func TestProbationHasNoSayInTheReplicaRule(t *testing.T) {
	b, c := newMachine("b", dead), newMachine("c", dead)
	hasty := block(v1alpha1.Repair{Probation: "10s"})
	playPods(t, []podScene{
		{
			"a member may only be catching up", with(hasty, tookFrom(0)), machines{b, c}, quorum,
			pods{replica("db-0", "well0", remade(minute)), replica("db-1", "b"), replica("db-2", "c")}, "b Hold replicas, c Hold replicas", "", "",
		},
		{
			"a missing one may yet be made", with(hasty, tookFrom(minute)), machines{b}, []machine.PDB{pdb("db", 2, 0)},
			pods{replica("db-1", "b"), replica("db-2", "well0")}, "b Hold replicas", "", "",
		},
	})
}

func TestNoOutageBeginsBeforeTheProof(t *testing.T) {
	for want, all := range map[string]machines{
		"a Replace on proof": {newMachine("a", dead)},
		"a Await":            {newMachine("a", dead, testutil.Repairing("new")), newMachine("new", testutil.Unregistered(second))},
	} {
		scene := podScene{pool: with(storming(nodepool.Storm{})), machines: all, pdbs: quorum, pods: pods{replica("db-0", "a")}}
		g, decided := NewWithT(t), decide.Decide(scene.world(), testutil.Now)
		g.Expect(summary(decided)).To(Equal(want))
		g.Expect(decided.Pools["pool"].State.Outages).To(BeEmpty(), want)
	}
}

func TestReplicasInADrain(t *testing.T) {
	a, b := newMachine("a", sick, draining(hour)), newMachine("b", sick, draining(hour))
	third, one := replica("db-2", "well0"), with(budget("1"))
	playPods(t, []podScene{
		{"a lone replica leaves", nil, machines{a}, []machine.PDB{pdb("db", 1, 1)}, pods{replica("db-0", "a")}, "a Force", "db-0 30s", ""},
		{"one after the other", nil, machines{a, b}, quorum, pods{replica("db-0", "a", protected), replica("db-1", "b", protected), third}, "a Force, b Leave replicas", "db-0 30s", ""},
		{"on one node too", nil, machines{a}, quorum, pods{replica("db-1", "a", protected), replica("db-0", "a", protected), third}, "a Force", "db-0 30s", ""},
		{"that are not Ready", nil, machines{a, b}, quorum, pods{replica("db-0", "a", unready), replica("db-1", "b", unready), third}, "a Force, b Leave replicas", "db-0 30s", ""},
		{"while the first stops", nil, machines{a, b}, quorum, pods{replica("db-0", "a", deleted(0, minute)), replica("db-1", "b", unready), third}, "a Leave, b Leave replicas", "", ""},
		{"a Ready pod needs all others Ready", nil, machines{a}, quorum, pods{replica("db-0", "a"), replica("db-1", "well1", unready), third}, "a Leave replicas", "", "or you delete its pods here yourself"},
		{"and there", nil, machines{a}, quorum, pods{replica("db-0", "a"), third}, "a Leave replicas", "", ""},
		{
			"pods that do not stop still serve", nil, machines{a, b}, quorum,
			pods{replica("db-0", "a", deleted(hour, minute)), replica("db-1", "b", deleted(hour, minute)), third}, "a Force, b Leave replicas", "", "no drain can stop its last 1 pod",
		},
		{
			"a drain lends its slot to the node that it waits for", one, machines{a, newMachine("b", sick), newMachine("c", sick)}, quorum,
			pods{replica("db-0", "a"), replica("db-1", "b", unready), third}, "a Leave replicas, b Replace, c Hold budget", "", "",
		},
		{
			"a lower ordinal does not wait for a pod that will not stop", nil, machines{a, b}, []machine.PDB{ordered(quorum[0])},
			pods{replica("db-1", "a", deleted(hour, minute)), replica("db-0", "b", unready), third}, "a Leave replicas, b Force", "db-0 30s", "",
		},
		{
			"a drain with no deadline lends its slot in the end", one, machines{newMachine("a", draining(10*minute)), newMachine("b", sick), newMachine("c", sick)}, nil,
			pods{replica("job-0", "a", protected)}, "a Leave, b Replace, c Hold budget", "", "",
		},
		{
			"any long drain does to a node with no workload", with(budget("1"), block(v1alpha1.Repair{TerminationGracePeriod: v1alpha1.Never})),
			machines{newMachine("a", sick, draining(10*minute)), newMachine("b", sick), newMachine("c", sick)}, nil,
			pods{replica("job-0", "a", protected), replica("job-1", "b")}, "a Leave, b Hold budget, c Replace", "", "",
		},
		{
			"but no sooner", one, machines{newMachine("a", draining(10*minute-second)), newMachine("b", sick)}, nil,
			pods{replica("job-0", "a", protected)}, "a Leave, b Hold budget", "", "",
		},
		{"and to no other", one, machines{a, newMachine("b", sick)}, quorum, pods{replica("db-0", "a"), replica("db-1", "b")}, "a Leave replicas, b Hold budget", "", ""},
	})
}

func TestForceNeedsAPresentFault(t *testing.T) {
	job := func(edits ...podEdit) pods { return pods{replica("job-0", "m", append(edits, protected)...)} }
	m := func(options ...testutil.Option) machines { return machines{newMachine("m", options...)} }
	never := with(block(v1alpha1.Repair{TerminationGracePeriod: v1alpha1.Never}))
	blips := testutil.Stored(machine.HistoryOf, machine.History{"Ready": {Status: "True", At: testutil.Ago(20 * minute), Changes: slices.Repeat([]metav1.Time{testutil.Ago(20 * minute)}, 6)}})
	ownBound := func(m *machine.Machine) { m.Claim.Spec.TerminationGracePeriod = &metav1.Duration{Duration: 2 * minute} }
	playPods(t, []podScene{
		{"for the whole period", nil, m(sick, draining(10*minute-second)), nil, job(grace(hour)), "m Leave", "", "until 2030-01-07T12:00:01Z"},
		{"then its grace, up to as long again", nil, m(sick, draining(10*minute)), nil, job(grace(hour)), "m Force", "job-0 10m0s", ""},
		{"and at least a second", nil, m(sick, draining(hour)), nil, job(grace(0)), "m Force", "job-0 1s", ""},
		{"which is not cut short", nil, m(sick, draining(19*minute)), nil, job(deleted(9*minute, 10*minute)), "m Leave", "", ""},
		{"an evicted pod has as long", nil, m(sick, draining(20*minute-second)), nil, job(deleted(19*minute, hour)), "m Leave", "", ""},
		{"and no longer", nil, m(sick, draining(20*minute)), nil, job(deleted(19*minute, hour)), "m Force", "job-0 1s", ""},
		{"well again", nil, m(draining(hour)), nil, job(), "m Leave", "", "with no deadline"},
		{"it only flapped", nil, m(blips, draining(15*minute)), nil, job(), "m Leave", "", "with no deadline"},
		{"sick anew", nil, m(testutil.NotReady(14*minute), draining(hour)), nil, job(), "m Leave", "", "until 2030-01-07T12:01:00Z"},
		{"vetoed", nil, m(sick, draining(hour), vetoed), nil, job(), "m Leave veto", "", ""},
		{"paused", with(paused), m(sick, draining(hour)), nil, job(), "m Leave paused", "", ""},
		{"requested", nil, m(flagged, draining(10*minute)), nil, job(), "m Force", "job-0 30s", ""},
		{"Never", never, m(sick, draining(1000*hour)), nil, job(), "m Leave", "", "with no deadline"},
		{"the NodeClaim's own bound, as for drift", never, m(ownBound, draining(2*minute)), nil, job(grace(hour)), "m Force", "job-0 2m0s", ""},
		{"a pod that no drain moves is protected too", nil, m(sick, draining(minute)), nil, job(toleratesAll), "m Leave", "", ""},
		{"until the deadline", nil, m(sick, draining(hour)), nil, job(toleratesAll), "m Force", "", "no drain can stop"},
		{"unless nothing protects it", nil, m(sick, draining(0)), nil, pods{replica("job-0", "m", toleratesAll)}, "m Force", "", ""},
	})
}

func TestOverridesAreNamed(t *testing.T) {
	s := podScene{
		machines: machines{newMachine("m", sick, draining(hour))}, pdbs: []machine.PDB{pdb("db", 1, 1), pdb("web", 0, 1)},
		pods: pods{replica("db-0", "m"), replica("job-0", "m", protected), replica("web-0", "m")},
	}
	NewWithT(t).Expect(decide.Decide(s.world(), testutil.Now).Steps[0].Overrides).To(ConsistOf(
		v1alpha1.Override{Pod: "ns/db-0", Protection: "PodDisruptionBudget db", Time: testutil.Ago(0)},
		v1alpha1.Override{Pod: "ns/job-0", Protection: v1.DoNotDisruptAnnotationKey, Time: testutil.Ago(0)},
	))
}

func TestAnOutageIsStoredUntilItsPodIsBack(t *testing.T) {
	g := NewWithT(t)
	outages := func(s podScene) map[string]nodepool.Outage {
		s.pdbs, s.pods = quorum, append(s.pods, replica("db-1", "well1"), replica("db-2", "well2"))
		return decide.Decide(s.world(), testutil.Now).Pools["pool"].State.Outages
	}
	g.Expect(outages(podScene{machines: machines{newMachine("a", dead)}, pods: pods{replica("db-0", "a")}})).
		To(HaveKeyWithValue("ns/db", nodepool.Outage{Since: testutil.Ago(0), Pods: 3}))
	g.Expect(outages(podScene{machines: machines{newMachine("a", sick, testutil.Repairing())}, pods: pods{replica("db-0", "a")}})).To(HaveLen(1))
	g.Expect(outages(podScene{pool: with(tookFrom(0))})).To(HaveLen(1))
	g.Expect(outages(podScene{pool: with(tookFrom(0)), pods: pods{replica("db-0", "well0", remade(0))}})).To(HaveLen(1))
	g.Expect(outages(podScene{pool: with(tookFrom(0)), pods: pods{replica("db-0", "well0")}})).To(BeEmpty())
}

func TestRebootsDoNoHarm(t *testing.T) {
	asked := func(ago time.Duration, reason string) testutil.Option {
		return func(m *machine.Machine) {
			testutil.ClaimCondition(v1.ConditionTypeRebooting, lo.Ternary(reason == v1.RebootReasonFailed, metav1.ConditionFalse, metav1.ConditionTrue), ago)(m)
			m.Claim.Status.Conditions[len(m.Claim.Status.Conditions)-1].Reason = reason
			testutil.Stored(machine.Reboots, []metav1.Time{testutil.Ago(ago)})(m)
			testutil.Annotated(v1.RebootTerminationGracePeriodAnnotationKey, "10m")(m)
		}
	}
	begun, failed := asked(minute, v1.RebootReasonRequested), asked(0, v1.RebootReasonFailed)
	lost := func(m *machine.Machine) { midReboot(m); failed(m); dead(m) }
	reboots, two := with(rebootWhenSick), pods{replica("db-0", "a"), replica("db-1", "b"), replica("db-2", "well0")}
	oneDown := pods{two[0], replica("db-1", "well1", unready), two[2]}
	a := func(options ...testutil.Option) machines { return machines{newMachine("a", options...)} }
	playPods(t, []podScene{
		{"one replica at a time", reboots, machines{newMachine("a", sick), newMachine("b", sick)}, quorum, two, "a Reboot, b Hold replicas", "", ""},
		{"until it is back", reboots, machines{newMachine("a", sick, begun), newMachine("b", sick)}, quorum, two, "b Hold replicas", "", ""},
		{"a replica may be down during the drain", reboots, a(sick, begun), quorum, oneDown, "", "", ""},
		{"but not at its end", reboots, a(sick, asked(10*minute-10*second, v1.RebootReasonRequested)), quorum, oneDown, "a CallOff replicas", "", ""},
		{"well again", reboots, a(begun), nil, nil, "a CallOff", "", "recovered"},
		{"vetoed", reboots, a(sick, begun, vetoed), nil, nil, "a CallOff veto", "", ""},
		{"dead meanwhile", reboots, a(dead, begun), nil, nil, "a CallOff", "", "no longer the repair"},
		{"too late", reboots, a(asked(minute, v1.RebootReasonIssued), vetoed), nil, nil, "", "", ""},
		{"what rode it is recorded", reboots, a(asked(minute, v1.RebootReasonIssued)), nil, pods{replica("job-0", "a", protected)}, "a Force", "", "protected pods"},
		{"not issued", reboots, a(sick, failed), nil, nil, "a Replace", "", ""},
		{"not issued, and well again", reboots, a(failed), nil, nil, "", "", ""},
		{"not back", reboots, a(lost), nil, nil, "a Fence", "", ""},
		{"not back, and vetoed", reboots, a(lost, vetoed), nil, nil, "a Hold veto", "", ""},
		{"not back, and disabled", with(mode(v1alpha1.ModeDisabled)), a(lost), nil, nil, "a Hold disabled", "", ""},
		{"not back, and no budget", with(budget("0")), a(lost), nil, nil, "a Hold budget", "", ""},
		{"not back, in a storm", with(storming(nodepool.Storm{})), a(lost), nil, nil, "a Replace on proof", "", ""},
	})
}
