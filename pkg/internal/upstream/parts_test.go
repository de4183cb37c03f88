package upstream

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/controller"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	staticprovisioning "sigs.k8s.io/karpenter/pkg/controllers/static/provisioning"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func (f *fixture) stockList() []controller.Controller {
	return controllers.NewControllers(f.ctx, f.op.Manager, f.clock, f.api, f.Recorder, f.cloud, f.cloud, f.Cluster, f.op.InstanceTypeStore, f.op.PredictionStore)
}

func typeOf(c controller.Controller) string { return fmt.Sprintf("%T", unadjusted(c)) }

func typesOf(list []controller.Controller) []string {
	return lo.Map(list, func(c controller.Controller, _ int) string { return typeOf(c) })
}

func everyPiece(o *options.Options) {
	o.FeatureGates.NodeRepair, o.LegacyNodeRepair, o.FeatureGates.StaticCapacity = true, true, true
}

func TestAssembleKeepsEveryOtherController(t *testing.T) {
	for bits := range 16 {
		repair, legacy, static, rest := bits&1 != 0, bits&2 != 0, bits&4 != 0, bits&8 != 0
		t.Run(fmt.Sprintf("repair=%t,legacy=%t,static=%t,rest=%t", repair, legacy, static, rest), func(t *testing.T) {
			f := assemble(t, func(o *options.Options) {
				o.LegacyNodeRepair, o.IgnoreDRARequests = legacy, !rest
				o.FeatureGates = options.FeatureGates{
					NodeRepair: repair, StaticCapacity: static,
					NodeOverlay: rest, CapacityBuffer: rest, PodDeletionCostManagement: rest, TerminateFirstRepair: rest,
				}
			})
			f.Expect(typesOf(append(slices.Clone(f.Controllers), f.disruption, f.Termination))).To(ConsistOf(typesOf(f.stockList())))

			want := []string{"*disruption.Queue", "*lifecycle.Controller"}
			if static {
				want = append(want, fmt.Sprintf("%T", &staticprovisioning.Controller{}))
			}
			if repair && legacy {
				want = append(want, "*legacyrepair.Controller")
			}
			f.Expect(typesOf(lo.Filter(f.Controllers, func(c controller.Controller, _ int) bool {
				_, ok := c.(adjusted)
				return ok
			}))).To(ConsistOf(want))
			f.Expect(f.stockRepair != nil).To(Equal(repair && !legacy))
		})
	}
}

func TestOpenRefusesAMissingOrDoubledPiece(t *testing.T) {
	f := assemble(t, everyPiece)
	all, needed := f.stockList(), 0
	open := func(list []controller.Controller) error {
		return (&stock{Cloud: f.Cloud}).open(list, options.FromContext(f.ctx))
	}
	f.Expect(open(all)).To(Succeed())
	for i, c := range all {
		missing, doubled := open(slices.Delete(slices.Clone(all), i, i+1)), open(append(slices.Clone(all), c))
		if missing != nil || doubled != nil {
			needed++
			f.Expect(missing).To(MatchError(ContainSubstring("0 controllers of type " + typeOf(c))))
			f.Expect(doubled).To(MatchError(ContainSubstring("2 controllers of type " + typeOf(c))))
		}
	}
	// The provisioner, both queues, disruption, termination, lifecycle, reboots, static provisioning and legacy repair.
	f.Expect(needed).To(Equal(9))
}

func TestAdjustedControllersRegister(t *testing.T) {
	f := assemble(t, everyPiece)
	for _, c := range f.Controllers {
		if _, ok := c.(adjusted); ok {
			f.Expect(c.Register(f.ctx, f.op.Manager)).To(Succeed(), typeOf(c))
		}
	}
}

func TestControllerNames(t *testing.T) {
	f := assemble(t, everyPiece)
	names := map[string]controller.Controller{}
	for _, c := range f.stockList() {
		if named, ok := c.(interface{ Name() string }); ok {
			names[named.Name()] = c
		}
	}
	f.Expect(f.disruption.Name()).To(Equal(nameDisruption))
	f.Expect(f.Queue.Name()).To(Equal(nameQueue))
	f.Expect(names[nameProvisioner]).To(BeAssignableToTypeOf(&provisioning.Provisioner{}))
	f.Expect(typeOf(names[nameClaimState])).To(Equal("*informer.NodeClaimController"))
	f.Expect(names).To(HaveKey(nameDeprovisioning))
}

func TestStockRepairsOnlyPoolsWithNoBlock(t *testing.T) {
	f := assemble(t, func(o *options.Options) { o.FeatureGates.NodeRepair = true })
	bad := testutil.Condition(f.cloud.RepairPolicy[0].ConditionType, corev1.ConditionFalse, "", time.Hour)
	for _, pool := range []string{ourPool, dryPool, stockPool} {
		f.machine(pool+"-node", pool, bad)
	}
	f.newLoop(func(context.Context) error { return nil })
	for range 4 {
		_, err := f.loop.Reconcile(f.ctx)
		f.Expect(err).NotTo(HaveOccurred())
		f.clock.Step(time.Minute)
	}
	f.Expect(f.marked()).To(ConsistOf(stockPool+"-node", dryPool+"-node"))
}

func TestAPauseHoldsStocksRepair(t *testing.T) {
	for _, pool := range []string{dryPool, stockPool} {
		f := assemble(t, func(o *options.Options) { o.FeatureGates.NodeRepair = true })
		m := f.machine("old", pool, testutil.Condition(f.cloud.RepairPolicy[0].ConditionType, corev1.ConditionFalse, "", time.Hour))
		f.newLoop(func(context.Context) error { return nil })
		pass := func() {
			f.clock.Step(time.Minute)
			f.Expect(f.loop.Reconcile(f.ctx)).Error().NotTo(HaveOccurred())
		}
		pass()
		f.Expect(f.marked()).To(ConsistOf("old"))

		f.Expect(f.api.Create(f.ctx, &v1alpha1.RepairPause{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: v1alpha1.RepairPauseSpec{NodePool: pool}})).To(Succeed())
		f.Pools.Reload(f.ctx)
		reconcilerOf[*disruption.Queue](f)(m)
		f.Expect(f.deleted(m)).To(BeFalse(), "the repair that had begun is called off")
		f.Expect(f.current(m).Annotations).NotTo(HaveKey(v1.NodeClaimTerminationTimestampAnnotationKey))
		f.Expect(f.Cluster.UpdateNode(f.ctx, f.currentNode(m))).To(Succeed())
		pass()
		f.Expect(f.marked()).To(BeEmpty(), "and none begins")
		f.Expect(f.tainted(m)).To(BeFalse())
		f.Expect(f.legacyRepairView(f.ctx, client.ObjectKeyFromObject(m.Node), m.Node, nil)).To(Satisfy(apierrors.IsNotFound))
	}
}
