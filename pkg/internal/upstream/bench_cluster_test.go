//go:build unix

package upstream_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/fake"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/logging"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/state/prediction"
	"sigs.k8s.io/karpenter/pkg/test"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/repair"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool/registry"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

// workload is each node's pods.
type workload struct {
	cpus []string
	// rule is given to the last of them.
	rule func(*benchCluster, *corev1.Pod)
}

var (
	// full leaves no room, so that every pod needs a new machine.
	full = workload{cpus: []string{"900m", "900m", "900m", "900m"}}
	// mixed leaves room for the small pods on other nodes, and none for the large ones.
	mixed = workload{cpus: []string{"2", "1", "300m", "100m"}}

	// These leave room everywhere for a pod that may go nowhere: the due nodes lie in a small zone that is full.
	spreading = workload{mixed.cpus, func(_ *benchCluster, p *corev1.Pod) {
		p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: metav1.SetAsLabelSelector(p.Labels),
		}}
	}}
	apart = workload{mixed.cpus, func(_ *benchCluster, p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: metav1.SetAsLabelSelector(p.Labels)}},
		}}
	}}
	ports = workload{mixed.cpus, func(_ *benchCluster, p *corev1.Pod) {
		p.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80, Protocol: corev1.ProtocolTCP}}
	}}
	volumes = workload{mixed.cpus, func(c *benchCluster, p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: p.Name}}}}
		named := metav1.ObjectMeta{Name: p.Name}
		volume := test.PersistentVolume(test.PersistentVolumeOptions{ObjectMeta: named, Zones: []string{c.nodes.Items[len(c.nodes.Items)-1].Labels[corev1.LabelTopologyZone]}})
		volume.Namespace = ""
		c.volumes.Items = append(c.volumes.Items, *volume)
		c.volumeClaims.Items = append(c.volumeClaims.Items, *test.PersistentVolumeClaim(test.PersistentVolumeClaimOptions{ObjectMeta: named, VolumeName: p.Name}))
	}}
)

// benchCluster is the real upstream over real informers that list from memory. The fake client would not do: it scans
// every object for each List, which makes linear work look quadratic.
type benchCluster struct {
	*WithT
	ctx       context.Context
	karpenter *upstream.Stock
	api       *benchClient
	cloud     *fake.CloudProvider

	pool         *v1.NodePool
	claims       v1.NodeClaimList
	nodes        corev1.NodeList
	pods         corev1.PodList
	volumes      corev1.PersistentVolumeList
	volumeClaims corev1.PersistentVolumeClaimList
	// due names the NodeClaims that are sick and past their toleration.
	due []string
}

func newBenchCluster(b *testing.B, nodes, due int, fault testutil.Option, pods workload) *benchCluster {
	opts := test.Options()
	opts.FeatureGates = options.FeatureGates{NodeRepair: true}
	opts.DisableClusterStateObservability = true // those controllers register metrics, which works once in a process
	log.SetLogger(logging.NopLogger)
	c := &benchCluster{WithT: NewWithT(b), cloud: fake.NewCloudProvider()}
	c.ctx = injection.WithControllerName(options.ToContext(b.Context(), opts), "disruption")
	c.cloud.Reset()
	c.cloud.InstanceTypes = []*cloudprovider.InstanceType{fake.NewInstanceType("large")}
	c.pool = test.NodePool(v1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "pool", ResourceVersion: "1"}})
	c.pool.Namespace, c.pool.Spec.Limits, c.pool.Spec.Disruption.Budgets = "", nil, []v1.Budget{{Nodes: "10%"}}
	for i := range nodes {
		c.addMachine(fmt.Sprintf("node-%05d", i), pods.rule != nil && i < nodes/10, lo.Ternary(i < due, fault, nil), pods)
	}

	m := c.startCache(b)
	registry := registry.New(m.GetCache(), c.api, c.cloud, nodepool.Defaults{Policies: c.cloud.RepairPolicies()})
	registry.Writer = stateSink{}
	c.Expect(registry.Start(c.ctx)).To(Succeed())
	var err error
	c.karpenter, err = upstream.Build(c.ctx, &operator.Operator{
		Manager: m, Clock: clocktesting.NewFakeClock(testutil.Now), EventRecorder: events.NewRecorder(&record.FakeRecorder{}),
		InstanceTypeStore: nodeoverlay.NewInstanceTypeStore(), PredictionStore: prediction.NewStore(),
	}, c.api, c.cloud, fencing.ByDelete(c.cloud), registry)
	c.Expect(err).NotTo(HaveOccurred())
	for i := range nodes {
		c.karpenter.Cluster.UpdateNodeClaim(c.claims.Items[i].DeepCopy())
		c.Expect(c.karpenter.Cluster.UpdateNode(c.ctx, c.nodes.Items[i].DeepCopy())).To(Succeed())
	}
	c.Expect(c.karpenter.Cluster.Synced(c.ctx)).To(BeTrue())
	return c
}

func (c *benchCluster) controller(method upstream.Method) *repair.Controller {
	k := c.karpenter
	env := controllers.Env{Clock: k.Clock, Client: k.Client, Live: c.api, Cloud: k.Cloud, Pools: k.Pools, Events: notify.New(&record.FakeRecorder{}, clock.RealClock{})}
	return repair.NewController(&gate.Gate{Env: env, Queue: k, Termination: k, Fencer: k.Fencer, Decide: decide.Decide}, method, k)
}

func (c *benchCluster) addMachine(name string, small bool, fault testutil.Option, pods workload) {
	m := testutil.Machine(name, testutil.InPool(c.pool.Name), testutil.InZone(lo.Ternary(small, "test-zone-2", "test-zone-1")))
	if fault != nil {
		fault(&m)
		c.due = append(c.due, name)
	}
	c.complete(m)
	c.claims.Items, c.nodes.Items = append(c.claims.Items, *m.Claim), append(c.nodes.Items, *m.Node)
	for i, cpu := range lo.Ternary(small && fault == nil, []string{"3", "300m", "300m", "250m"}, pods.cpus) {
		pod := fmt.Sprintf("%s-%d", name, i)
		c.pods.Items = append(c.pods.Items, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Name: pod, Namespace: metav1.NamespaceDefault, UID: types.UID(pod), Labels: map[string]string{"app": fmt.Sprint("web", i)},
				OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)}},
			},
			Spec: corev1.PodSpec{NodeName: name, Containers: []corev1.Container{{
				Name: "web", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
			}}},
			Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}}},
		})
	}
	if pods.rule != nil {
		pods.rule(c, &c.pods.Items[len(c.pods.Items)-1])
	}
}

// sick goes by the provider's policy, which both methods follow.
func sick(m *machine.Machine) {
	cloud := fake.NewCloudProvider()
	cloud.Reset()
	policy := cloud.RepairPolicies()[0]
	testutil.Condition(policy.ConditionType, policy.ConditionStatus, "Broken", policy.TolerationDuration+time.Minute)(m)
}

// complete adds what upstream needs of a machine, and the model leaves out.
func (c *benchCluster) complete(m machine.Machine) {
	claim, node, ref, kind := m.Claim, m.Node, c.pool.Spec.Template.Spec.NodeClassRef, c.cloud.InstanceTypes[0]
	claim.UID, node.UID = types.UID("claim-"+claim.Name), types.UID(node.Name)
	claim.Spec.NodeClassRef, claim.Status.NodeName, node.Spec.ProviderID = ref, node.Name, claim.Status.ProviderID
	claim.Labels[v1.CapacityTypeLabelKey], claim.Labels[v1.NodeClassLabelKey(ref.GroupKind())] = v1.CapacityTypeOnDemand, ref.Name
	maps.Copy(node.Labels, claim.Labels)
	node.Labels[v1.NodeRegisteredLabelKey], node.Labels[corev1.LabelHostname] = "true", node.Name
	claim.Status.Capacity, claim.Status.Allocatable = kind.Capacity, kind.Allocatable()
	node.Status.Capacity, node.Status.Allocatable = kind.Capacity, kind.Allocatable()
}

// startCache returns a manager of which only the cache runs.
func (c *benchCluster) startCache(b *testing.B) manager.Manager {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.Errorf("unexpected request: %s %s", r.Method, r.URL)
		http.NotFound(w, r)
	}))
	b.Cleanup(server.Close)
	c.api = &benchClient{pools: watch.NewRaceFreeFake(), blocks: watch.NewRaceFreeFake()}
	m, err := manager.New(&rest.Config{Host: server.URL}, manager.Options{
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:   cache.Options{NewInformer: c.newInformer},
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) {
			return testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme), nil
		},
	})
	c.Expect(err).NotTo(HaveOccurred())
	c.api.Client = m.GetClient()
	index(c, m, "spec.nodeName", &corev1.Pod{}, func(p *corev1.Pod) string { return p.Spec.NodeName })
	index(c, m, "spec.nodeName", &storagev1.VolumeAttachment{}, func(a *storagev1.VolumeAttachment) string { return a.Spec.NodeName })
	index(c, m, "spec.providerID", &corev1.Node{}, func(n *corev1.Node) string { return n.Spec.ProviderID })
	index(c, m, "status.providerID", &v1.NodeClaim{}, func(n *v1.NodeClaim) string { return n.Status.ProviderID })
	stopped := make(chan error)
	go func() { stopped <- m.GetCache().Start(c.ctx) }()
	b.Cleanup(func() { c.Expect(<-stopped).To(Succeed()) }) // or the next benchmark's collector would scan this cluster
	c.Expect(m.GetCache().WaitForCacheSync(c.ctx)).To(BeTrue())
	return m
}

func index[T client.Object](c *benchCluster, m manager.Manager, field string, kind T, value func(T) string) {
	c.Expect(m.GetFieldIndexer().IndexField(c.ctx, kind, field, func(o client.Object) []string { return []string{value(o.(T))} })).To(Succeed())
}

func (c *benchCluster) newInformer(_ toolscache.ListerWatcher, kind runtime.Object, _ time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	source := memorySource{list: &metav1.List{}, changes: watch.NewRaceFreeFake()}
	switch kind.(type) {
	case *corev1.Pod:
		source.list = &c.pods
	case *corev1.PersistentVolume:
		source.list = &c.volumes
	case *corev1.PersistentVolumeClaim:
		source.list = &c.volumeClaims
	case *corev1.Node:
		source.list = &c.nodes
	case *v1.NodeClaim:
		source.list = &c.claims
	case *v1.NodePool:
		source.list, source.changes = &v1.NodePoolList{Items: []v1.NodePool{*c.pool}}, c.api.pools
	case *unstructured.Unstructured: // the registry's NodePools
		source.list, source.changes = &unstructured.UnstructuredList{Items: []unstructured.Unstructured{*withBlock(c.pool)}}, c.api.blocks
	}
	return toolscache.NewSharedIndexInformer(source, kind, 0, indexers)
}

func withBlock(typed *v1.NodePool) *unstructured.Unstructured {
	pool := &unstructured.Unstructured{Object: lo.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(typed))}
	pool.SetGroupVersionKind(nodepool.Kind)
	lo.Must0(unstructured.SetNestedMap(pool.Object, map[string]any{}, "spec", "disruption", "repair"))
	return pool
}

type memorySource struct {
	list    runtime.Object
	changes watch.Interface
}

func (s memorySource) List(metav1.ListOptions) (runtime.Object, error)   { return s.list, nil }
func (s memorySource) Watch(metav1.ListOptions) (watch.Interface, error) { return s.changes, nil }

// IsWatchListSemanticsUnSupported has the informer list, where it would wait for the watch to send every object.
func (memorySource) IsWatchListSemanticsUnSupported() bool { return true }

// stateSink takes the write of its RepairState that a pool makes before it acts, changed or not.
type stateSink struct{ client.Writer }

func (stateSink) Create(context.Context, client.Object, ...client.CreateOption) error { return nil }

// benchClient reads from the cache. The only writes that it takes are those of the pool.
type benchClient struct {
	client.Client
	pools, blocks *watch.RaceFreeFakeWatcher
	writes        atomic.Int64
}

func (c *benchClient) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
	pool, ok := object.(*v1.NodePool)
	if !ok {
		return c.Client.Patch(ctx, object, patch, opts...)
	}
	pool.ResourceVersion = fmt.Sprint(1 + c.writes.Add(1))
	c.pools.Modify(pool.DeepCopy())
	c.blocks.Modify(withBlock(pool))
	return nil
}

func (c *benchClient) Status() client.SubResourceWriter {
	return benchStatus{SubResourceWriter: c.Client.Status(), api: c}
}

type benchStatus struct {
	client.SubResourceWriter
	api *benchClient
}

func (s benchStatus) Patch(ctx context.Context, object client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
	return s.api.Patch(ctx, object, patch)
}

func (c *benchCluster) awaitWrites() {
	c.Eventually(func() (string, error) {
		var pool v1.NodePool
		err := c.api.Get(c.ctx, client.ObjectKeyFromObject(c.pool), &pool)
		return pool.ResourceVersion, err
	}, time.Minute).Should(Equal(fmt.Sprint(1 + c.api.writes.Load())))
}
