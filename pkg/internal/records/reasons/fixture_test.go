package reasons

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	events "k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/store"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
	"github.com/karpenter-repair/karpenter-repair/pkg/providers/aws"
)

const cloudCall = "the cloud is told"

// story holds the log lines of terminations and the cloud's calls, in order. The logger is global, so no test is parallel.
var story []string

func init() {
	lo.Must0(v1alpha1.AddToScheme(scheme.Scheme))
	log.SetLogger(funcr.New(func(_, line string) {
		if strings.Contains(line, `"terminating node"`) {
			story = append(story, line)
		}
	}, funcr.Options{}))
}

// emptyCloud has no instances.
type emptyCloud struct{ cloudprovider.CloudProvider }

func (emptyCloud) Delete(context.Context, *v1.NodeClaim) error {
	story = append(story, cloudCall)
	return nil
}

func (emptyCloud) Get(context.Context, string) (*v1.NodeClaim, error) {
	return nil, cloudprovider.NewNodeClaimNotFoundError(context.Canceled)
}

// fixture is a Log over a fake API server that holds one machine, with the real explanations.
type fixture struct {
	*WithT
	*Log
	ctx    context.Context
	claim  *v1.NodeClaim
	clock  *clocktesting.FakeClock
	events *events.FakeRecorder
	queue  *disruption.Queue
	api    client.WithWatch
}

func setUp(t *testing.T, options ...testutil.Option) *fixture {
	story = nil
	m := testutil.Machine("old", options...)
	m.Claim.UID, m.Claim.Finalizers = "claim", []string{v1.TerminationFinalizer}
	m.Node.UID, m.Node.Spec.ProviderID = "node", m.Claim.Status.ProviderID
	// The fake API server stamps deletions with the real time.
	f := &fixture{WithT: NewWithT(t), ctx: t.Context(), clock: clocktesting.NewFakeClock(time.Now()), events: events.NewFakeRecorder(10), claim: m.Claim}
	f.api = fake.NewClientBuilder().WithObjects(m.Claim, m.Node).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(client.Object) []string { return nil }).
		WithIndex(&corev1.Node{}, "spec.providerID", func(client.Object) []string { return []string{m.Node.Spec.ProviderID} }).Build()
	f.queue = &disruption.Queue{ProviderIDToCommand: map[string]*disruption.Command{}}
	f.claim = f.current()
	f.restart(interceptor.Funcs{})
	return f
}

// restart replaces the Log with one that remembers nothing, and whose requests meet those faults.
func (f *fixture) restart(faults interceptor.Funcs) {
	k, c := upstream.Explainer{Fencer: fencing.ByDelete(emptyCloud{}), Client: f.api, Queue: f.queue}, interceptor.NewClient(f.api, faults)
	f.Log = New(Config{
		Clock: f.clock, Client: c, Live: c, Cloud: emptyCloud{}, Notifier: notify.New(f.events, clock.RealClock{}),
		Writer: &store.Writer{Clock: f.clock, Client: c, Live: c},
		Explain: func(ctx context.Context, claim *v1.NodeClaim, launchErr error) machine.Cause {
			cause := k.Explain(ctx, claim, launchErr)
			if reason, detail := aws.Explain(ctx); reason != "" {
				cause.Reason, cause.Detail = reason, detail
			}
			return cause
		},
	})
}

func (f *fixture) current() *v1.NodeClaim {
	claim := &v1.NodeClaim{}
	f.Expect(f.api.Get(f.ctx, client.ObjectKeyFromObject(f.claim), claim)).To(Succeed())
	return claim
}

// deleteAs deletes the NodeClaim as it was first read.
func (f *fixture) deleteAs(controller string, opts ...client.DeleteOption) error {
	return f.DecoratedClient().Delete(injection.WithControllerName(f.ctx, controller), f.claim.DeepCopy(), opts...)
}

// records runs the writer once for each termination.
func (f *fixture) records() []v1alpha1.NodeTermination {
	for _, name := range f.announced() {
		f.Expect(f.write(f.ctx, reconcile.Request{NamespacedName: types.NamespacedName{Name: name}})).Error().NotTo(HaveOccurred())
	}
	f.Writer.Flush(f.ctx)
	var list v1alpha1.NodeTerminationList
	f.Expect(f.api.List(f.ctx, &list)).To(Succeed())
	return list.Items
}

// expectEnd has the instance terminated, and checks all three outlets.
func (f *fixture) expectEnd(reason v1alpha1.TerminationReason, detail string) {
	f.Expect(f.DecoratedCloud().Delete(f.ctx, f.claim)).To(Succeed())
	f.Expect(story).To(HaveExactElements(And(ContainSubstring(`"reason"="%s"`, reason), ContainSubstring(detail), ContainSubstring(`"provider-id"="model://old"`)), cloudCall))
	f.Expect(f.events.Events).To(HaveLen(2))
	for range 2 {
		f.Expect(<-f.events.Events).To(HavePrefix("Normal NodeTerminating %s: ", reason))
	}
	f.Expect(f.records()).To(ConsistOf(And(HaveField("Spec.Reason", reason), HaveField("Spec.Detail", ContainSubstring(detail)))))
}
