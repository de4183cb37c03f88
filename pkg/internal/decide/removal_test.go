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

var (
	// defaults has a toleration of 5m, a drain bound of 10m and an initialization timeout of 30m.
	defaults = testutil.Pool("pool", "1", v1alpha1.Repair{})
	cleared  = testutil.Stored(machine.RepairOf, machine.Repair{ClearedAs: "Unknown"})
)

func TestMustFence(t *testing.T) {
	terminating := testutil.ClaimCondition(v1.ConditionTypeInstanceTerminating, metav1.ConditionTrue, 0)
	stalled := testutil.ClaimCondition(v1.ConditionTypeInstanceTerminating, metav1.ConditionTrue, 10*time.Minute)
	slow := testutil.ClaimCondition(v1.ConditionTypeInstanceTerminating, metav1.ConditionTrue, 10*time.Minute-time.Second)
	nodeless, pods := func(m *machine.Machine) { m.Node = nil }, machine.Load{Workload: true}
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
		"dead, with pods":                    {options{testutil.Silent(time.Hour)}, pods, false},
		"dead, with a disk":                  {options{testutil.Silent(time.Hour)}, machine.Load{Local: []machine.LocalClaim{{}}}, false},
		"dead and cleared":                   {options{testutil.Silent(time.Hour), cleared}, pods, true},
		"stuck, silent and cleared":          {options{testutil.Uninitialized(time.Hour), testutil.Silent(0), cleared}, pods, true},
		"booting and silent":                 {options{testutil.Uninitialized(time.Minute), testutil.Silent(0)}, pods, false},
		"terminating and empty":              {options{terminating, testutil.Silent(0)}, machine.Load{}, false},
		"slow to shut down":                  {options{slow, testutil.Silent(0)}, machine.Load{}, false},
		"stalled and silent":                 {options{stalled, testutil.Silent(0)}, machine.Load{}, true},
		"stalled, with no Node":              {options{stalled, nodeless}, machine.Load{}, true},
		"stalled, with a live kubelet":       {options{stalled}, pods, false},
		"shutting down with pods":            {options{terminating}, pods, false},
		"terminating, silent, with pods":     {options{terminating, testutil.Silent(0)}, pods, true},
		"terminating, silent, with a volume": {options{terminating, testutil.Silent(0)}, machine.Load{Volumes: true}, true},
	} {
		m := testutil.Machine("m", tc.machine...)
		m.Load = &tc.load
		NewWithT(t).Expect(MustFence(m, defaults, testutil.Now)).To(Equal(tc.want), name)
	}
}

func TestStockGetsNoDeadlineThatItCouldUseOnAWorkload(t *testing.T) {
	in := func(d time.Duration) time.Time { return testutil.Now.Add(d) }
	drained := func(ago time.Duration) testutil.Option {
		return testutil.ClaimCondition(v1.ConditionTypeDrained, metav1.ConditionTrue, ago)
	}
	empty, sick := func(m *machine.Machine) { m.Load = &machine.Load{} }, testutil.NotReady(time.Hour)
	for name, tc := range map[string]struct {
		machine    options
		deletedAgo time.Duration
		want       time.Time
	}{
		"healthy":                   {options{empty}, time.Hour, time.Time{}},
		"with workload":             {options{sick}, time.Hour, time.Time{}},
		"stuck":                     {options{testutil.Uninitialized(time.Hour), empty}, 11 * time.Minute, in(-time.Minute)},
		"sick, and may yet recover": {options{sick, empty}, 9 * time.Minute, time.Time{}},
		"sick for the whole bound":  {options{sick, empty}, 10 * time.Minute, in(0)},
		"fell due lately":           {options{testutil.NotReady(14 * time.Minute), empty}, time.Hour, time.Time{}},
		"fell due a bound ago":      {options{testutil.NotReady(15 * time.Minute), empty}, time.Hour, in(0)},
		"requested":                 {options{testutil.Annotated(v1alpha1.RequestedAnnotationKey, "why"), empty}, 11 * time.Minute, in(-time.Minute)},
		"volumes detaching":         {options{drained(9 * time.Minute)}, time.Hour, time.Time{}},
		"volumes stuck":             {options{drained(10 * time.Minute)}, time.Hour, in(0)},
		"volumes detached":          {options{drained(time.Hour), testutil.ClaimCondition(v1.ConditionTypeVolumesDetached, metav1.ConditionTrue, 0)}, time.Hour, time.Time{}},
	} {
		m := testutil.Machine("m", tc.machine...)
		m.Claim.DeletionTimestamp = new(testutil.Ago(tc.deletedAgo))
		NewWithT(t).Expect(StockDeadline(m, defaults, testutil.Now)).To(BeTemporally("==", tc.want), name)
	}
}

func TestOwnsDrain(t *testing.T) {
	disk := machine.Load{Local: []machine.LocalClaim{{}}}
	for name, tc := range map[string]struct {
		machine options
		load    machine.Load
		want    bool
	}{
		"someone else's deletion":      {nil, machine.Load{Workload: true}, false},
		"a repair":                     {options{testutil.Repairing()}, machine.Load{Workload: true}, true},
		"once it is empty":             {options{testutil.Repairing()}, machine.Load{Volumes: true}, false},
		"once it is cleared":           {options{testutil.Silent(0), cleared}, machine.Load{Workload: true}, false},
		"back after it was cleared":    {options{cleared}, machine.Load{Workload: true}, true},
		"a disk, on request":           {options{testutil.Repairing(), testutil.Annotated(v1alpha1.RequestedAnnotationKey, "")}, disk, false},
		"a disk, if that is withdrawn": {options{testutil.Repairing()}, disk, true},
	} {
		m := testutil.Machine("m", append(tc.machine, testutil.Deleted)...)
		m.Load = &tc.load
		NewWithT(t).Expect(OwnsDrain(m, defaults, testutil.Now)).To(Equal(tc.want), name)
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
