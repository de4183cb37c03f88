package e2e_test

import (
	"net"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

func deletionWebhook(address string, ca []byte) *admissionv1.ValidatingWebhookConfiguration {
	rule := func(group string, resources ...string) admissionv1.RuleWithOperations {
		return admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Delete},
			Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: resources},
		}
	}
	return &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "karpenter-repair"}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name:          "deletions." + v1alpha1.Group,
		ClientConfig:  admissionv1.WebhookClientConfig{URL: new("https://" + address + "/record-deletion"), CABundle: ca},
		Rules:         []admissionv1.RuleWithOperations{rule("", "nodes"), rule("karpenter.sh", "nodeclaims", "nodepools")},
		FailurePolicy: new(admissionv1.Ignore), SideEffects: new(admissionv1.SideEffectClassNoneOnDryRun), AdmissionReviewVersions: []string{"v1"},
	}}}
}

// registerWebhook points the API server at a free port, and returns the variables that make a controller serve it.
func registerWebhook() (configuration *admissionv1.ValidatingWebhookConfiguration, env []string, issueCertificate func()) {
	GinkgoHelper()
	listener := must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))
	do(listener.Close())
	address, dir := listener.Addr().String(), GinkgoT().TempDir()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	do(err)
	configuration = deletionWebhook(address, certificate)
	do(cluster.Client.Create(ctx, configuration))
	return configuration, []string{"REPAIR_WEBHOOK_ADDRESS=" + address, "REPAIR_WEBHOOK_CERT_DIR=" + dir}, func() {
		do(os.WriteFile(filepath.Join(dir, "tls.crt"), certificate, 0o600))
		do(os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600))
	}
}

func deleteAs(user string, args ...string) {
	GinkgoHelper()
	must(cluster.Kubectl(ctx, append([]string{"delete", "--wait=false", "--as", user, "--as-group", "system:masters"}, args...)...))
}

var _ = Describe("The deletion webhook", func() {
	It("names who deleted a Node, NodeClaim or NodePool, and stops nothing while it has no certificate", func() {
		o := watchOutlets()
		configuration, env, issueCertificate := registerWebhook()
		start(env...)
		Eventually(controller.Logs).Should(ContainElement(HaveField("Message", HavePrefix("failed serving the webhook"))))
		hosts := onePerPool(sim.Pool{Name: "a"}, sim.Pool{Name: "b"}, sim.Pool{Name: "c"}, sim.Pool{Name: "d"}, sim.Pool{Name: "e"})
		deleteAs("nobody", "node", hosts[0].Node.Name)

		issueCertificate()
		o.expect(hosts[0], v1alpha1.ReasonNodeDeleted, v1alpha1.InitiatorExternal, "")
		Eventually(func() []sim.LogLine { return logged("Serving webhook server") }).ShouldNot(BeEmpty())
		deleteAs("ana", "node", hosts[1].Node.Name)
		deleteAs("ben", "nodeclaim", hosts[2].NodeClaim.Name)
		deleteAs("cai", "nodepool", "d")
		deleteAs("dee", "nodeclaim", hosts[4].NodeClaim.Name, "--dry-run=server")
		o.expect(hosts[1], v1alpha1.ReasonNodeDeleted, "ana", "")
		o.expect(hosts[2], v1alpha1.ReasonNodeClaimDeleted, "ben", "")
		o.expect(hosts[3], v1alpha1.ReasonNodePoolDeleted, "cai", "")

		// The real deletion goes unseen, so only the dry run could give it a name.
		do(cluster.Client.Delete(ctx, configuration))
		deleteAs("eve", "nodeclaim", hosts[4].NodeClaim.Name)
		Expect(o.expect(hosts[4], v1alpha1.ReasonNodeClaimDeleted, "", "").Initiator).NotTo(Equal("dee"))
	})

	It("puts the name in the record from a standby replica", func() {
		o := watchOutlets()
		_, env, issueCertificate := registerWebhook()
		issueCertificate()
		controller = must(cluster.StartController(ctx, sim.ControllerOptions{LeaderElection: true}))
		h := web(sim.Pool{}, 1)[0]
		standby := must(cluster.StartController(ctx, sim.ControllerOptions{LeaderElection: true, Env: env}))
		Eventually(standby.Logs).Should(ContainElement(HaveField("Message", "Serving webhook server")))
		deleteAs("ana", "node", h.Node.Name)
		expectGone(h)
		o.expectSaid(h, v1alpha1.ReasonNodeDeleted, v1alpha1.InitiatorExternal)
		Eventually(terminationRecords).Should(ConsistOf(HaveField("Spec.Initiator", "ana")))
	})
})
