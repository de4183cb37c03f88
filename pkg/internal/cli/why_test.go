package cli

import (
	"strings"
	"testing"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestWhyANodeWent(t *testing.T) {
	s := newScene(t)
	m := newMachine("gone", testutil.Silent(20*time.Minute))
	r := s.ended(m, v1alpha1.ReasonUnhealthy, 15*time.Minute)
	r.Spec.Pods, r.Spec.PodCount, r.Spec.Replacements = []string{"default/db-0"}, 60, []string{"next"}
	s.event("NodeClaim", m.Claim, v1alpha1.EventFencing, "Terminating", 14*time.Minute)
	s.event("Node", m.Node, v1alpha1.EventFencing, "Terminating", 14*time.Minute)
	s.event("Node", m.Node, "Starting", "Starting kubelet", time.Hour)
	for _, name := range []string{"gone", "i-gone", "model://i-gone", r.Name} {
		s.prints("why "+name, `
gone was ended 15m ago. Unhealthy: detail

TIME                  SOURCE    WHAT           DETAIL
2030-01-05T12:00:00Z  step      Initialized    the node was ready for pods
2030-01-07T11:40:00Z  evidence  Ready=Unknown  NodeStatusUnknown
2030-01-07T11:45:00Z  step      Deleted        the machine's end was decided
2030-01-07T11:46:00Z  event     RepairFencing  Terminating

Initiator:    test
NodeClaim:    gone
NodePool:     pool
Instance:     i-gone, large, a, ami-good
Pods:         default/db-0, and 59 more
Replacement:  next
`)
	}
	s.says("why gone -o wide", "Starting kubelet", "Created", "Launched", "Registered")
	s.says("why gone -o json", `"live": false`, `"reason": "Unhealthy"`, `"source": "evidence"`)
	s.fails("why nope", "no machine and no record")
	s.forbid("NodeClaim")
	s.says("why gone", "Warning: you may not list nodeclaims", "was ended 15m ago")
}

func TestWhyALiveNodeWithANamesake(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	s.live("name", testutil.Healthy(time.Hour), testutil.NotReady(time.Minute))
	s.objects = append(s.objects, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}, Spec: corev1.PodSpec{NodeName: "name"}})
	old := newMachine("old")
	old.Node.Name = "name"
	r := s.ended(old, v1alpha1.ReasonExpired, 2*time.Hour)
	r.Spec.Steps = record.Merge(r.Spec.Steps, record.At(v1alpha1.StepRemoved, testutil.Ago(90*time.Minute).Time))
	s.event("Node", old.Node, "Earlier", "", 2*time.Hour)
	s.event("Node", old.Node, "Later", "", time.Minute)
	s.says("why name", "name is unhealthy", "in 4m", "default/web", "Later", "!Earlier", "1 older machine had this name too. Ask about: i-old")
	s.says("why i-old", "Expired", "Earlier", "!Later")

	s.refused["NodeTermination"] = apierrors.NewNotFound(schema.GroupResource{}, "")
	s.says("why name", "CRD is not installed", "name is unhealthy")
	s.live("leaving", testutil.Deleted).Claim.Finalizers = []string{"example.com/hold"}
	s.says("why leaving", "is being deleted")
	s.fails("history", "CRD is not installed")
	s.fails("report", "CRD is not installed")
}

func TestHistory(t *testing.T) {
	s := newScene(t)
	s.prints("history -o json", "{\n  \"terminations\": []\n}\n")
	s.ended(newMachine("first"), v1alpha1.ReasonEmpty, 30*time.Hour)
	s.ended(newMachine("second", testutil.InPool("gpu")), v1alpha1.ReasonUnhealthy, time.Hour)
	s.prints("history", `
TIME                  NODE    NODEPOOL  REASON     LIVED  DETAIL
2030-01-07T11:00:00Z  second  gpu       Unhealthy  47h    detail
2030-01-06T06:00:00Z  first   pool      Empty      18h    detail
`)
	s.prints("history --pool gpu -o yaml", `
terminations:
- ageSeconds: 169260
  detail: detail
  imageID: ami-good
  initiator: test
  instanceType: large
  node: second
  nodeClaim: second
  nodePool: gpu
  podCount: 0
  providerID: model://i-second
  reason: Unhealthy
  record: second-16367aac
  time: "2030-01-07T11:00:00Z"
  zone: a
`)
	for _, flags := range []string{"--reason unhealthy,Drifted", "--since 1d", "--since 1d2h", "--since 2030-01-07", "--since 2030-01-07T11:30:00+01:00"} {
		s.says("history "+flags, "second", "!first")
	}
	s.says("history --until 2h", "first", "!second")
	s.fails("history --reason Sad", "must be one of")
	s.fails("history --since 01/02/2030", "--since must be a duration")
	s.fails("history --since 1h --until 2h", "earlier")
}

func TestOutsideTextBreaksNoTerminal(t *testing.T) {
	nasty := strings.Repeat("x\x1b[2J\r\n\x07\u009b\u202e", 100_000/13)
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	m := s.live("live", testutil.Condition(corev1.NodeReady, corev1.ConditionFalse, nasty, time.Hour))
	m.Node.Status.Conditions[0].Message, m.Claim.Status.ImageID = nasty, nasty
	s.event("Node", m.Node, nasty, nasty, time.Minute)
	r := &s.ended(newMachine("gone"), v1alpha1.TerminationReason(nasty), time.Hour).Spec
	r.Detail, r.Initiator, r.Zone, r.Pods, r.Evidence = nasty, nasty, nasty, []string{nasty}, []v1alpha1.Evidence{{Type: nasty, Message: nasty}}
	i := &s.incident(newMachine("gone"), time.Hour, v1alpha1.Outcome(nasty), v1alpha1.CauseClass(nasty), v1alpha1.Workload{
		Kind: nasty, Namespace: nasty, Name: nasty, Pods: []string{nasty}, DownAt: testutil.Ago(time.Hour), DownSince: testutil.Ago(time.Hour), WaitingFor: nasty,
	}).Spec
	i.Detail, i.Condition, i.Holds, i.LongestHealed.Duration = nasty, nasty, []v1alpha1.Hold{{Obstacle: nasty, Since: i.BeganAt}}, time.Second
	for _, command := range []string{"incidents", "status", "why live", "why gone", "history", "report", "plan -f testdata/nodepool.yaml"} {
		for _, format := range []string{"", " -o wide", " -o json", " -o yaml"} {
			out := s.run(command + format)
			if len(out) > 20_000 || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
				t.Errorf("%s%s printed %d bytes: %.300q", command, format, len(out), out)
			}
		}
	}
}
