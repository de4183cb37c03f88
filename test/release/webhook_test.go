package release_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

var _ = It("has the API server trust each replica's own certificate, with the chart's webhook and roles", func() {
	cluster := must(sim.Start(ctx, sim.Options{}))
	DeferCleanup(cluster.Stop)
	sh := newShell(cluster.ControlPlane.Kubeconfig)
	sh.run(template + "--set webhook.enabled=true --show-only templates/webhook.yaml | kubectl apply -f -")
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
		replica := must(cluster.StartController(ctx, sim.ControllerOptions{LeaderElection: true, Env: []string{"REPAIR_WEBHOOK_ADDRESS=" + listener.Addr().String()}}))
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
