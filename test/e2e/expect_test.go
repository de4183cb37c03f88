package e2e_test

import (
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

func allEvents() []corev1.Event {
	var list corev1.EventList
	do(cluster.Client.List(ctx, &list))
	slices.SortFunc(list.Items, func(a, b corev1.Event) int { return sim.EventTime(a).Compare(sim.EventTime(b)) })
	return list.Items
}

// said returns the messages of an object's events with that reason.
func said(object client.Object, reason string) []string {
	return lo.FilterMap(must(cluster.Events(ctx, object)), func(e corev1.Event, _ int) (string, bool) { return e.Message, e.Reason == reason })
}

// expectEvent waits for an event whose message has all the parts, and returns when it happened.
func expectEvent(object client.Object, reason string, parts ...string) time.Time {
	GinkgoHelper()
	matchers := lo.Map(parts, func(part string, _ int) OmegaMatcher { return ContainSubstring(part) })
	var found []corev1.Event
	Eventually(func() ([]corev1.Event, error) { return cluster.Events(ctx, object) }).WithPolling(time.Second).
		Should(WithTransform(func(events []corev1.Event) []string {
			found = lo.Filter(events, func(e corev1.Event, _ int) bool { return e.Reason == reason })
			return lo.Map(found, func(e corev1.Event, _ int) string { return e.Message })
		}, ContainElement(And(matchers...))), "event %s on %s", reason, object.GetName())
	return sim.EventTime(found[0])
}

func logged(message string) []sim.LogLine {
	return lo.Filter(must(controller.Logs()), func(l sim.LogLine, _ int) bool { return l.Message == message })
}

func instanceOf(h sim.Host) ec2.Instance { return cluster.EC2.Instance(h.Machine.Instance.ID) }

// launched counts the instances that Karpenter has launched.
func launched() int {
	return lo.CountBy(cluster.EC2.Instances(), func(i ec2.Instance) bool { return i.Tags[ec2.NodePoolTag] != "" })
}

func alive(hosts ...sim.Host) int {
	return lo.CountBy(hosts, func(h sim.Host) bool { return instanceOf(h).Live() })
}

func claimOf(h sim.Host) *karpv1.NodeClaim {
	GinkgoHelper()
	claim := &karpv1.NodeClaim{}
	do(cluster.Client.Get(ctx, client.ObjectKeyFromObject(h.NodeClaim), claim))
	return claim
}

func nodeOf(h sim.Host) *corev1.Node {
	GinkgoHelper()
	node := &corev1.Node{}
	do(cluster.Client.Get(ctx, client.ObjectKeyFromObject(h.Node), node))
	return node
}

func poolCondition(pool, conditionType string) func() metav1.Condition {
	return func() metav1.Condition {
		p := poolNamed(pool)
		do(cluster.Client.Get(ctx, client.ObjectKeyFromObject(p), p))
		for _, c := range p.Status.Conditions {
			if c.Type == conditionType {
				return metav1.Condition(c)
			}
		}
		return metav1.Condition{}
	}
}

func holds(status metav1.ConditionStatus, parts ...string) OmegaMatcher {
	return And(append(lo.Map(parts, func(part string, _ int) OmegaMatcher { return HaveField("Message", ContainSubstring(part)) }),
		HaveField("Status", status))...)
}

// expectGone waits until nothing is left of the machines.
func expectGone(hosts ...sim.Host) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		claims, nodes := must(cluster.NodeClaims(ctx)), must(cluster.Nodes(ctx))
		for _, h := range hosts {
			g.Expect(instanceOf(h).State).To(Equal(ec2.Terminated), h.Machine.Instance.NodeName)
			g.Expect(lo.Map(claims, func(c karpv1.NodeClaim, _ int) string { return c.Name })).NotTo(ContainElement(h.NodeClaim.Name))
			g.Expect(lo.Map(nodes, func(n corev1.Node, _ int) string { return n.Spec.ProviderID })).NotTo(ContainElement(h.Machine.Instance.ProviderID()))
		}
	}).Should(Succeed())
}

// expectKept watches for a while that the machines are not deleted.
func expectKept(hosts ...sim.Host) {
	GinkgoHelper()
	Consistently(func(g Gomega) {
		for _, h := range hosts {
			g.Expect(instanceOf(h).Live()).To(BeTrue(), h.Machine.Instance.NodeName)
			g.Expect(claimOf(h).DeletionTimestamp).To(BeNil(), h.NodeClaim.Name)
		}
	}).Should(Succeed())
}

// expectUntouched waits until nothing of a repair is left on the machine.
func expectUntouched(h sim.Host) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		claim := claimOf(h)
		g.Expect(nodeOf(h).Spec.Taints).NotTo(ContainElement(HaveField("Key", karpv1.DisruptedTaintKey)))
		g.Expect(claim.Annotations).NotTo(Or(HaveKey(v1alpha1.RepairAnnotationKey), HaveKey(karpv1.NodeClaimTerminationTimestampAnnotationKey)))
		g.Expect(claim.StatusConditions().Get(karpv1.ConditionTypeDisruptionReason)).To(BeNil())
	}).Should(Succeed())
}

// expectMoved waits until n of a workload's pods are ready, none of them on those machines.
func expectMoved(app string, n int, from ...sim.Host) {
	GinkgoHelper()
	Eventually(func() int {
		return lo.CountBy(must(cluster.ReadyPods(ctx, app)), func(p corev1.Pod) bool { return cluster.Moved(&p, from...) })
	}).Should(Equal(n))
}
