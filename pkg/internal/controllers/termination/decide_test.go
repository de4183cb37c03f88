package termination

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

type options = []model.Option

// defaults has a toleration of 5m, a drain bound of 10m and an initialization timeout of 30m.
var defaults = model.Config(v1alpha1.Repair{})

func examine(changes options) (plan.Machine, diagnosis.Verdict) {
	m := model.Machine("m", changes...)
	return m, diagnosis.Diagnose(defaults, m.Claim, m.Node, model.Now)
}

func TestMustFence(t *testing.T) {
	terminating := model.ClaimCondition(v1.ConditionTypeInstanceTerminating, metav1.ConditionTrue, 0)
	pods := plan.Load{Workload: true}
	for name, tc := range map[string]struct {
		machine options
		load    plan.Load
		want    bool
	}{
		"healthy":                            {nil, pods, false},
		"sick":                               {options{model.NotReady(time.Hour)}, pods, false},
		"silent and not due":                 {options{model.Silent(5*time.Minute - time.Second)}, pods, false},
		"dead":                               {options{model.Silent(5 * time.Minute)}, plan.Load{}, true},
		"stuck":                              {options{model.Uninitialized(time.Hour)}, pods, false},
		"stuck and silent":                   {options{model.Uninitialized(time.Hour), model.Silent(0)}, pods, true},
		"booting and silent":                 {options{model.Uninitialized(time.Minute), model.Silent(0)}, pods, false},
		"terminating and empty":              {options{terminating, model.Silent(0)}, plan.Load{}, false},
		"shutting down with pods":            {options{terminating}, pods, false},
		"terminating, silent, with pods":     {options{terminating, model.Silent(0)}, pods, true},
		"terminating, silent, with a volume": {options{terminating, model.Silent(0)}, plan.Load{Volumes: true}, true},
	} {
		m, verdict := examine(tc.machine)
		NewWithT(t).Expect(mustFence(m, verdict, tc.load)).To(Equal(tc.want), name)
	}
}

func TestDrainDeadline(t *testing.T) {
	in := func(d time.Duration) time.Time { return model.Now.Add(d) }
	drained := func(ago time.Duration) model.Option {
		return model.ClaimCondition(v1.ConditionTypeDrained, metav1.ConditionTrue, ago)
	}
	repair := model.Stored(stored.RepairOf, stored.Repair{DrainBound: metav1.Duration{Duration: 3 * time.Minute}})
	preserving := model.Stored(stored.PreservationOf, stored.Preservation{DrainBy: model.Ago(-time.Second), Until: model.Ago(-time.Hour)})
	prewarmed, verdict := examine(options{model.NotReady(time.Minute), model.Stored(stored.RepairOf, stored.Repair{Prewarm: true})})
	prewarmed.Node.DeletionTimestamp = new(model.Ago(0))
	NewWithT(t).Expect(drainDeadline(prewarmed, model.Config(v1alpha1.Repair{}), verdict, model.Now)).To(BeZero(), "prewarmed, and not due")
	for name, tc := range map[string]struct {
		machine    options
		deletedAgo time.Duration
		want       time.Time
	}{
		"healthy":                   {nil, time.Hour, time.Time{}},
		"repair":                    {options{repair}, time.Minute, in(2 * time.Minute)},
		"being preserved":           {options{repair, preserving}, time.Minute, in(time.Second)},
		"stuck":                     {options{model.Uninitialized(time.Hour)}, time.Minute, in(9 * time.Minute)},
		"sick, and may yet recover": {options{model.NotReady(time.Hour)}, 9 * time.Minute, time.Time{}},
		"sick for the whole bound":  {options{model.NotReady(time.Hour)}, 10 * time.Minute, in(0)},
		"fell due lately":           {options{model.NotReady(14 * time.Minute)}, time.Hour, time.Time{}},
		"fell due a bound ago":      {options{model.NotReady(15 * time.Minute)}, time.Hour, in(0)},
		"requested":                 {options{model.Annotated(v1alpha1.RequestedAnnotationKey, "why")}, 11 * time.Minute, in(-time.Minute)},
		"volumes detaching":         {options{drained(9 * time.Minute)}, time.Hour, time.Time{}},
		"volumes stuck":             {options{drained(10 * time.Minute)}, time.Hour, in(0)},
		"volumes detached":          {options{drained(time.Hour), model.ClaimCondition(v1.ConditionTypeVolumesDetached, metav1.ConditionTrue, 0)}, time.Hour, time.Time{}},
	} {
		m, verdict := examine(tc.machine)
		m.Node.DeletionTimestamp = new(model.Ago(tc.deletedAgo))
		NewWithT(t).Expect(drainDeadline(m, defaults, verdict, model.Now)).To(BeTemporally("==", tc.want), name)
	}
}

func TestDetachBound(t *testing.T) {
	g := NewWithT(t)
	g.Expect(detachBound(nil, nil)).To(Equal(2 * time.Minute))
	for grace, want := range map[v1alpha1.Duration]time.Duration{"0s": 15 * time.Second, "1m": time.Minute, "1h": 2 * time.Minute} {
		pool := model.Pool("pool", "1", v1alpha1.Repair{TerminationGracePeriod: grace})
		detaching := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(model.Ago(0))}}
		g.Expect(detachBound(pool, []*storagev1.VolumeAttachment{detaching})).To(Equal(want))
		g.Expect(detachBound(pool, []*storagev1.VolumeAttachment{detaching, {}})).To(Equal(2*time.Minute), "one has not begun to detach")
	}
}
