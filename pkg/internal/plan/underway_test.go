package plan_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/resource"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

func old(options ...model.Option) plan.Machine {
	return machine("old", append(options, model.Repairing("new"))...)
}

func replacement(options ...model.Option) plan.Machine {
	return machine("new", append(options, model.Replacing("old"), idle)...)
}

func parked(left time.Duration) model.Option {
	return model.Stored(stored.PreservationOf, stored.Preservation{Until: model.Ago(-left)})
}

func TestUnderWay(t *testing.T) {
	booting, ready := replacement(model.Unregistered(minute)), replacement(model.Healthy(0))
	started := func(ago time.Duration) model.Option {
		return model.Stored(stored.RepairOf, stored.Repair{StartedAt: model.Ago(ago)})
	}
	play(t, 20, []scene{
		{"booting", nil, machines{old(sick), booting}, "old Await", "new"},
		{"slow, within its timeout", nil, machines{old(sick), replacement(model.Uninitialized(29 * minute))}, "old Await", ""},
		{"labelled, and not yet marked Initialized", nil, machines{old(sick), replacement(model.Healthy(0), model.ClaimCondition("Initialized", "Unknown", 0))}, "old Await", ""},
		{"ready", nil, machines{old(sick), ready}, "old Commit", ""},
		{"ready in a pool with no block", nil, machines{old(sick), replacement(model.Healthy(0), model.InPool("stock"))}, "old Commit", ""},
		{"ready but faulty", nil, machines{old(sick), replacement(model.Healthy(minute), model.NotReady(0))}, "old Await, new Wait", ""},
		{"the dead do not wait", nil, machines{old(dead)}, "old Commit", ""},
		{"pods fit elsewhere", nil, machines{machine("old", sick, started(minute))}, "old Commit", ""},
		{"or did so too long ago", nil, machines{machine("old", sick, started(minute+second))}, "old CallOff", "interrupted"},
		{"replacement gone", nil, machines{old(sick)}, "old CallOff no_replacement", "is gone"},
		{"replacement failed", nil, machines{old(sick), replacement(stuck)}, "old CallOff no_replacement, new Discard", "failed"},
		{"recovered", nil, machines{old(), ready}, "old CallOff", "recovered"},
		{"vetoed", nil, machines{old(dead, vetoed), ready}, "old CallOff", "do-not-repair"},
		{"dry run", with(mode(v1alpha1.ModeDryRun)), machines{old(sick), ready}, "old CallOff", "DryRun"},
		{"block removed", with(noBlock), machines{old(sick), ready}, "old CallOff", "no repair block"},
		{"budget closed", with(budget("0")), machines{old(sick), ready}, "old CallOff", "budget"},
		{"too late to call off", nil, machines{old(vetoed, model.Deleted), ready}, "old Leave", ""},
	})
}

func TestGivingBack(t *testing.T) {
	kept, fresh := machine("old"), model.Healthy(minute)
	play(t, 20, []scene{
		{"booting", nil, machines{kept, replacement(model.Unregistered(0))}, "new GiveBack", "old"},
		{"idle", nil, machines{kept, replacement(fresh)}, "new GiveBack", ""},
		{"with workload", nil, machines{kept, machine("new", fresh, model.Replacing("old"))}, "", ""},
		{"proven", nil, machines{kept, replacement(model.Healthy(5 * minute))}, "", ""},
		{"vetoed", nil, machines{kept, replacement(fresh, vetoed)}, "", ""},
		{"do-not-disrupt", nil, machines{kept, replacement(fresh, model.Annotated(v1.DoNotDisruptAnnotationKey, "true"))}, "", ""},
		{"no budget", with(budget("0")), machines{kept, replacement(fresh)}, "", ""},
		{"its predecessor is gone", nil, machines{replacement(fresh)}, "", ""},
		{"wanted again", nil, machines{machine("old", sick), replacement(fresh)}, "old Replace", ""},
	})
}

func TestPreserving(t *testing.T) {
	one := block(v1alpha1.Repair{Preserve: &v1alpha1.Preserve{Nodes: 1}})
	limit := func(nodes string) poolEdit {
		return func(p *plan.Pool) { p.Spec.Limits = v1.Limits{"nodes": resource.MustParse(nodes)} }
	}
	a, ready := machine("a", stuck, idle), replacement(model.Healthy(0))
	play(t, 20, []scene{
		{"up to the limit", with(one), machines{a, machine("b", stuck, idle)}, "a Discard preserving, b Discard", ""},
		{"the place is taken", with(one), machines{a, machine("p", parked(second))}, "p Keep, a Discard", "until 2030-01-07T12:00:01Z"},
		{"sick", with(one), machines{old(sick), ready}, "old Commit preserving", ""},
		{"dead", with(one), machines{old(dead), ready}, "old Commit", ""},
		{"requested", with(one), machines{old(model.Annotated(v1alpha1.RequestedAnnotationKey, "")), ready}, "old Commit", ""},
		{"holding a volume", with(one), machines{machine("a", stuck, withVolume)}, "a Discard", ""},
		{"a static pool with room", with(one, static, limit("5")), machines{a}, "a Discard preserving", ""},
		{"a static pool without", with(one, static, limit("4")), machines{a}, "a Discard", ""},
		{"expired", nil, machines{machine("p", parked(0))}, "p Expire", ""},
		{"expired and vetoed", nil, machines{machine("p", parked(0), vetoed)}, "p Keep", "do-not-repair"},
		{"expired and disabled", with(mode(v1alpha1.ModeDisabled)), machines{machine("p", parked(0))}, "p Keep", "Enabled again"},
		{"a record with no end", nil, machines{machine("p", model.Annotated(v1alpha1.PreservedKey, "{}"))}, "", ""},
	})
}

func TestWhatOthersMustKnow(t *testing.T) {
	g := NewWithT(t)
	all := machines{old(sick), replacement(model.Unregistered(0)), machine("tolerated", model.Silent(4*minute))}
	decided := plan.Decide(world(nil, append(well(20), all...)), model.Now)
	g.Expect(decided.Unfit).To(Equal(machines{all[0], all[2]}))
	g.Expect(decided.Needed).To(Equal(machines{all[1]}))
	g.Expect(decided.RecheckAt).To(BeTemporally("==", model.Now.Add(minute)))
	g.Expect(plan.Decide(world(nil, well(3)), model.Now).RecheckAt).To(BeZero())
}
