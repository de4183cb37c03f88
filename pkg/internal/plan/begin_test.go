package plan_test

import (
	"errors"
	"fmt"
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

func TestBeginning(t *testing.T) {
	setback := func(in time.Duration) model.Option {
		return func(m *plan.Machine) {
			m.Setback = &plan.Setback{Why: "no room", RetryAt: model.Now.Add(in), Due: true}
		}
	}
	request := model.Annotated(v1alpha1.RequestedAnnotationKey, "noisy")
	invalid := func(p *plan.Pool) { p.Invalid = errors.New("reasonRegex") }
	urgent := block(v1alpha1.Repair{Policies: []v1alpha1.Policy{{ConditionType: "Gpu", ConditionStatus: "False", Priority: 1}}})
	play(t, 20, []scene{
		{"all well", nil, machines{machine("m", model.Uninitialized(minute))}, "", ""},
		{"tolerated", nil, machines{machine("m", model.Silent(5*minute-second))}, "m Wait", "due at 2030-01-07T12:00:01Z"},
		{"dead", nil, machines{machine("m", model.Silent(5*minute))}, "m Fence", ""},
		{"sick", nil, machines{machine("m", sick)}, "m Replace", "a drain of at most 10m"},
		{"reboot", with(rebootWhenSick), machines{machine("m", sick)}, "m Reboot", ""},
		{"stuck and idle", nil, machines{machine("m", stuck, idle)}, "m Discard", ""},
		{"stuck with workload", nil, machines{machine("m", stuck)}, "m Replace", ""},
		{"requested", nil, machines{machine("m", request)}, "m Replace", ""},
		{"requested, with no budget", with(budget("0")), machines{machine("m", request)}, "m Hold budget", ""},
		{"vetoed", nil, machines{machine("m", dead, request, vetoed)}, "m Hold veto", "do-not-repair"},
		{"vetoed before joining", nil, machines{machine("m", model.Unregistered(hour), vetoed)}, "m Hold veto", ""},
		{"dry run", with(mode(v1alpha1.ModeDryRun), budget("1")), machines{machine("a", dead), machine("b", dead)}, "a Fence dry, b Hold budget dry", ""},
		{"disabled", with(mode(v1alpha1.ModeDisabled)), machines{machine("m", dead)}, "m Hold disabled", ""},
		{"invalid", with(mode(v1alpha1.ModeDisabled), invalid), machines{machine("m", dead)}, "m Hold invalid", "reasonRegex"},
		{"no block", with(noBlock), machines{machine("m", dead, request)}, "", ""},
		{"no pool", nil, machines{machine("m", dead, model.InPool("gone"))}, "", ""},
		{"already deleting", nil, machines{machine("m", dead, model.Deleted)}, "m Leave", ""},
		{"sick and drifting", nil, machines{machine("m", sick, model.Marked)}, "m Hold disrupting", ""},
		{"dead and drifting", with(budget("1")), machines{machine("m", dead, model.Marked)}, "m Fence", "already holds a slot"},
		{"after a setback", nil, machines{machine("m", sick, setback(second))}, "m Hold no_replacement", "no room"},
		{"once a setback has passed", nil, machines{machine("m", sick, setback(0))}, "m Replace", ""},
		{"dead despite a setback", nil, machines{machine("m", dead, setback(hour))}, "m Fence", ""},
		{
			"priority, then the dead, then the oldest", with(urgent, budget("2")),
			machines{machine("a", sick), machine("b", model.NotReady(2*hour)), machine("c", dead), machine("d", model.Condition("Gpu", "False", "", 5*minute))},
			"d Replace, c Fence, b Hold budget, a Hold budget", "",
		},
	})
}

func TestBudgets(t *testing.T) {
	one, m := with(budget("1")), machine("m", dead)
	freeze := func(schedule string) []poolEdit {
		return with(budgets(v1.Budget{Nodes: "5"}, v1.Budget{Nodes: "0", Schedule: &schedule, Duration: &metav1.Duration{Duration: hour}}))
	}
	only := func(reason v1.DisruptionReason) []poolEdit {
		return with(budgets(v1.Budget{Nodes: "0", Reasons: []v1.DisruptionReason{reason}}))
	}
	draining := model.Stored(stored.PreservationOf, stored.Preservation{DrainBy: model.Ago(-minute), Until: model.Ago(-hour)})
	play(t, 20, []scene{
		{"rounded up", with(budget("1%")), machines{m}, "m Fence", ""},
		{"zero", with(budget("0")), machines{m}, "m Hold budget", "budgets[0] (nodes: 0) allows 0 nodes at a time, until it is changed"},
		{"for repair", only(v1.DisruptionReasonUnhealthy), machines{m}, "m Hold budget", ""},
		{"for drift", only(v1.DisruptionReasonDrifted), machines{m}, "m Fence", ""},
		{"before a freeze", freeze("1 12 * * *"), machines{m}, "m Fence", ""},
		{"as it begins", freeze("0 12 * * *"), machines{m}, "m Hold budget", "budgets[1] (nodes: 0) allows 0 nodes at a time, until 2030-01-07T13:00:00Z"},
		{"as it ends", freeze("1 11 * * *"), machines{m}, "m Hold budget", "until 2030-01-07T12:01:00Z"},
		{"after it", freeze("0 11 * * *"), machines{m}, "m Fence", ""},
		{"unreadable", freeze("never"), machines{m}, "m Hold budget", "unreadable"},
		{"spent on drift", one, machines{m, machine("o", model.Marked)}, "m Hold budget", "another disruption"},
		{"spent on a deletion", one, machines{m, machine("o", model.Deleted)}, "m Hold budget", ""},
		{"spent on a reboot", one, machines{m, machine("o", model.ClaimCondition(v1.ConditionTypeRebooting, "True", 0))}, "m Hold budget", ""},
		{"spent before a restart", one, machines{m, machine("o", sick, model.Repairing())}, "o Commit, m Hold budget", ""},
		{"spent on a drain for preserving", one, machines{m, machine("o", draining)}, "o Keep, m Hold budget", ""},
		{"not by a parked machine", one, machines{m, machine("o", model.Marked, parked(hour))}, "o Keep, m Fence", ""},
		{"nor by a terminating one", one, machines{m, machine("o", model.Deleted, model.ClaimCondition(v1.ConditionTypeInstanceTerminating, "True", 0))}, "m Fence", ""},
		{"a stuck node needs no slot", one, machines{machine("m", stuck, idle), machine("o", model.Marked)}, "m Discard", ""},
		{"but zero holds it", with(budget("0")), machines{machine("m", stuck, idle)}, "m Hold budget", ""},
		{"unless it never joined", with(budget("0")), machines{machine("m", model.Unregistered(hour))}, "m Discard", ""},
	})
	play(t, 0, []scene{{"a pool's first node", with(budget("10%")), machines{machine("m", stuck, idle)}, "m Discard", ""}})
}

func TestBackingOff(t *testing.T) {
	closed, open := failedTwice(2*minute-second), failedTwice(2*minute)
	retry := func(p *plan.Pool) { p.Annotations[v1alpha1.RetryAnnotationKey] = "" }
	a, b := machine("a", sick), machine("b", sick)
	play(t, 20, []scene{
		{"the dead are still fenced", with(closed, static), machines{machine("m", dead)}, "m Fence", ""},
		{"pods may fit elsewhere", with(closed), machines{a}, "a Replace", ""},
		{"a static pool must launch", with(closed, static), machines{a}, "a Hold backoff", "until 2030-01-07T12:00:01Z"},
		{"one probe goes", with(open, static), machines{a, b}, "a Replace, b Hold backoff", ""},
		{"while it boots", with(open, static), machines{a, machine("probe", model.Unregistered(0))}, "a Hold backoff", "until a probe has come up healthy"},
		{"after a retry", with(closed, static, retry), machines{a, b}, "a Replace, b Replace", ""},
		{"after a fix", with(closed, static, func(p *plan.Pool) { p.Fingerprint = "fixed" }), machines{a, b}, "a Replace, b Replace", ""},
	})
}

func TestTwoOfFiftyDoNotBackOff(t *testing.T) {
	g := NewWithT(t)
	w := world(nil, append(well(48, model.Healthy(hour)), machine("a", stuck, idle), machine("b", stuck, idle)))
	decided := plan.Decide(w, model.Now)
	g.Expect(summary(decided)).To(Equal("a Discard, b Discard"))
	g.Expect(decided.Pools["pool"].State).To(BeZero())
	g.Expect(plan.GateOf(w.Pools["pool"], w.Machines, model.Now).Holds).To(BeEmpty())
}

func TestABurstTakesOnePass(t *testing.T) {
	burst := lo.Times(36, func(i int) plan.Machine { return machine(fmt.Sprint(i), sick) })
	decided := plan.Decide(world(with(budget("20%")), append(well(164), burst...)), model.Now)
	NewWithT(t).Expect(lo.CountBy(decided.Steps, func(s plan.Step) bool { return s.Action == plan.Replace && s.TakesSlot })).To(Equal(36))
}
