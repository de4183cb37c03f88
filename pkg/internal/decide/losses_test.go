package decide_test

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

var (
	// flagged makes a machine due while it is still Ready.
	flagged   = testutil.Annotated(v1alpha1.RequestedAnnotationKey, "flagged")
	midReboot = func(m *machine.Machine) {
		testutil.ClaimCondition(v1.ConditionTypeRebooting, metav1.ConditionTrue, 20*minute)(m)
		testutil.ClaimCondition(v1.ConditionTypeInitialized, metav1.ConditionUnknown, 20*minute)(m)
		testutil.Stored(machine.Reboots, []metav1.Time{testutil.Ago(20 * minute)})(m)
		testutil.Annotated(v1.RebootPreBootIDAnnotationKey, "boot")(m)
		delete(m.Node.Labels, v1.NodeInitializedLabelKey)
	}
)

// loss is a batch that was ended that long ago. Its fault began 5 minutes before, and it was gone a minute after.
func loss(nodes int, ago time.Duration, edits ...func(*nodepool.Loss)) nodepool.Loss {
	at := testutil.Ago(ago)
	b := nodepool.Loss{At: at, Through: at, StartedAt: at, FaultAt: testutil.Ago(ago + 5*minute), GoneAt: testutil.Ago(ago - minute), Nodes: nodes}
	for _, edit := range edits {
		edit(&b)
	}
	return b
}

func proven(b *nodepool.Loss) { b.Proven = b.Nodes }

func unconfirmed(b *nodepool.Loss) { b.Unconfirmed, b.Proven = b.Nodes, b.Nodes }

func inChain(links int, workloads ...string) func(*nodepool.Loss) {
	return func(b *nodepool.Loss) { b.Chain = machine.Chain{Links: links, Workloads: workloads} }
}

func lost(batches ...nodepool.Loss) poolEdit {
	return func(p *nodepool.Pool) {
		p.State = nodepool.State{Losses: nodepool.Losses{Batches: batches}}
	}
}

func retried(p *nodepool.Pool) {
	metav1.SetMetaDataAnnotation(&p.ObjectMeta, v1alpha1.RetryAnnotationKey, "")
}

func deletedFor(reason v1alpha1.TerminationReason) testutil.Option {
	return func(m *machine.Machine) {
		testutil.Deleted(m)
		machine.CauseOf.Set(m.Claim, machine.Cause{Reason: reason})
	}
}

func podOf(workload string, age time.Duration) machine.Pod {
	return machine.Pod{Workload: workload, CreatedAt: testutil.Now.Add(-age), StartedAt: testutil.Now.Add(-age)}
}

func TestWhatCountsAsALoss(t *testing.T) {
	type options = []testutil.Option
	for name, tc := range map[string]struct {
		options        options
		nodes, counted int
		faultAgo       time.Duration
	}{
		"a silent node":                   {options{dead, testutil.Repairing(), testutil.Deleted}, 1, 1, 0},
		"a confirmed death":               {options{hung, testutil.Stored(machine.RepairOf, machine.Repair{StartedAt: testutil.Ago(0), Confirmed: true}), testutil.Deleted}, 1, 0, 0},
		"a Ready node":                    {options{flagged, testutil.Repairing(), testutil.Deleted}, 1, 1, 0},
		"fenced in another disruption":    {options{dead, deletedFor(v1alpha1.ReasonUnhealthy)}, 1, 1, 0},
		"a reboot":                        {options{midReboot}, 0, 1, 20 * minute},
		"a reboot that failed, once":      {options{dead, midReboot, deletedFor(v1alpha1.ReasonRebootFailed)}, 1, 1, 20 * minute},
		"not one that is only in repair":  {options{dead, testutil.Repairing()}, 0, 0, 0},
		"not one that stock has removed":  {options{deletedFor(v1alpha1.ReasonEmpty)}, 0, 0, 0},
		"not one that never started":      {options{stuck, deletedFor(v1alpha1.ReasonInitializationTimeout)}, 0, 0, 0},
		"not a replacement that has gone": {options{sick, testutil.Replacing("well0"), deletedFor(v1alpha1.ReasonUnhealthy)}, 0, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			g, w := NewWithT(t), world(nil, append(well(9), newMachine("m", tc.options...)))
			for range 2 { // a second look counts nothing twice
				state := decide.Decide(w, testutil.Now).Pools["pool"].State
				all := state.Losses.Batches
				b := lo.FirstOr(all, nodepool.Loss{FaultAt: testutil.Ago(0)})
				g.Expect(lo.SumBy(all, func(b nodepool.Loss) int { return b.Nodes })).To(Equal(tc.nodes))
				g.Expect(lo.SumBy(all, func(b nodepool.Loss) int { return b.Unconfirmed })).To(Equal(tc.counted))
				g.Expect(testutil.Now.Sub(b.FaultAt.Time)).To(Equal(tc.faultAgo))
				w.Pools["pool"].State = state
			}
		})
	}
}

func TestManyLossesAreMergedAndStillCounted(t *testing.T) {
	all := lo.Times(200, func(i int) nodepool.Loss { return loss(1, 50*minute-time.Duration(i)*10*second, unconfirmed) })
	pool := decide.Decide(world(with(lost(all...)), well(9)), testutil.Now).Pools["pool"]
	NewWithT(t).Expect([]int{len(pool.State.Losses.Batches), pool.RateLimit.Ended}).To(Equal([]int{40, 200}))
}

// Eight nodes are left of ten, and one of them is dead: with the two that were lost, that is a storm.
func TestCredit(t *testing.T) {
	two, waiting := lost(loss(2, 10*minute, inChain(1, "db"))), []machine.Pod{podOf("web", 10*minute)}
	born := func(age time.Duration, options ...testutil.Option) machines {
		return machines{newMachine("new", append([]testutil.Option{testutil.Healthy(age)}, options...)...)}
	}
	for name, tc := range map[string]struct {
		pool        []poolEdit
		others      machines
		unscheduled []machine.Pod
		unproven    int
	}{
		"their pods wait":                    {with(two), nil, waiting, 2},
		"their workload waits from before":   {with(two), nil, []machine.Pod{podOf("db", hour)}, 2},
		"their workload waits from later":    {with(two), nil, []machine.Pod{podOf("db", minute)}, 2},
		"only other pods wait":               {with(two), nil, []machine.Pod{podOf("web", hour), podOf("web", minute)}, 0},
		"no pod waits":                       {with(two), nil, nil, 0},
		"a static pool wants nodes":          {with(two, static), nil, nil, 2},
		"a new node answers for one":         {with(two), born(minute), waiting, 1},
		"and for one batch only":             {with(lost(loss(1, 11*minute), loss(1, 10*minute))), born(minute), waiting, 1},
		"a node from before does not":        {with(two), born(20 * minute), waiting, 2},
		"nor does one that is unhealthy":     {with(two), born(2*minute, testutil.NotReady(minute)), waiting, 2},
		"nor one that is still booting":      {with(two), born(0, testutil.Uninitialized(minute)), waiting, 2},
		"what is proven stays so":            {with(lost(loss(2, 10*minute, proven))), nil, waiting, 0},
		"the debt lasts until backoff.max":   {with(lost(loss(2, hour-second)), static), nil, nil, 2},
		"and then lapses":                    {with(lost(loss(2, hour)), static), nil, nil, 0},
		"a retry forgives it before its end": {with(two, retried), nil, waiting, 0},
	} {
		t.Run(name, func(t *testing.T) {
			g, w := NewWithT(t), world(tc.pool, slices.Concat(machines{newMachine("m", dead)}, well(7-len(tc.others)), tc.others))
			w.Unscheduled = tc.unscheduled
			decided := decide.Decide(w, testutil.Now)
			g.Expect(decided.Pools["pool"].Unproven).To(Equal(tc.unproven))
			g.Expect(summary(decided)).To(HavePrefix(lo.Ternary(tc.unproven == 2, "m Replace on proof", "m Fence")))
		})
	}
}

func TestPodsProveARepairAfterProbation(t *testing.T) {
	for placed, want := range map[time.Duration]int{5*minute - second: 0, 5 * minute: 2} {
		b := loss(2, 10*minute, func(b *nodepool.Loss) { b.PlacedSince = testutil.Ago(placed) })
		state := decide.Decide(world(with(lost(b)), well(8)), testutil.Now).Pools["pool"].State
		NewWithT(t).Expect(state.Losses.Batches[0].Proven).To(Equal(want))
	}
}

func TestRateLimit(t *testing.T) {
	some := func(n int, options ...testutil.Option) machines { return several("m", n, options...) }
	ended := func(n int) poolEdit {
		return func(p *nodepool.Pool) { lost(loss(0, 20*minute, func(b *nodepool.Loss) { b.Unconfirmed = n }))(p) }
	}
	limit := func(nodes string) poolEdit {
		return block(v1alpha1.Repair{RateLimit: &v1alpha1.RateLimit{Nodes: new(intstr.Parse(nodes))}})
	}
	reboots := block(v1alpha1.Repair{Policies: []v1alpha1.Policy{{ConditionType: "Hung", ConditionStatus: "True", Action: v1alpha1.ActionReboot}}})
	wedged := testutil.Condition("Hung", "True", "", hour)
	underWay := machines{newMachine("old", flagged, testutil.Repairing("new")), newMachine("new", testutil.Healthy(0), testutil.Replacing("old"))}
	play(t, 8, []scene{
		{"below it", with(ended(4)), some(1, flagged), "m0 Replace", ""},
		{"at it", with(ended(5)), some(1, flagged), "m0 Hold rate_limit", "5 nodes within 1h is reached, until 2030-01-07T12:40:00Z"},
		{"one plan stays within it", with(ended(4)), some(2, flagged), "m0 Replace, m1 Hold rate_limit", ""},
		{"reboots count", with(reboots, ended(4)), some(2, wedged), "m0 Reboot, m1 Hold rate_limit", ""},
		{"also one under way", with(lost(loss(0, 30*minute, func(b *nodepool.Loss) { b.Unconfirmed = 4 }))), append(some(1, flagged), newMachine("r", midReboot)), "m0 Hold rate_limit", ""},
		{"so do silent nodes", with(ended(4)), some(2, dead), "m0 Fence, m1 Hold rate_limit", ""},
		{"and those that are not Ready", with(ended(5)), some(1, sick), "m0 Hold rate_limit", ""},
		{"in another disruption", with(ended(4)), some(2, dead, testutil.Marked), "m0 Fence, m1 Hold rate_limit", ""},
		{"or deleted by someone else", with(ended(5)), some(1, dead, testutil.Deleted), "m0 Leave rate_limit", ""},
		{"confirmed deaths pass", with(ended(5)), machines{newMachine("a", hung), newMachine("b", stopped)}, "a Fence, b Fence", ""},
		{"and are not counted", with(lost(loss(9, 20*minute, proven))), some(1, flagged), "m0 Replace", ""},
		{"the window has passed", with(lost(loss(5, hour, unconfirmed))), some(1, flagged), "m0 Replace", ""},
		{"retry", with(ended(5), retried), some(1, flagged), "m0 Replace", ""},
		{"what ends in the second of a retry", with(limit("1"), retried), append(some(1, flagged), newMachine("old", testutil.Repairing(), testutil.Deleted)), "old Leave, m0 Hold rate_limit", ""},
		{"a percentage allows three", with(limit("1%"), ended(2)), some(2, flagged), "m0 Replace, m1 Hold rate_limit", ""},
		{"a count is exact", with(limit("1")), some(2, flagged), "m0 Replace, m1 Hold rate_limit", ""},
		{"zero", with(limit("0")), some(1, flagged), "m0 Hold rate_limit", "until it is raised"},
		{"a repair under way counts", with(ended(4)), append(some(1, flagged), underWay...), "old Commit, m0 Hold rate_limit", ""},
		{"and is checked again at its end", with(ended(5)), underWay, "old CallOff rate_limit", ""},
	})
}

func TestThePoolsSizeIsFromBeforeItsTrouble(t *testing.T) {
	allowed := func(pool []poolEdit, all ...machines) int {
		return decide.Decide(world(pool, slices.Concat(all...)), testutil.Now).Pools["pool"].RateLimit.Allowed
	}
	g, standIns := NewWithT(t), several("new", 8, testutil.Healthy(minute))
	g.Expect(allowed(nil, several("m", 8, dead), standIns)).To(Equal(4), "new nodes have been launched for the pods of silent ones")
	g.Expect(allowed(with(lost(loss(5, 10*minute))), several("m", 1, dead), well(6))).To(Equal(6), "the pods of the lost ones fitted elsewhere")
	g.Expect(allowed(nil, several("m", 1, dead), several("new", 40, testutil.Healthy(minute)))).To(Equal(20), "the pool has grown")
}
