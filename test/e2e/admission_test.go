package e2e_test

import (
	"context"
	"encoding/pem"
	"net/http/httptest"
	"regexp"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

const guardWebhook = "guard.example.com"

// deny has an admission webhook on loopback refuse an operation on a resource, and returns the function that lifts it.
func deny(operation admissionregistrationv1.OperationType, group, resource string) (undo func()) {
	GinkgoHelper()
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Denied("it is protected")
	})})
	DeferCleanup(server.Close)
	config := &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "guard-"},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name: guardWebhook, AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionregistrationv1.SideEffectClassNone),
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{operation},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: []string{resource}},
			}},
		}},
	}
	do(cluster.Client.Create(ctx, config))
	return func() { do(cluster.Client.Delete(ctx, config)) }
}

// expectNamed waits until both an event and `status` say what the machine waits for.
func expectNamed(h sim.Host, reason string, parts ...string) {
	GinkgoHelper()
	expectEvent(h.NodeClaim, reason, parts...)
	expectPrinted("status -o wide", lo.Map(parts, func(part string, _ int) string { return h.NodeClaim.Name + ".*" + regexp.QuoteMeta(part) })...)
}

var _ = Describe("Admission that denies a deletion", func() {
	BeforeEach(func() { start() })

	It("is named while it holds a fenced node's pod", func() {
		h := database(sim.Pool{Repair: quick()})
		undo := deny(admissionregistrationv1.Delete, "", "pods")
		kill(h)
		expectNamed(h, v1alpha1.EventTerminationWaiting, "the pod default/db-0", guardWebhook)
		undo()
		expectMoved("db", 1, h)
		expectGone(h)
	})

	It("is named while it holds a drain, before the bound and past it", func() {
		h := web(sim.Pool{Repair: quick(func(r *v1alpha1.Repair) { r.TerminationGracePeriod = "50s" })}, 1)[0]
		deny(admissionregistrationv1.Create, "", "pods/eviction")
		undo := deny(admissionregistrationv1.Delete, "", "pods")
		sicken(h)
		expectNamed(h, v1alpha1.EventTerminationWaiting, guardWebhook, "), until 20")
		expectEvent(h.NodeClaim, v1alpha1.EventTerminationWaiting, guardWebhook, "with no deadline")
		expectPrinted("status", h.Node.Name+`.*overdue by \d+s: its drain has run out of time.*`+regexp.QuoteMeta(guardWebhook))
		Expect(alive(h)).To(Equal(1))
		undo()
		expectGone(h)
	})

	It("is named while it holds a dead machine's NodeClaim", func() {
		h := web(sim.Pool{Repair: quick()}, 1)[0]
		undo := deny(admissionregistrationv1.Delete, "karpenter.sh", "nodeclaims")
		kill(h)
		expectNamed(h, v1alpha1.EventBlocked, guardWebhook)
		Expect(alive(h)).To(Equal(1))
		undo()
		expectGone(h)
	})

	It("does not keep a dead machine from its fence by holding its Node", func() {
		h := database(sim.Pool{Repair: quick()})
		undo := deny(admissionregistrationv1.Delete, "", "nodes")
		kill(h)
		expectMoved("db", 1, h)
		expectNamed(h, v1alpha1.EventBlocked, guardWebhook)
		undo()
		expectGone(h)
	})

	It("does not keep a fence from finishing in a pool that is disabled meanwhile", func() {
		h := database(sim.Pool{Repair: quick()})
		undo := deny(admissionregistrationv1.Delete, "", "nodes")
		cluster.EC2.SetTiming(ec2.Timing{Shutdown: 10 * time.Second})
		kill(h)
		Eventually(func() ec2.State { return instanceOf(h).State }).Should(Equal(ec2.ShuttingDown))
		do(cluster.SetRepair(ctx, sim.Default, quick(mode(v1alpha1.ModeDisabled))))
		expectMoved("db", 1, h)
		undo()
		expectGone(h)
	})
})

var _ = Describe("Admission that denies a launch", func() {
	It("leaves no replacement on the record of dead nodes that would have shared one", func() {
		start()
		block := quick(func(r *v1alpha1.Repair) { r.StormThreshold = count(10) })
		first := web(sim.Pool{Repair: block, Budgets: budget("2")}, 1)[0]
		must(cluster.Kubectl(ctx, "cordon", first.Node.Name))
		do(cluster.CreateDeployment(ctx, sim.Workload{Name: "api"}))
		hosts := []sim.Host{first, hostsOf("api", 1)[0]}
		cluster.EC2.SetTiming(ec2.Timing{Shutdown: 15 * time.Second})
		undo := deny(admissionregistrationv1.Create, "karpenter.sh", "nodeclaims")
		must(kubectlRepair("pause", "--reason", "so that both start in one pass"))
		kill(hosts...)
		for _, h := range hosts {
			expectEvent(h.NodeClaim, v1alpha1.EventBlocked, "paused")
		}
		must(kubectlRepair("resume"))
		for _, h := range hosts {
			expectEvent(h.NodeClaim, v1alpha1.EventFencing)
			Expect(claimOf(h).Annotations).To(HaveKeyWithValue(v1alpha1.RepairAnnotationKey, Not(ContainSubstring("replacements"))))
		}
		Expect(logged("failed launching a replacement, fencing without one")).To(HaveLen(1))
		expectGone(hosts...)
		Expect(terminationRecords()).To(And(HaveLen(2), HaveEach(HaveField("Spec.Replacements", BeEmpty()))))
		expectBudgetFree()
		undo()
		expectMoved("web", 1, hosts...)
		expectMoved("api", 1, hosts...)
	})
})
