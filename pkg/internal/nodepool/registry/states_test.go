package registry

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	fakeclient "sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/fake"
	"sigs.k8s.io/karpenter/pkg/test"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// releasedState is an annotation as the releases before RepairState wrote it.
const releasedState = `{"storm":{"since":"2030-01-07T11:00:00Z","shared":true},` +
	`"launches":{"fingerprint":"f","failures":[{"reason":"Unhealthy","launchedAt":"2030-01-07T11:00:00Z","failedAt":"2030-01-07T12:00:00Z"}]},` +
	`"sharedChanges":{"Ready":["2030-01-07T11:00:00Z"]}}`

// stateRig is an API server with RepairStates, and the registry of its latest process.
type stateRig struct {
	*WithT
	*Registry
	ctx     context.Context
	server  client.Client
	refusal error
	version int
}

func newStateRig(t *testing.T) *stateRig {
	scheme := runtime.NewScheme()
	lo.Must0(v1alpha1.AddToScheme(scheme))
	r := &stateRig{WithT: NewWithT(t), ctx: t.Context()}
	r.server = fakeclient.NewClientBuilder().WithScheme(scheme).WithInterceptorFuncs(interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if r.refusal != nil {
				return r.refusal
			}
			return c.List(ctx, list, opts...)
		},
	}).Build()
	r.restart()
	return r
}

// restart begins a process that finds those NodePools.
func (r *stateRig) restart(pools ...*nodepool.Pool) {
	r.Registry = New(nil, r.server, fake.NewCloudProvider(), nodepool.Defaults{})
	r.Writer = r.server
	close(r.synced)
	for _, pool := range pools {
		r.store(r.ctx, pool)
	}
	r.listed = true
	r.Expect(r.readStates(r.ctx)).Error().NotTo(HaveOccurred())
}

// written returns the next version of the NodePool. An empty block or annotation is left out.
func (r *stateRig) written(block, annotation string) *nodepool.Pool {
	r.version++
	pool := test.NodePool(v1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "pool", UID: "uid", ResourceVersion: strconv.Itoa(r.version)}})
	pool.Spec.Replicas, pool.Spec.Disruption.Budgets = new(int64(3)), []v1.Budget{{Nodes: "2"}}
	if annotation != "" {
		pool.Annotations = map[string]string{v1alpha1.StateAnnotationKey: annotation}
	}
	if block == "" {
		return nodepool.Configure(pool, nil, nodepool.Defaults{})
	}
	return nodepool.Configure(pool, new(json.RawMessage(block)), nodepool.Defaults{})
}

func (r *stateRig) pool() *nodepool.Pool { return r.All(r.ctx)["pool"] }

func (r *stateRig) state() string { return string(lo.Must(json.Marshal(r.pool().State))) }

func (r *stateRig) migrated() []byte {
	return lo.Must(json.Marshal(r.written("{}", releasedState).State))
}

func TestTheAnnotationIsTakenOverOnce(t *testing.T) {
	r := newStateRig(t)
	r.store(r.ctx, r.written("{}", releasedState))
	r.Expect(r.state()).To(MatchJSON(r.migrated()), "it holds before it has been moved")
	r.Expect(r.Remember(r.ctx, r.pool())).To(Succeed())

	r.restart(r.written("{}", ""))
	r.Expect(r.state()).To(MatchJSON(r.migrated()))
	r.Expect(r.pool().Config.Storms).To(HaveLen(2))

	r.Expect(r.Store(r.ctx, r.pool(), nodepool.State{})).To(Succeed())
	r.store(r.ctx, r.written("{}", releasedState))
	r.Expect(r.state()).To(MatchJSON("{}"), "an old manifest brings nothing back")
}

func TestNothingIsStoredOverWhatWasNotRead(t *testing.T) {
	for why, refusal := range map[string]error{
		"CRD is not installed":      apierrors.NewNotFound(schema.GroupResource{}, ""),
		"may not list repairstates": apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no")),
	} {
		r := newStateRig(t)
		r.store(r.ctx, r.written("{}", releasedState))
		r.Expect(r.Remember(r.ctx, r.pool())).To(Succeed())
		r.refusal = refusal
		r.restart(r.written("{}", ""))
		blind := r.pool()
		r.Expect(r.Store(r.ctx, blind, nodepool.State{})).To(MatchError(ContainSubstring(why)))

		r.refusal = nil
		r.Expect(r.readStates(r.ctx)).Error().NotTo(HaveOccurred())
		r.Expect(r.Store(r.ctx, blind, nodepool.State{})).To(Satisfy(apierrors.IsConflict))
		r.Expect(r.state()).To(MatchJSON(r.migrated()))
	}
}

func TestADeletedPoolStaysUntilItIsForgotten(t *testing.T) {
	r := newStateRig(t)
	r.store(r.ctx, r.written(`{"probation":"7m"}`, releasedState))
	r.Expect(r.Remember(r.ctx, r.pool())).To(Succeed())
	r.Expect(r.Forget(r.ctx, "pool")).To(Succeed(), "which does nothing while it exists")
	r.bury(r.ctx, "pool")
	for range 2 {
		pool := r.pool()
		r.Expect(pool).To(And(HaveField("Deleted", true), HaveField("Enabled()", true), HaveField("Static()", false)))
		r.Expect(pool.Config.Probation.Minutes()).To(Equal(7.0))
		r.Expect(pool.Spec.Disruption.Budgets).To(Equal([]v1.Budget{{Nodes: "2"}}))
		r.Expect(r.state()).To(MatchJSON(r.migrated()))
		r.restart()
	}

	r.store(r.ctx, r.written("", ""))
	r.Expect(r.pool()).To(And(HaveField("Deleted", false), HaveField("OptedIn()", false)), "a new pool of that name takes its place")
	r.bury(r.ctx, "pool")
	r.Expect(r.Forget(r.ctx, "pool")).To(Succeed())
	r.Expect(r.pool()).To(BeNil())
	r.restart()
	r.Expect(r.pool()).To(BeNil())
}

func TestAnotherProvidersStateIsLeftAlone(t *testing.T) {
	r := newStateRig(t)
	other := r.written("{}", "")
	other.Spec.Template.Spec.NodeClassRef.Group = "other.example.com"
	r.store(r.ctx, other)
	r.Expect(r.Remember(r.ctx, r.pool())).To(Succeed())
	r.restart()
	r.Expect(r.pool()).To(BeNil())
}
