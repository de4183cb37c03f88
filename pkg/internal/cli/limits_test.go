package cli

import (
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// state gives the pool "pool" a RepairState, in place of any that it had.
func (s *scene) state(state nodepool.State) {
	s.objects = lo.Reject(s.objects, func(o client.Object, _ int) bool { return lo.HasKey(o.GetLabels(), "state") })
	s.objects = append(s.objects, &v1alpha1.RepairState{
		ObjectMeta: metav1.ObjectMeta{Name: "pool", Labels: map[string]string{"state": ""}}, Spec: nodepool.Record{State: state}.Spec(),
	})
}

// lost is the state of a pool that ended that many machines 20 minutes ago.
func lost(n int) nodepool.State {
	at := testutil.Ago(20 * time.Minute)
	return nodepool.State{Ledger: slices.Repeat([]nodepool.Loss{{At: at, FaultAt: at}}, n)}
}

func (s *scene) pod(name, node string, age time.Duration) {
	s.objects = append(s.objects, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, CreationTimestamp: testutil.Ago(age)},
		Spec:       corev1.PodSpec{NodeName: node},
	})
}

func TestStatusShowsTheRateLimit(t *testing.T) {
	s := newScene(t)
	pool := s.pool("pool", "{}", "Enabled")
	s.live("sick", testutil.NotReady(time.Hour))
	s.live("new", testutil.Healthy(time.Minute))
	s.live("newer", testutil.Healthy(time.Minute))
	s.live("newest", testutil.Healthy(time.Minute))
	s.state(lost(2))
	s.says("status", "Replace", "!rate limit", "!RATE LIMIT")
	s.says("status -o wide", "2 of 3 in 1h")

	s.state(lost(3))
	s.says("status", "pool has reached its rate limit of 3 nodes within 1h. The next may go in 40m.", "Hold")
	s.says("status -o yaml", "obstacle: rate_limit", `
  rateLimit:
    allowed: 3
    until: "2030-01-07T12:40:00Z"
    used: 3
    window: 1h
`)

	pool.SetAnnotations(lo.Assign(pool.GetAnnotations(), map[string]string{v1alpha1.RetryAnnotationKey: "now"}))
	s.says("status -o wide", "0 of 3 in 1h", "Replace", "!Hold")
}

func TestStatusShowsUnprovenRepairs(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	s.state(lost(1))
	s.says("status", "pool has 1 repair with no healthy replacement yet")
	s.says("status -o json", `"unprovenRepairs": 1`)
	s.live("new", testutil.Healthy(time.Minute))
	s.says("status", "!no healthy replacement")
}

func TestStatusShowsASlowedChain(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	s.state(struck(nodepool.ByWorkload.Key("Pod default/killer"), 40*time.Minute, 20*time.Minute))
	s.live("third", testutil.NotReady(6*time.Minute))
	s.pod("killer", "third", 15*time.Minute)
	s.says("status", "1 hold", "3 machines that ran Pod default/killer failed in a row", "3 machines in a row failed with Pod default/killer on them")
	s.says("status -o yaml", "obstacle: chain", "workloads:\n    - Pod default/killer", `
  chains:
  - links: 3
    node: third
    nodeClaim: third
    until: "2030-01-07T12:01:00Z"
    workload: Pod default/killer
`)
}

func TestStatusShowsABackoffsScope(t *testing.T) {
	for field, key := range map[string]nodepool.Key{`"resource": "nvidia.com/gpu"`: nodepool.ByResource.Key("nvidia.com/gpu"), `"hostPool": "other"`: nodepool.ByHost.Key("other")} {
		s := newScene(t)
		s.pool("pool", "{}", "Enabled")
		s.state(struck(key, 20*time.Minute, time.Minute))
		s.says("status -o json", field)
	}
}

// struck is the state of a pool in which that key failed that long ago.
func struck(key nodepool.Key, agos ...time.Duration) nodepool.State {
	row := lo.Map(agos, func(ago time.Duration, _ int) nodepool.Strike {
		return nodepool.Strike{Reason: v1alpha1.ReasonRegistrationTimeout, BeganAt: testutil.Ago(ago + 15*time.Minute), FailedAt: testutil.Ago(ago), LastAt: testutil.Ago(ago)}
	})
	return nodepool.State{Strikes: nodepool.Strikes{LastCause: "it never joined", Rows: map[nodepool.Key][]nodepool.Strike{key: row}}}
}

func TestASilentNodeThatIsIgnored(t *testing.T) {
	s := newScene(t)
	s.pool("pool", `{"policies":[{"conditionType":"Ready","conditionStatus":"Unknown","action":"Ignore"}]}`, "Enabled")
	s.live("silent", testutil.Silent(time.Hour))
	s.says("status", "silent", "its kubelet is silent, and the pool's policy is to ignore that")
	s.says("why silent", "policy is to ignore that", "!recovered", "!Healthy")
}
