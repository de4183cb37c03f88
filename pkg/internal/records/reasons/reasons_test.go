package reasons

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/event"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/store"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

const expiration = "nodeclaim.expiration"

// The end-to-end suite has the other reasons.
func TestReasons(t *testing.T) {
	for controller, tc := range map[string]struct {
		reason v1alpha1.TerminationReason
		detail string
	}{
		"capacityreservation.expiration": {v1alpha1.ReasonReservationExpired, "capacity reservation"},
		"interruption.instancestatus":    {v1alpha1.ReasonInterrupted, "EC2 reported"},
		"node.health":                    {v1alpha1.ReasonUnhealthy, "legacy node repair; Ready is False"},
		"disruption.queue":               {v1alpha1.ReasonUnhealthy, "stock node repair: Ready is False (Broken)"},
		"node.termination":               {v1alpha1.ReasonInstanceGone, "already gone"},
		"added.later":                    {v1alpha1.ReasonUnknown, "the controller added.later"},
	} {
		t.Run(controller, func(t *testing.T) {
			f := setUp(t, testutil.NotReady(time.Hour))
			f.queue.ProviderIDToCommand[f.claim.Status.ProviderID] = &disruption.Command{Method: &disruption.Repair{}, Candidates: []*disruption.Candidate{{
				StateNode:          &state.StateNode{NodeClaim: f.claim},
				RepairPolicyResult: health.RepairResult{Condition: corev1.NodeReady, ConditionStatus: corev1.ConditionFalse, Reason: "Broken"},
			}}}
			f.Expect(f.deleteAs(controller)).To(Succeed())
			f.expectEnd(tc.reason, tc.detail)
		})
	}
}

func TestAFaultInAnExplanationStopsNoDeletion(t *testing.T) {
	f := setUp(t)
	f.Explain = nil
	f.Expect(f.deleteAs(expiration)).To(Succeed())
	f.expectEnd(v1alpha1.ReasonUnknown, expiration)
}

func TestAPreconditionIsMovedAlong(t *testing.T) {
	f := setUp(t)
	f.Expect(f.deleteAs(expiration, client.Preconditions{ResourceVersion: &f.claim.ResourceVersion})).To(Succeed())
	f.Expect(machine.CauseOf.Value(f.current()).Reason).To(Equal(v1alpha1.ReasonExpired))
}

func TestAStaleCopy(t *testing.T) {
	f := setUp(t)
	changed := f.current()
	changed.Labels["new"] = "label"
	f.Expect(f.api.Update(f.ctx, changed)).To(Succeed())

	f.Expect(f.deleteAs(expiration, client.Preconditions{ResourceVersion: &f.claim.ResourceVersion})).To(MatchError(apierrors.IsConflict, "conflict"))
	f.Expect(f.current().ResourceVersion).To(Equal(changed.ResourceVersion))
	f.Expect(f.records()).To(BeEmpty())

	f.Expect(f.deleteAs(expiration)).To(Succeed())
	f.Expect(machine.CauseOf.Value(f.current()).Reason).To(Equal(v1alpha1.ReasonExpired))
}

func TestAFailedDeletion(t *testing.T) {
	for name, tc := range map[string]struct {
		err  error
		want v1alpha1.TerminationReason
	}{
		"that was refused leaves no intent": {apierrors.NewBadRequest("denied"), v1alpha1.ReasonNodeClaimDeleted},
		"that may have happened keeps it":   {apierrors.NewTimeoutError("lost", 0), v1alpha1.ReasonExpired},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			f.restart(interceptor.Funcs{Delete: func(context.Context, client.WithWatch, client.Object, ...client.DeleteOption) error { return tc.err }})
			f.Expect(f.deleteAs(expiration)).To(MatchError(tc.err))
			f.Expect(f.records()).To(BeEmpty())
			f.Expect(f.api.Delete(f.ctx, f.current())).To(Succeed())
			f.expectEnd(tc.want, "")
		})
	}
}

func TestACauseThatCannotBeStoredIsStillGiven(t *testing.T) {
	f := setUp(t)
	f.restart(interceptor.Funcs{Patch: func(context.Context, client.WithWatch, client.Object, client.Patch, ...client.PatchOption) error {
		return errors.New("unwell")
	}})
	f.Expect(f.deleteAs(expiration)).To(Succeed())
	f.expectEnd(v1alpha1.ReasonExpired, "")
}

func TestAnIntentLeftByACrash(t *testing.T) {
	for name, tc := range map[string]struct {
		age        time.Duration
		controller string
		want       v1alpha1.TerminationReason
	}{
		"explains a deletion that follows":   {5 * time.Second, "", v1alpha1.ReasonDrifted},
		"does not explain one long after":    {2 * intentLife, "", v1alpha1.ReasonNodeClaimDeleted},
		"stands against a close second":      {time.Second, expiration, v1alpha1.ReasonDrifted},
		"yields once it was not carried out": {2 * contest, expiration, v1alpha1.ReasonExpired},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, func(m *machine.Machine) {
				machine.CauseOf.Set(m.Claim, machine.Cause{Reason: v1alpha1.ReasonDrifted, At: metav1.NewTime(time.Now().Add(-tc.age))})
			})
			if tc.controller == "" {
				f.Expect(f.api.Delete(f.ctx, f.current())).To(Succeed())
			} else {
				f.Expect(f.deleteAs(tc.controller)).To(Succeed())
			}
			f.expectEnd(tc.want, "")
		})
	}
}

func TestADeletionFromOutsideWinsOverAStaleController(t *testing.T) {
	f := setUp(t)
	f.Expect(f.api.Delete(f.ctx, f.current())).To(Succeed())
	f.Expect(f.deleteAs(expiration)).To(Succeed())
	f.Expect(story).To(HaveLen(1))
	f.expectEnd(v1alpha1.ReasonNodeClaimDeleted, "")
}

func TestAnInstanceThatOutlivesItsNodeClaimIsNoOrphan(t *testing.T) {
	f := setUp(t)
	f.Expect(f.deleteAs(expiration)).To(Succeed())
	f.claim = &v1.NodeClaim{Status: f.claim.Status}
	f.expectEnd(v1alpha1.ReasonExpired, "")
}

func TestTheLastStepsOutliveTheNode(t *testing.T) {
	f := setUp(t)
	f.Expect(f.deleteAs(expiration)).To(Succeed())
	node := &corev1.Node{}
	f.Expect(f.api.Get(f.ctx, client.ObjectKey{Name: "old"}, node)).To(Succeed())
	f.Expect(f.api.Delete(f.ctx, node)).To(Succeed())
	node.DeletionTimestamp = new(metav1.Now())
	machine.FenceOf.Set(node, machine.Fence{GoneAt: testutil.Now, ReleasedAt: testutil.Now})
	f.witness().Delete(f.ctx, event.DeleteEvent{Object: node}, nil)
	f.Expect(f.records()[0].Spec.Steps).To(ContainElement(HaveField("Name", v1alpha1.StepPodsReleased)))
}

func TestAMissingCRDIsAskedForOnlyNowAndThen(t *testing.T) {
	f, attempts, installed := setUp(t), 0, false
	f.restart(interceptor.Funcs{Create: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.CreateOption) error {
		if attempts++; !installed {
			return &meta.NoKindMatchError{}
		}
		return c.Create(ctx, o)
	}})
	for _, id := range []string{"i-1", "i-2", "i-3"} {
		f.Announce(f.ctx, &v1.NodeClaim{Status: v1.NodeClaimStatus{ProviderID: id}})
	}
	f.Expect(f.records()).To(BeEmpty())
	f.Expect(attempts).To(Equal(1))
	installed = true
	f.clock.Step(store.RetryPeriod)
	f.Expect(f.records()).To(HaveLen(3))
}

func TestAMachineIsForgottenAWhileAfterItHasGone(t *testing.T) {
	f := setUp(t)
	f.Announce(f.ctx, &v1.NodeClaim{Status: v1.NodeClaimStatus{ProviderID: "i-1"}})
	f.Expect(f.records()).To(HaveLen(1))
	f.clock.Step(memory - time.Second)
	f.records()
	f.Expect(f.announced()).To(HaveLen(1))
	f.clock.Step(time.Second)
	f.records()
	f.Expect(f.announced()).To(BeEmpty())
}
