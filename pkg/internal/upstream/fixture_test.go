package upstream

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/controller"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	fakeclient "sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/fake"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/operator"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/state/prediction"
	"sigs.k8s.io/karpenter/pkg/test"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool/registry"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func init() { lo.Must0(v1alpha1.AddToScheme(scheme.Scheme)) }

// The pools of every fixture.
const (
	ourPool    = "ours"
	dryPool    = "dry"
	staticPool = "static" // ours, with two replicas
	stockPool  = "stock"
)

// fixture is the real upstream, assembled over a fake client and cloud. Its manager is never started.
type fixture struct {
	*WithT
	*stock
	ctx   context.Context
	op    *operator.Operator
	api   client.Client
	cloud *fake.CloudProvider
	clock *clocktesting.FakeClock
}

func assemble(t *testing.T, changes ...func(*options.Options)) *fixture {
	opts := test.Options()
	opts.FeatureGates = options.FeatureGates{}
	opts.DisableClusterStateObservability = true // those controllers register metrics, which works once in a process
	for _, change := range changes {
		change(opts)
	}
	f := &fixture{WithT: NewWithT(t), ctx: options.ToContext(t.Context(), opts), cloud: fake.NewCloudProvider(), clock: clocktesting.NewFakeClock(testutil.Now)}
	f.cloud.Reset()
	f.api = fakeclient.NewClientBuilder().WithStatusSubresource(&v1.NodeClaim{}, &v1.NodePool{}).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&corev1.Node{}, "spec.providerID", func(o client.Object) []string { return []string{o.(*corev1.Node).Spec.ProviderID} }).
		WithIndex(&v1.NodeClaim{}, "status.providerID", func(o client.Object) []string { return []string{o.(*v1.NodeClaim).Status.ProviderID} }).
		Build()
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	m, err := manager.New(&rest.Config{Host: server.URL}, manager.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
		NewClient: func(*rest.Config, client.Options) (client.Client, error) { return f.api, nil },
	})
	f.Expect(err).NotTo(HaveOccurred())
	f.op = &operator.Operator{
		Manager: m, Clock: f.clock, EventRecorder: test.NewEventRecorder(),
		InstanceTypeStore: nodeoverlay.NewInstanceTypeStore(), PredictionStore: prediction.NewStore(),
	}
	pools := registry.New(fixedCache{objects: []any{
		f.pool(ourPool, nil, map[string]any{}), f.pool(dryPool, nil, map[string]any{"mode": "DryRun"}),
		f.pool(staticPool, new(int64(2)), map[string]any{}), f.pool(stockPool, nil, nil),
	}}, f.api, f.cloud, nodepool.Defaults{})
	f.Expect(pools.Start(f.ctx)).To(Succeed())
	f.stock, err = build(f.ctx, f.op, f.api, f.cloud, fencing.ByDelete(f.cloud), pools)
	f.Expect(err).NotTo(HaveOccurred())
	return f
}

// pool creates a NodePool, and returns it as the registry would see it.
func (f *fixture) pool(name string, replicas *int64, block map[string]any) *unstructured.Unstructured {
	pool := test.NodePool(v1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}})
	pool.Namespace, pool.Spec.Replicas, pool.Spec.Disruption.Budgets = "", replicas, []v1.Budget{{Nodes: "100%"}}
	f.Expect(f.api.Create(f.ctx, pool)).To(Succeed())
	u := &unstructured.Unstructured{Object: lo.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(pool))}
	if block != nil {
		f.Expect(unstructured.SetNestedMap(u.Object, block, "spec", "disruption", "repair")).To(Succeed())
	}
	return u
}

// machine creates a NodeClaim and its Node, and tells cluster state.
func (f *fixture) machine(name, pool string, changes ...testutil.Option) machine.Machine {
	m := testutil.Machine(name, append(changes, testutil.InPool(pool))...)
	ref := f.Pools.All(f.ctx)[pool].Spec.Template.Spec.NodeClassRef
	m.Claim.Spec.NodeClassRef, m.Claim.Finalizers = ref, []string{v1.TerminationFinalizer}
	m.Claim.Labels[v1.CapacityTypeLabelKey], m.Claim.Labels[v1.NodeClassLabelKey(ref.GroupKind())] = v1.CapacityTypeOnDemand, ref.Name
	if m.Node != nil {
		m.Claim.Status.NodeName, m.Node.Spec.ProviderID = m.Node.Name, m.Claim.Status.ProviderID
		m.Node.Labels = lo.Assign(m.Node.Labels, m.Claim.Labels, map[string]string{v1.NodeRegisteredLabelKey: "true"})
		f.Expect(f.api.Create(f.ctx, m.Node.DeepCopy())).To(Succeed())
	}
	f.Expect(f.api.Create(f.ctx, m.Claim)).To(Succeed())
	f.Cluster.UpdateNodeClaim(m.Claim.DeepCopy())
	if m.Node != nil {
		f.Expect(f.Cluster.UpdateNode(f.ctx, m.Node.DeepCopy())).To(Succeed())
	}
	return m
}

// current reads a machine's NodeClaim again.
func (f *fixture) current(m machine.Machine) *v1.NodeClaim {
	claim := &v1.NodeClaim{}
	f.Expect(f.api.Get(f.ctx, client.ObjectKeyFromObject(m.Claim), claim)).To(Succeed())
	return claim
}

func (f *fixture) deleted(m machine.Machine) bool { return f.current(m).DeletionTimestamp != nil }

// marked names the NodeClaims that cluster state takes to be leaving.
func (f *fixture) marked() []string {
	var names []string
	for node := range f.Cluster.Nodes() {
		if node.MarkedForDeletion() {
			names = append(names, node.NodeClaim.Name)
		}
	}
	return names
}

// reconcilerOf registers the stock controller of that type as the operator would, views and all, and returns a function
// that runs it once for a machine and says when it wants to run again.
func reconcilerOf[T controller.Controller](f *fixture) func(machine.Machine) time.Duration {
	c, found := lo.Find(f.Controllers, func(c controller.Controller) bool {
		_, ok := unadjusted(c).(T)
		return ok
	})
	f.Expect(found).To(BeTrue())
	m := &capturingManager{Manager: f.op.Manager}
	f.Expect(c.Register(f.ctx, m)).To(Succeed())
	return func(machine machine.Machine) time.Duration {
		result, err := m.added.(reconcile.Reconciler).Reconcile(f.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(machine.Claim)})
		f.Expect(err).NotTo(HaveOccurred())
		return result.RequeueAfter
	}
}

func unadjusted(c controller.Controller) controller.Controller {
	if a, ok := c.(adjusted); ok {
		return a.Controller
	}
	return c
}

type capturingManager struct {
	manager.Manager
	added manager.Runnable
}

func (m *capturingManager) Add(runnable manager.Runnable) error {
	m.added = runnable
	return nil
}

// fixedCache has one informer, which reports the objects once.
type fixedCache struct {
	cache.Cache
	objects []any
}

func (c fixedCache) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	return fixedInformer{objects: c.objects}, nil
}

type fixedInformer struct {
	cache.Informer
	objects []any
}

func (i fixedInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	for _, o := range i.objects {
		handler.OnAdd(o, true)
	}
	return syncedHandler{}, nil
}

type syncedHandler struct {
	toolscache.ResourceEventHandlerRegistration
}

func (syncedHandler) HasSynced() bool { return true }
