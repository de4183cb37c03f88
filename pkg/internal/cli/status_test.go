package cli

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestStatus(t *testing.T) {
	s := newScene(t)
	s.pool("pool", `{"stormThreshold":"100%"}`, "Enabled")
	s.pool("stock", "null", "")
	s.live("dead", testutil.Silent(time.Hour))
	s.live("wobbly", testutil.NotReady(time.Minute))
	s.live("well")
	s.live("new", testutil.Unregistered(time.Minute))
	s.live("other", testutil.InPool("stock"), testutil.Silent(time.Hour))
	s.prints("status", `
NODEPOOL  MODE     NODES  BUDGET         STORM  BACKOFF
pool      Enabled  4      0 of 1 in use  -      -
stock     Stock    1      -              -      -

NODE    NODEPOOL  STATE      NEXT     WHEN     WHY
dead    pool      Dead       Replace  overdue  Ready is Unknown (NodeStatusUnknown); overdue by 55m: this has not begun
wobbly  pool      Unhealthy  Wait     in 4m    Ready is False (KubeletNotReady); repair is due at 2030-01-07T12:04:00Z
new     pool      Starting   Wait     in 14m   waiting for the instance to join the cluster; it times out at 2030-01-07T12:14:00Z
other   stock     Unhealthy  None     -        Ready is Unknown (NodeStatusUnknown); the NodePool has no repair block, so the node is left to stock Karpenter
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
	s.defaults.AllNodePools = true
	m := s.live("sick", testutil.Condition("KernelReady", corev1.ConditionFalse, "Oops", time.Hour))
	s.says("status", "Enabled (defaulted)", "Replace", "KernelReady is False")

	machine.SetbackOf.Set(m.Claim, machine.Setback{Cause: machine.NotSynced, Brief: true})
	s.says("status -o json", `"action": "Replace"`, "at the last attempt, Karpenter cannot schedule")
	machine.SetbackOf.Set(m.Claim, machine.Setback{Cause: machine.CannotLaunch, Error: "no capacity"})
	s.says("status -o json", `"obstacle": "no_replacement"`, `"why": "no replacement can be launched: no capacity; it is tried again every 10s"`)

	m.Node.Spec.Taints = []corev1.Taint{v1.DisruptedNoScheduleTaint}
	s.says("status -o json", `"obstacle": "disrupting"`)
}

func TestStatusShowsStormsAndPreservedNodes(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	s.live("a", testutil.Silent(time.Hour))
	s.live("b", testutil.Silent(time.Hour))
	s.live("kept", testutil.Stored(machine.PreservationOf, machine.Preservation{Reason: "Unhealthy", Until: testutil.Ago(-time.Hour)}))
	s.says("status -o wide", "pool is in a storm", "repairs take turns", "Preserved", "in 60m")
}

func TestStatusWithoutPermission(t *testing.T) {
	s := newScene(t)
	s.pool("pool", `{"mode":"DryRun"}`, "DryRun")
	s.live("stuck", testutil.Uninitialized(time.Hour))
	s.says("status", "Remove (dry run)", "!Warning")
	s.forbid("Pod")
	s.forbid("Event")
	s.says("status", "Warning: you may not list pods", "Replace (dry run)")
	s.forbid("Node")
	s.says("status", "Warning: you may not list nodes;", "DryRun", "!No node is")
	s.forbid("NodePool")
	s.fails("status", "you may not list nodepools")
}

func TestPlan(t *testing.T) {
	s := newScene(t)
	s.says("plan -f testdata/nodepool.yaml", "skipped EC2NodeClass default", "pool is not in the cluster, and would be created as Enabled")
	s.pool("pool", "null", "")
	s.live("sick", testutil.NotReady(time.Minute))
	s.says("plan -f testdata/nodepool.yaml", "would go from Stock to Enabled", "0 of 1 in use", "Sick", "Replace")
	s.state(struck(nodepool.WholePool, 20*time.Minute, time.Minute))
	s.says("plan -f testdata/nodepool.yaml", "pool is backing off: 2 launches failed in a row")

	s.live("dead", testutil.Silent(time.Hour))
	with := func(block string) {
		s.stdin = "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: pool}, spec: {disruption: {repair: " + block + "}}}"
	}
	with("{mode: DryRun, stormThreshold: 5}")
	s.says("plan -f -", "reported in events", "Dead       Replace (dry run)")
	with("{mode: Disabled}")
	s.says("plan -f -", "None of its nodes", "Dead       Hold")
	with("{probation: soon}")
	s.fails("plan -f -", "spec.disruption.repair.probation")
	for block, field := range map[string]string{
		"{rateLimit: {nodes: 101%}}": "rateLimit.nodes", "{rateLimit: {nodes: -1}}": "rateLimit.nodes", "{rateLimit: {nodes: 0.5}}": "rateLimit.nodes",
		"{rateLimit: {window: 0s}}": "rateLimit.window", "{rateLimit: {windows: 1h}}": "rateLimit.windows", "{rateLimit: 5}": "rateLimit",
		"{localVolumes: Delete}": "localVolumes", "{mode: DryRun, stormThreshold: 0.2}": "stormThreshold must",
	} {
		with(block)
		s.fails("plan -f -", "spec.disruption.repair."+field)
	}
	with("{rateLimit: {nodes: 7, window: 2h}, localVolumes: Release}")
	s.says("plan -f - -o wide", "0 of 7 in 2h")
	s.says("plan -f - -f testdata/nodepool.yaml", "more than once, and the last is used", "to Enabled")
	s.says("plan -R -f testdata,testdata/nodepool.yaml", "more than once")
	s.stdin = ""
	s.fails("plan -f -", "no NodePool")
	if len(s.patches) > 0 {
		t.Errorf("plan wrote %v", s.patches)
	}
}

func TestPlanTakesTheProvidersPoliciesFromAnyOfItsPools(t *testing.T) {
	s := newScene(t)
	s.defaults.Policies = []cloudprovider.RepairPolicy{{ConditionType: "Custom", ConditionStatus: corev1.ConditionFalse, TolerationDuration: 2 * time.Hour}}
	s.live("a", testutil.Condition("Custom", corev1.ConditionFalse, "Oops", time.Hour))
	s.says("plan -f testdata/nodepool.yaml", "no controller has published", "!Custom")
	stock := s.pool("stock", "null", "")
	s.says("plan -f testdata/nodepool.yaml", "!no controller has published", "Custom is False", "in 60m")
	lo.Must0(unstructured.SetNestedField(stock.Object, "example.com", "spec", "template", "spec", "nodeClassRef", "group"))
	s.says("plan -f testdata/nodepool.yaml", "no controller has published", "!Custom")
}

func TestRequest(t *testing.T) {
	s := newScene(t)
	for name, block := range map[string]string{"pool": "{}", "stock": "null", "dry": `{"mode":"DryRun"}`, "off": `{"mode":"Disabled"}`} {
		s.pool(name, block, "Any")
		s.live("in-"+name, testutil.InPool(name))
	}
	s.live("vetoed", testutil.NodeAnnotated(v1.DoNotRepairAnnotationKey, "true"))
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
	s.pool("pool", "{}", "Enabled")
	s.pool("stock", "null", "")
	s.fails("retry stock", "no repair block")
	s.fails("retry nope", "no NodePool")
	s.says("retry pool", "no failed launches")
	s.state(struck(nodepool.WholePool, time.Minute))
	s.says("retry pool -o json", `"annotation": "repair.karpenter.sh/retry"`, "!Warning")
	s.state(lost(1))
	s.says("retry pool", "the rate limit's count, the unproven repairs, the chains and the blame", "!Warning")
	// A halt outlives the failures that led to it.
	s.state(nodepool.State{Rollout: &nodepool.Rollout{Revisions: map[nodepool.Key]nodepool.Revision{"revision/a": {Halt: nodepool.Halt{HaltedAt: testutil.Ago(48 * time.Hour)}}}}})
	s.says("retry pool", "!Warning")
}

func TestCompletion(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	s.live("node-live")
	s.ended(newMachine("node-gone"), v1alpha1.ReasonEmpty, time.Hour)
	s.says("__complete why node-", "node-gone\nnode-live\n:4")
	s.says("__complete request node-", "node-live", "!node-gone")
	s.says("__complete retry p", "pool\n")
	s.says("__complete history --reason Empty,Dr", "Empty,Drifted\n")
}

func TestStatusWarnsIfItCannotSeeLocalVolumes(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	s.live("sick", testutil.NotReady(time.Hour))
	s.forbid("PersistentVolume")
	s.says("status", "you may not list persistentvolumes", "Replace")
}

func TestStatusGivesScriptsTheRolloutsAndTheAvoidedTypes(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	pool := lo.Must(nodepool.Parse(s.pool("pool", `{"rollout":{"fallback":true}}`, "Enabled"), s.defaults))
	target := &nodepool.Target{Images: []fencing.Image{{ID: "ami-new"}}}
	state := nodepool.State{Rollout: &nodepool.Rollout{Target: target, Revisions: map[nodepool.Key]nodepool.Revision{
		target.Revision("ami-new"): {Image: "ami-new", Before: "ami-good", Halt: nodepool.Halt{HaltedAt: testutil.Ago(time.Hour), Evidence: "its machines failed"}},
	}}}
	for n := range 20 {
		s.live(fmt.Sprint("old", n), testutil.ClaimCondition(v1.ConditionTypeDrifted, "True", time.Hour))
	}
	for n := range 3 {
		ago := time.Duration(n+1) * time.Hour
		s.live(fmt.Sprint("small", n), testutil.Healthy(ago+10*time.Minute), testutil.Silent(ago)).Claim.Labels[corev1.LabelInstanceTypeStable] = "small"
	}
	s.objects = append(s.objects, &v1alpha1.RepairState{ObjectMeta: metav1.ObjectMeta{Name: "pool"}, Spec: nodepool.Record{Seen: pool.Seen(), State: state}.Spec()})

	var got struct {
		Pools []map[string]any `json:"pools"`
	}
	g.Expect(json.Unmarshal([]byte(s.run("status -o json")), &got)).To(Succeed())
	g.Expect(got.Pools).To(HaveLen(1))
	g.Expect(got.Pools[0]["rollouts"]).To(ConsistOf(And(
		HaveKeyWithValue("revision", HavePrefix("ami-new/")), HaveKeyWithValue("image", "ami-new"), HaveKeyWithValue("fallback", "ami-good"),
		HaveKeyWithValue("drifted", 20.0), HaveKeyWithValue("proven", 0.0), HaveKeyWithValue("soaking", 0.0), HaveKeyWithValue("failed", 0.0),
		HaveKeyWithValue("haltedAt", "2030-01-07T11:00:00Z"), HaveKeyWithValue("message", ContainSubstring("its machines failed")),
	)))
	g.Expect(got.Pools[0]["avoidedTypes"]).To(ConsistOf(And(
		HaveKeyWithValue("instanceType", "small"), HaveKeyWithValue("failed", 3.0), HaveKeyWithValue("message", ContainSubstring("small is avoided")),
	)))
}
