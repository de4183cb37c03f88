package decide

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

type options = []testutil.Option

// defaults has a toleration of 5m, a drain bound of 10m and an initialization timeout of 30m.
var defaults = testutil.Config(v1alpha1.Repair{})

func TestMustFence(t *testing.T) {
	terminating := testutil.ClaimCondition(v1.ConditionTypeInstanceTerminating, metav1.ConditionTrue, 0)
	pods := machine.Load{Workload: true}
	for name, tc := range map[string]struct {
		machine options
		load    machine.Load
		want    bool
	}{
		"healthy":                            {nil, pods, false},
		"sick":                               {options{testutil.NotReady(time.Hour)}, pods, false},
		"silent and not due":                 {options{testutil.Silent(5*time.Minute - time.Second)}, pods, false},
		"dead":                               {options{testutil.Silent(5 * time.Minute)}, machine.Load{}, true},
		"stuck":                              {options{testutil.Uninitialized(time.Hour)}, pods, false},
		"stuck and silent":                   {options{testutil.Uninitialized(time.Hour), testutil.Silent(0)}, pods, true},
		"booting and silent":                 {options{testutil.Uninitialized(time.Minute), testutil.Silent(0)}, pods, false},
		"terminating and empty":              {options{terminating, testutil.Silent(0)}, machine.Load{}, false},
		"shutting down with pods":            {options{terminating}, pods, false},
		"terminating, silent, with pods":     {options{terminating, testutil.Silent(0)}, pods, true},
		"terminating, silent, with a volume": {options{terminating, testutil.Silent(0)}, machine.Load{Volumes: true}, true},
	} {
		m := testutil.Machine("m", tc.machine...)
		m.Load = &tc.load
		NewWithT(t).Expect(MustFence(m, defaults, testutil.Now)).To(Equal(tc.want), name)
	}
}

func TestDrainDeadline(t *testing.T) {
	in := func(d time.Duration) time.Time { return testutil.Now.Add(d) }
	drained := func(ago time.Duration) testutil.Option {
		return testutil.ClaimCondition(v1.ConditionTypeDrained, metav1.ConditionTrue, ago)
	}
	repair := testutil.Stored(machine.RepairOf, machine.Repair{DrainBound: metav1.Duration{Duration: 3 * time.Minute}})
	preserving := testutil.Stored(machine.PreservationOf, machine.Preservation{DrainBy: testutil.Ago(-time.Second), Until: testutil.Ago(-time.Hour)})
	prewarmed := testutil.Machine("m", testutil.NotReady(time.Minute), testutil.Stored(machine.RepairOf, machine.Repair{Prewarm: true}))
	NewWithT(t).Expect(DrainDeadline(prewarmed, defaults, testutil.Now, testutil.Now)).To(BeZero(), "prewarmed, and not due")
	for name, tc := range map[string]struct {
		machine    options
		deletedAgo time.Duration
		want       time.Time
	}{
		"healthy":                   {nil, time.Hour, time.Time{}},
		"repair":                    {options{repair}, time.Minute, in(2 * time.Minute)},
		"being preserved":           {options{repair, preserving}, time.Minute, in(time.Second)},
		"stuck":                     {options{testutil.Uninitialized(time.Hour)}, time.Minute, in(9 * time.Minute)},
		"sick, and may yet recover": {options{testutil.NotReady(time.Hour)}, 9 * time.Minute, time.Time{}},
		"sick for the whole bound":  {options{testutil.NotReady(time.Hour)}, 10 * time.Minute, in(0)},
		"fell due lately":           {options{testutil.NotReady(14 * time.Minute)}, time.Hour, time.Time{}},
		"fell due a bound ago":      {options{testutil.NotReady(15 * time.Minute)}, time.Hour, in(0)},
		"requested":                 {options{testutil.Annotated(v1alpha1.RequestedAnnotationKey, "why")}, 11 * time.Minute, in(-time.Minute)},
		"volumes detaching":         {options{drained(9 * time.Minute)}, time.Hour, time.Time{}},
		"volumes stuck":             {options{drained(10 * time.Minute)}, time.Hour, in(0)},
		"volumes detached":          {options{drained(time.Hour), testutil.ClaimCondition(v1.ConditionTypeVolumesDetached, metav1.ConditionTrue, 0)}, time.Hour, time.Time{}},
	} {
		m := testutil.Machine("m", tc.machine...)
		NewWithT(t).Expect(DrainDeadline(m, defaults, in(-tc.deletedAgo), testutil.Now)).To(BeTemporally("==", tc.want), name)
	}
}

func TestDetachBound(t *testing.T) {
	g := NewWithT(t)
	g.Expect(DetachBound(nil, nil)).To(Equal(2 * time.Minute))
	for grace, want := range map[v1alpha1.Duration]time.Duration{"0s": 15 * time.Second, "1m": time.Minute, "1h": 2 * time.Minute} {
		pool := testutil.Pool("pool", "1", v1alpha1.Repair{TerminationGracePeriod: grace})
		detaching := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(testutil.Ago(0))}}
		g.Expect(DetachBound(pool, []*storagev1.VolumeAttachment{detaching})).To(Equal(want))
		g.Expect(DetachBound(pool, []*storagev1.VolumeAttachment{detaching, {}})).To(Equal(2*time.Minute), "one has not begun to detach")
	}
}
