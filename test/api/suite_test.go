// Package api_test checks dist/install.yaml against a real API server, on top of a stock install of the CRDs.
package api_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

const (
	root        = "../.."
	installFile = root + "/dist/install.yaml"
)

var (
	binDir = cmp.Or(os.Getenv("CONTROL_PLANE_BIN"), root+"/.tools/cp/bin")
	home   string
	kube   client.Client

	// What the suite saw on its way from the stock CRDs to ours.
	stockCRD, oldPool *unstructured.Unstructured
	unforcedApply     error
)

func TestAPI(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "API")
}

var _ = BeforeSuite(func(ctx SpecContext) {
	Expect(installFile).To(BeARegularFile(), "run make manifests")
	Expect(filepath.Join(binDir, "kube-apiserver")).To(BeARegularFile(), "run make control-plane")
	startAPIServer()

	providerDir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/aws/karpenter-provider-aws").Output()
	Expect(err).NotTo(HaveOccurred())
	chart := filepath.Join(strings.TrimSpace(string(providerDir)), "charts", "karpenter-crd")
	Expect(run("helm", "install", "karpenter-crd", chart, "--namespace=kube-system")).Error().NotTo(HaveOccurred())

	oldPool = pool("{}")
	oldPool.SetName("old")
	Eventually(func() error { return kube.Create(ctx, oldPool) }, "60s", "200ms").Should(Succeed())
	stockCRD = nodePoolCRD(ctx)

	_, unforcedApply = run("kubectl", "apply", "--server-side", "--dry-run=server", "-f", installFile)
	Expect(run("kubectl", "apply", "--server-side", "--force-conflicts", "-f", installFile)).Error().NotTo(HaveOccurred())
	Eventually(func() error { return admit(ctx, repairing("{}")) }, "60s", "200ms").Should(Succeed())
})

func startAPIServer() {
	env := &envtest.Environment{
		BinaryAssetsDirectory:    binDir,
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: startTimeout,
		ControlPlaneStopTimeout:  startTimeout,
	}
	// Left set, this would win over BinaryAssetsDirectory.
	Expect(os.Unsetenv("KUBEBUILDER_ASSETS")).To(Succeed())
	config, err := env.Start()
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(env.Stop)

	kube, err = client.New(config, client.Options{})
	Expect(err).NotTo(HaveOccurred())
	home = GinkgoT().TempDir()
	Expect(os.WriteFile(filepath.Join(home, "kubeconfig"), env.KubeConfig, 0o600)).To(Succeed())
}
