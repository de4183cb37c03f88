package decide_test

import (
	"fmt"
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

// loss is that many machines that were ended that long ago. Their faults began 5 minutes before.
func loss(nodes int, ago time.Duration, edits ...func(*nodepool.Loss)) []nodepool.Loss {
	return lo.Times(nodes, func(i int) nodepool.Loss {
		l := nodepool.Loss{Machine: fmt.Sprint("gone", i), At: testutil.Ago(ago), FaultAt: testutil.Ago(ago + 5*minute), Links: 1}
		for _, edit := range edits {
			edit(&l)
		}
		return l
	})
}

func confirmed(l *nodepool.Loss) { l.Confirmed = true }

func rebooted(l *nodepool.Loss) { l.Rebooted = true }

func inChain(links int) func(*nodepool.Loss) { return func(l *nodepool.Loss) { l.Links = links } }

func of(name string) func(*nodepool.Loss) { return func(l *nodepool.Loss) { l.Machine = name } }

func lost(losses ...[]nodepool.Loss) poolEdit {
	return func(p *nodepool.Pool) { p.State = nodepool.State{Ledger: slices.Concat(losses...)} }
}

func retried(p *nodepool.Pool) {
	metav1.SetMetaDataAnnotation(&p.ObjectMeta, v1alpha1.RetryAnnotationKey, "")
}

func podOf(workload string, age time.Duration) machine.Pod {
	return machine.Pod{Workload: workload, CreatedAt: testutil.Now.Add(-age), StartedAt: testutil.Now.Add(-age)}
}

func TestWhatTheGateMustWriteInTheLedger(t *testing.T) {
	type options = []testutil.Option
	preserves := block(v1alpha1.Repair{Preserve: &v1alpha1.Preserve{Nodes: 1}})
	for name, tc := range map[string]struct {
		pool    []poolEdit
		options options
		want    string
	}{
		"a silent node":                    {nil, options{dead, testutil.Repairing()}, "Commit counted"},
		"a confirmed death":                {nil, options{hung, testutil.Repairing()}, "Commit confirmed"},
		"a Ready node":                     {nil, options{flagged, testutil.Repairing()}, "Commit counted"},
		"an empty one that is preserved":   {with(preserves), options{sick, idle, testutil.Repairing()}, "Commit counted"},
		"fenced in another disruption":     {nil, options{dead, testutil.Marked}, "Fence counted"},
		"a reboot":                         {with(rebootWhenSick), options{sick}, "Reboot counted"},
		"a death after it keeps its count": {with(lost(loss(1, minute, of("m"), rebooted))), options{hung, testutil.Repairing()}, "Commit counted"},
		"not a drain that becomes a fence": {with(lost(loss(1, minute, of("m")))), options{dead, testutil.Repairing(), testutil.Deleted}, "Fence"},
		"not the start of a repair":        {nil, options{sick}, "Replace"},
		"not one that never started":       {nil, options{stuck, idle}, "Discard"},
	} {
		t.Run(name, func(t *testing.T) {
			step := decide.Decide(world(tc.pool, append(well(9), newMachine("m", tc.options...))), testutil.Now).Steps[0]
			got := string(step.Action)
			if step.Loss != nil {
				got += lo.Ternary(step.Loss.Confirmed, " confirmed", " counted")
			}
			NewWithT(t).Expect(got).To(Equal(tc.want))
		})
	}
}

// Eight nodes are left of ten, and one of them is dead: with the two that were lost, that is a storm.
func TestUnprovenRepairs(t *testing.T) {
	two := lost(loss(2, 10*minute))
	born := func(age time.Duration, options ...testutil.Option) machines {
		return machines{newMachine("new", append([]testutil.Option{testutil.Healthy(age)}, options...)...)}
	}
	for name, tc := range map[string]struct {
		pool     []poolEdit
		others   machines
		unproven int
	}{
		"none has been born":             {with(two), nil, 2},
		"a new node answers for one":     {with(two), born(minute), 1},
		"a node from before does not":    {with(two), born(20 * minute), 2},
		"nor does one that is unhealthy": {with(two), born(2*minute, testutil.NotReady(minute)), 2},
		"nor one that is still booting":  {with(two), born(0, testutil.Uninitialized(minute)), 2},
		"a count that ended nothing":     {with(lost(loss(1, minute, of("well0")))), nil, 0},
		"nor does a reboot":              {with(lost(loss(2, minute, rebooted))), nil, 0},
		"the debt lasts for an hour":     {with(lost(loss(2, hour-second))), nil, 2},
		"and then lapses":                {with(lost(loss(2, hour))), nil, 0},
		"a retry forgives it":            {with(two, retried), nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			g, w := NewWithT(t), world(tc.pool, slices.Concat(machines{newMachine("m", dead)}, well(7-len(tc.others)), tc.others))
			decided := decide.Decide(w, testutil.Now)
			g.Expect(decided.Pools["pool"].Unproven).To(Equal(tc.unproven))
			g.Expect(summary(decided)).To(HavePrefix(lo.Ternary(tc.unproven == 2, "m Replace on proof", "m Fence")))
		})
	}
}

func TestUnprovenRepairsHoldNoConfirmedDeath(t *testing.T) {
	play(t, 7, []scene{{"it is fenced at once", with(lost(loss(2, 10*minute))), machines{newMachine("m", stopped)}, "m Fence", ""}})
}

func TestRateLimit(t *testing.T) {
	some := func(n int, options ...testutil.Option) machines { return several("m", n, options...) }
	ended := func(n int) poolEdit { return lost(loss(n, 20*minute, rebooted)) }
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
		{"also one under way", with(lost(loss(4, 30*minute, rebooted), loss(1, 20*minute, of("r"), rebooted))), append(some(1, flagged), newMachine("r", midReboot)), "m0 Hold rate_limit", ""},
		{"and a second of one machine", with(reboots, lost(loss(5, 20*minute, rebooted, of("m0")))), some(1, testutil.Condition("Hung", "True", "", 15*minute)), "m0 Hold rate_limit", ""},
		{"so do silent nodes", with(ended(4)), some(2, dead), "m0 Fence, m1 Hold rate_limit", ""},
		{"and those that are not Ready", with(ended(5)), some(1, sick), "m0 Hold rate_limit", ""},
		{"in another disruption", with(ended(4)), some(2, dead, testutil.Marked), "m0 Fence, m1 Hold rate_limit", ""},
		{"or deleted by someone else", with(ended(5)), some(1, dead, testutil.Deleted), "m0 Leave rate_limit", ""},
		{"confirmed deaths pass", with(ended(5)), machines{newMachine("a", hung), newMachine("b", stopped)}, "a Fence, b Fence", ""},
		{"and are not counted", with(lost(loss(9, 20*minute, confirmed))), some(1, flagged), "m0 Replace", ""},
		{"the window has passed", with(lost(loss(5, hour))), some(1, flagged), "m0 Replace", ""},
		{"retry", with(ended(5), retried), some(1, flagged), "m0 Replace", ""},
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
	g.Expect(allowed(with(lost(loss(3, minute))), several("new", 3, testutil.Replacing("gone0")), well(3))).To(Equal(3), "the replacements are older than a request seems")
	late := func(l *nodepool.Loss) { l.BornAt = testutil.Ago(10 * minute) }
	g.Expect(allowed(with(lost(loss(1, minute, late))), several("m", 6, dead))).To(Equal(3), "one that came in the trouble was lost")
	g.Expect(allowed(nil, several("m", 1, dead), several("new", 40, testutil.Healthy(minute)))).To(Equal(20), "the pool has grown")
}
