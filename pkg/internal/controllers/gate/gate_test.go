package gate

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

// stalePools shows the live pool only once it has been refreshed.
type stalePools struct {
	controllers.Pools
	cached, live *nodepool.Pool
	refusal      error
}

func (p *stalePools) Refresh(context.Context, string) error {
	p.cached = p.live
	return nil
}

func (p *stalePools) Store(_ context.Context, _ *nodepool.Pool, state nodepool.State) error {
	if p.refusal == nil {
		p.live = p.live.WithState(state)
	}
	return p.refusal
}

type idleQueue struct{ upstream.Queue }

func (idleQueue) Mark(*v1.NodeClaim) {}

// scene is one view of a cluster, in which the first machine is the one at stake.
type scene struct {
	machines []machine.Machine
	pool     *nodepool.Pool
	workload bool
}

func newScene(options ...testutil.Option) *scene {
	return &scene{
		machines: []machine.Machine{testutil.Machine("a", options...), testutil.Machine("b"), testutil.Machine("c")},
		pool:     testutil.Pool("pool", "1", v1alpha1.Repair{}),
	}
}

func (s *scene) client() client.Client {
	b := fake.NewClientBuilder().
		WithIndex(&corev1.Node{}, "spec.providerID", func(o client.Object) []string { return []string{o.(*corev1.Node).Spec.ProviderID} }).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&corev1.PersistentVolume{}, lookup.PinIndex, func(client.Object) []string { return nil }).
		WithIndex(&storagev1.VolumeAttachment{}, "spec.nodeName", func(client.Object) []string { return nil })
	for _, m := range s.machines {
		m.Claim.UID, m.Node.Spec.ProviderID = types.UID(m.Claim.Name), m.Claim.Status.ProviderID
		b.WithObjects(m.Claim, m.Node)
	}
	if s.workload {
		b.WithObjects(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", Namespace: "default"}, Spec: corev1.PodSpec{NodeName: "a"}})
	}
	return b.Build()
}

// gateOver returns a gate whose cache has one scene while the API server has another, and its step by the cache.
func gateOver(t *testing.T, cached, live *scene) (*Gate, Observer, decide.Step) {
	clk, pools := clocktesting.NewFakeClock(testutil.Now), &stalePools{cached: cached.pool, live: live.pool}
	gate := &Gate{Queue: idleQueue{}, Decide: decide.Decide, Env: controllers.Env{
		Clock: clk, Client: cached.client(), Live: live.client(), Pools: pools, Events: notify.New(&record.FakeRecorder{}, clk),
	}}
	observe := func(ctx context.Context) (decide.World, error) {
		machines, _, err := lookup.All(ctx, gate.Client)
		for i := range machines {
			machines[i].Load = new(lo.Must(lookup.LoadOf(ctx, gate.Client, machines[i].Node.Name)))
		}
		return decide.World{Pools: map[string]*nodepool.Pool{"pool": pools.cached}, Machines: machines}, err
	}
	return gate, observe, decide.Decide(lo.Must(observe(t.Context())), testutil.Now).Steps[0]
}

func TestTakeGoesByAFreshRead(t *testing.T) {
	dead := []testutil.Option{testutil.Silent(time.Hour), testutil.Repairing()}
	awaited := []testutil.Option{testutil.Silent(time.Hour), testutil.Repairing("unlaunched")}
	stuck := []testutil.Option{testutil.Uninitialized(time.Hour)}
	now := func(option testutil.Option) func(*scene) { return func(s *scene) { option(&s.machines[0]) } }
	pool := func(budget string, mode v1alpha1.Mode) func(*scene) {
		return func(s *scene) { s.pool = testutil.Pool("pool", budget, v1alpha1.Repair{Mode: mode}) }
	}
	for name, tc := range map[string]struct {
		machine []testutil.Option
		action  decide.Action
		change  func(*scene)
	}{
		"another fault":                  {awaited, decide.Commit, now(testutil.NotReady(time.Hour))},
		"a recovery":                     {dead, decide.Commit, now(testutil.Condition(corev1.NodeReady, corev1.ConditionTrue, "", 0))},
		"a veto on the NodeClaim":        {dead, decide.Commit, now(testutil.Annotated(v1.DoNotRepairAnnotationKey, "true"))},
		"a veto on the Node":             {dead, decide.Commit, now(testutil.NodeAnnotated(v1.DoNotRepairAnnotationKey, "true"))},
		"a Disabled pool":                {dead, decide.Commit, pool("1", v1alpha1.ModeDisabled)},
		"a DryRun pool":                  {dead, decide.Commit, pool("1", v1alpha1.ModeDryRun)},
		"a DryRun pool, for a discard":   {stuck, decide.Discard, pool("1", v1alpha1.ModeDryRun)},
		"a zero budget":                  {dead, decide.Commit, pool("0", v1alpha1.ModeEnabled)},
		"workload on a node that is new": {stuck, decide.Discard, func(s *scene) { s.workload = true }},
		"a storm": {dead, decide.Commit, func(s *scene) {
			s.pool.State = nodepool.State{Storm: &nodepool.Storm{Since: testutil.Ago(time.Minute)}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			for _, changed := range []bool{false, true} {
				live := newScene(tc.machine...)
				if changed {
					tc.change(live)
				}
				gate, observe, step := gateOver(t, newScene(tc.machine...), live)
				g.Expect(step.Action).To(Equal(tc.action))
				errs := gate.Take(t.Context(), observe, []decide.Step{step})
				g.Expect(errs).To(Equal([]error{lo.Ternary[error](changed, ErrChanged, nil)}))
				kept := gate.Client.Get(t.Context(), client.ObjectKey{Name: "a"}, &v1.NodeClaim{}) == nil
				g.Expect(kept).To(Equal(changed), "it is ended if and only if nothing has changed")
			}
		})
	}
}

func TestALossIsWrittenBeforeTheMachineIsEnded(t *testing.T) {
	g, dead := NewWithT(t), []testutil.Option{testutil.Silent(time.Hour), testutil.Repairing()}
	gate, observe, step := gateOver(t, newScene(dead...), newScene(dead...))
	pools := gate.Pools.(*stalePools)
	read := func() error { return gate.Client.Get(t.Context(), client.ObjectKey{Name: "a"}, &v1.NodeClaim{}) }

	pools.refusal = errors.New("no room")
	g.Expect(gate.Take(t.Context(), observe, []decide.Step{step})).To(ConsistOf(MatchError("no room")))
	g.Expect(read()).To(Succeed())

	pools.refusal = nil
	g.Expect(gate.Take(t.Context(), observe, []decide.Step{step})).To(ConsistOf(BeNil()))
	g.Expect(pools.live.State.Ledger).To(ConsistOf(HaveField("Machine", "a")))
	g.Expect(read()).NotTo(Succeed())
}

func TestUnknownActionDoesNothing(t *testing.T) {
	g := NewWithT(t)
	dead := []testutil.Option{testutil.Silent(time.Hour), testutil.Repairing()}
	gate, observe, step := gateOver(t, newScene(dead...), newScene(dead...))
	before := lo.Must(observe(t.Context()))
	step.Action = "Melt"
	gate.Decide = func(decide.World, time.Time) decide.Plan { return decide.Plan{Steps: []decide.Step{step}} }
	g.Expect(gate.Take(t.Context(), observe, []decide.Step{step})).To(Equal([]error{ErrChanged}))
	g.Expect(gate.take(t.Context(), step)).To(Succeed(), "even once it has been admitted")
	g.Expect(observe(t.Context())).To(Equal(before))
}
