package cli

import (
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// lost is the state of a pool that ended these machines 20 minutes ago.
func lost(b nodepool.Loss) nodepool.State {
	at := testutil.Ago(20 * time.Minute)
	b.At, b.Through, b.FaultAt, b.StartedAt, b.GoneAt = at, at, at, at, at
	return nodepool.State{Losses: nodepool.Losses{Batches: []nodepool.Loss{b}}}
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
	s.live("sick", testutil.Condition("KernelReady", corev1.ConditionFalse, "Oops", time.Hour))
	nodepool.StateOf.Set(pool, lost(nodepool.Loss{Nodes: 2, Unconfirmed: 2, Proven: 2}))
	s.says("status", "Replace", "!rate limit", "!RATE LIMIT")
	s.says("status -o wide", "2 of 3 in 1h")

	nodepool.StateOf.Set(pool, lost(nodepool.Loss{Nodes: 3, Unconfirmed: 3, Proven: 3}))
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
	nodepool.StateOf.Set(s.pool("pool", "{}", "Enabled"), lost(nodepool.Loss{Nodes: 1}))
	s.says("status", "!no healthy replacement")
	s.pod("homeless", "", 20*time.Minute)
	s.says("status", "pool has 1 repair with no healthy replacement yet")
	s.says("status -o json", `"unprovenRepairs": 1`)
}

func TestStatusShowsASlowedChain(t *testing.T) {
	s := newScene(t)
	chain := machine.Chain{Links: 2, Workloads: []string{"Pod default/killer"}}
	nodepool.StateOf.Set(s.pool("pool", "{}", "Enabled"), lost(nodepool.Loss{Nodes: 1, Proven: 1, Chain: chain}))
	s.live("third", testutil.NotReady(6*time.Minute))
	s.pod("killer", "third", 15*time.Minute)
	s.says("status", "1 hold", "no node is launched for Pod default/killer", "3 machines in a row failed with Pod default/killer on them")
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
	for field, scope := range map[string]nodepool.Scope{`"resource": "nvidia.com/gpu"`: {Resource: "nvidia.com/gpu"}, `"hostPool": "other"`: {Host: "other"}} {
		s, state := newScene(t), backingOff()
		for i := range state.Launches.Failures {
			state.Launches.Failures[i].Scope = scope
		}
		nodepool.StateOf.Set(s.pool("pool", "{}", "Enabled"), state)
		s.says("status -o json", field)
	}
}
