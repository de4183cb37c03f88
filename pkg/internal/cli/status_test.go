package cli

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

func TestStatus(t *testing.T) {
	s := newScene(t)
	s.pool("pool", `{"stormThreshold":"100%"}`, "Enabled")
	s.pool("stock", "null", "")
	s.live("dead", model.Silent(time.Hour))
	s.live("wobbly", model.NotReady(time.Minute))
	s.live("well")
	s.live("new", model.Unregistered(time.Minute))
	s.live("other", model.InPool("stock"), model.Silent(time.Hour))
	s.prints("status", `
NODEPOOL  MODE     NODES  BUDGET         STORM  BACKOFF
pool      Enabled  4      0 of 1 in use  -      -
stock     Stock    1      -              -      -

NODE    NODEPOOL  STATE      NEXT   WHEN    WHY
dead    pool      Dead       Fence  -       Ready is Unknown (NodeStatusUnknown); terminating it and launching its replacement at once
wobbly  pool      Unhealthy  Wait   in 4m   Ready is False (KubeletNotReady); repair is due at 2030-01-07T12:04:00Z
new     pool      Starting   Wait   in 14m  waiting for the instance to join the cluster; it times out at 2030-01-07T12:14:00Z
other   stock     Unhealthy  None   -       Ready is Unknown (NodeStatusUnknown); the NodePool has no repair block, so the node is left to stock Karpenter
`)
	s.prints("status --pool stock -o yaml", `
nodes:
- action: None
  detail: Ready is Unknown (NodeStatusUnknown)
  imageID: ami-good
  instanceType: large
  node: other
  nodeClaim: other
  nodePool: stock
  providerID: model://i-other
  since: "2030-01-07T11:00:00Z"
  state: Unhealthy
  why: the NodePool has no repair block, so the node is left to stock Karpenter
  zone: a
pools:
- mode: Stock
  name: stock
  nodes: 1
time: "2030-01-07T12:00:00Z"
`)
	s.fails("status --pool nope", `there is no NodePool "nope"`)
	s.fails("status -o xml", "must be one of json, yaml, wide")
}

func TestStatusInfersWhatOnlyTheControllerKnows(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "null", v1alpha1.RepairDefaulted)
	m := s.live("sick", model.Condition("KernelReady", corev1.ConditionFalse, "Oops", time.Hour))
	s.says("status", "Enabled (defaulted)", "Replace", "KernelReady is False")

	s.event("NodeClaim", m.Claim, v1alpha1.EventBlocked, "Repair is held: long ago; it is tried again every 10s. Unhealthy: x", time.Hour)
	s.says("status", "Replace")
	s.event("NodeClaim", m.Claim, v1alpha1.EventBlocked, "Repair is held: no capacity; it is tried again every 10s. Unhealthy: x", time.Minute)
	s.says("status -o json", `"obstacle": "no_replacement"`, `"why": "no capacity; it is tried again every 10s"`)

	m.Node.Spec.Taints = []corev1.Taint{v1.DisruptedNoScheduleTaint}
	s.says("status -o json", `"obstacle": "disrupting"`)
}

func TestStatusShowsStormsAndPreservedNodes(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	s.live("a", model.Silent(time.Hour))
	s.live("b", model.Silent(time.Hour))
	s.live("kept", model.Stored(stored.PreservationOf, stored.Preservation{Reason: "Unhealthy", Until: model.Ago(-time.Hour)}))
	s.says("status -o wide", "pool is in a storm", "repairs take turns", "Preserved", "in 60m")
}

func TestStatusWithoutPermission(t *testing.T) {
	s := newScene(t)
	s.pool("pool", `{"mode":"DryRun"}`, "DryRun")
	s.live("stuck", model.Uninitialized(time.Hour))
	s.says("status", "Discard (dry run)", "!Warning")
	s.forbid("Pod")
	s.forbid("Event")
	s.says("status", "Warning: you may not list pods", "Replace (dry run)")
	s.forbid("Node")
	s.says("status", "Warning: you may not list nodes;", "DryRun", "!No node is")
	s.forbid("NodePool")
	s.fails("status", "you may not list nodepools")
}

func backingOff() stored.PoolState {
	failure := func(ago time.Duration) stored.Failure {
		return stored.Failure{Reason: v1alpha1.ReasonRegistrationTimeout, LaunchedAt: model.Ago(ago + 15*time.Minute), FailedAt: model.Ago(ago)}
	}
	return stored.PoolState{Launches: stored.Launches{LastCause: "it never joined", Failures: []stored.Failure{failure(20 * time.Minute), failure(time.Minute)}}}
}

func TestPlan(t *testing.T) {
	s := newScene(t)
	s.says("plan -f testdata/nodepool.yaml", "skipped EC2NodeClass default", "pool is not in the cluster, and would be created as Enabled")
	live := s.pool("pool", "null", "")
	s.live("sick", model.NotReady(time.Minute))
	s.says("plan -f testdata/nodepool.yaml", "would go from Stock to Enabled", "0 of 1 in use", "Sick", "Replace")
	stored.StateOf.Set(live, backingOff())
	s.says("plan -f testdata/nodepool.yaml", "pool is backing off: 2 launches failed in a row")

	s.live("dead", model.Silent(time.Hour))
	with := func(block string) {
		s.stdin = "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: pool}, spec: {disruption: {repair: " + block + "}}}"
	}
	with("{mode: DryRun, stormThreshold: 5}")
	s.says("plan -f -", "reported in events", "Fence (dry run)")
	with("{mode: Disabled}")
	s.says("plan -f -", "None of its nodes", "Hold", "!Fence")
	with("{probation: soon}")
	s.fails("plan -f -", "spec.disruption.repair.probation")
	s.fails("plan -f - -f testdata/nodepool.yaml", "more than once")
	s.stdin = ""
	s.fails("plan -f -", "no NodePool")
	if len(s.patches) > 0 {
		t.Errorf("plan wrote %v", s.patches)
	}
}

func TestRequest(t *testing.T) {
	s := newScene(t)
	for name, block := range map[string]string{"pool": "{}", "stock": "null", "dry": `{"mode":"DryRun"}`, "off": `{"mode":"Disabled"}`} {
		s.pool(name, block, "Any")
		s.live("in-"+name, model.InPool(name))
	}
	s.live("vetoed", model.NodeAnnotated(v1.DoNotRepairAnnotationKey, "true"))
	s.objects = append(s.objects, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "system"}})
	for node, why := range map[string]string{
		"in-stock": "no repair block", "in-dry": "DryRun", "in-off": "Disabled", "vetoed": "do-not-repair", "system": "no NodeClaim", "nope": "no live machine",
	} {
		s.fails("request "+node, why)
	}
	s.says("request node/in-pool --reason slow", "Requested the repair of in-pool", "Next: Replace")
	if want := `in-pool {"metadata":{"uid":"in-pool","annotations":{"repair.karpenter.sh/requested":"slow"}}}`; len(s.patches) != 1 || s.patches[0] != want {
		t.Errorf("got the patches %v, want %s", s.patches, want)
	}
	s.says("request vetoed --force", "Warning: the request will wait", "Next: Hold")
}

func TestRetry(t *testing.T) {
	s := newScene(t)
	pool := s.pool("pool", "{}", "Enabled")
	s.pool("stock", "null", "")
	s.fails("retry stock", "no repair block")
	s.fails("retry nope", "no NodePool")
	s.says("retry pool", "no failed launches")
	stored.StateOf.Set(pool, backingOff())
	s.says("retry pool -o json", `"annotation": "repair.karpenter.sh/retry"`, "!Warning")
}

func TestCompletion(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	s.live("node-live")
	s.ended(machine("node-gone"), v1alpha1.ReasonEmpty, time.Hour)
	s.says("__complete why node-", "node-gone\nnode-live\n:4")
	s.says("__complete request node-", "node-live", "!node-gone")
	s.says("__complete retry p", "pool\n")
	s.says("__complete history --reason Empty,Dr", "Empty,Drifted\n")
}
