package release_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/cert"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

var _ = It("has the API server trust each replica by the user's certificate, with the chart's webhook", func() {
	cluster := must(sim.Start(ctx, sim.Options{}))
	DeferCleanup(cluster.Stop)
	sh := newShell(cluster.ControlPlane.Kubeconfig)
	certificate, key, err := cert.GenerateSelfSignedCertKey("karpenter-repair.kube-system.svc", nil, nil)
	do(err)
	secret := GinkgoT().TempDir()
	do(os.WriteFile(filepath.Join(secret, "tls.crt"), certificate, 0o600))
	do(os.WriteFile(filepath.Join(secret, "tls.key"), key, 0o600))
	sh.run(template + "--set webhook.enabled=true,webhook.createCertificate=false --set-file webhook.caBundle=" + secret + "/tls.crt " +
		"--show-only templates/webhook.yaml | kubectl apply -f -")
	// No pod runs here, so the Service leads to loopback.
	sh.run("kubectl --namespace kube-system delete service karpenter-repair")
	sh.run("kubectl --namespace kube-system create service externalname karpenter-repair --external-name localhost")
	do(cluster.CreatePool(ctx, sim.Pool{}))

	// A server that the API server must not trust.
	stranger := httptest.NewTLSServer(http.NotFoundHandler())
	DeferCleanup(stranger.Close)

	var replicas []net.Listener
	for range 2 {
		listener := must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))
		do(listener.Close())
		replicas = append(replicas, listener)
		env := []string{"REPAIR_WEBHOOK_ADDRESS=" + listener.Addr().String(), "REPAIR_WEBHOOK_CERT_DIR=" + secret}
		replica := must(cluster.StartController(ctx, sim.ControllerOptions{LeaderElection: true, Env: env}))
		Eventually(replica.Logs).Should(ContainElement(HaveField("Message", "Serving webhook server")))
	}
	// Under Fail, a deletion passes only if the API server has had the webhook's answer.
	deleteThrough := func(listener net.Listener) error {
		sh.run(fmt.Sprintf(`kubectl patch %s -p '{"webhooks": [{"name": "deletions.repair.karpenter.sh", "failurePolicy": "Fail", "clientConfig": {"service": {"port": %d}}}]}'`,
			webhookKey, listener.Addr().(*net.TCPAddr).Port))
		_, err := sh.try("kubectl delete nodepool " + sim.Default + " --dry-run=server")
		return err
	}
	for _, replica := range replicas {
		Eventually(deleteThrough).WithArguments(stranger.Listener).Should(MatchError(ContainSubstring("x509")))
		Eventually(deleteThrough).WithArguments(replica).Should(Succeed())
	}
})
