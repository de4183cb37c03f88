// Package release_test checks what is shipped: the chart, the image, and the commands that the manual gives for them.
package release_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

var (
	ctx         = context.Background()
	root        = lo.Must(filepath.Abs("../.."))
	binDir      = cmp.Or(os.Getenv("CONTROL_PLANE_BIN"), root+"/.tools/cp/bin")
	chart       = root + "/dist/chart"
	installPage = root + "/docs/install.md"

	stockChart, stockCRDChart string
)

func TestRelease(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Release")
}

var _ = BeforeSuite(func() {
	SetDefaultEventuallyTimeout(2 * time.Minute)
	SetDefaultEventuallyPollingInterval(500 * time.Millisecond)
	Expect(chart).To(BeADirectory(), "run make manifests")
	provider := strings.TrimSpace(string(must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/aws/karpenter-provider-aws").Output())))
	stockCRDChart = provider + "/charts/karpenter-crd"
	// The chart's crds folder is made of symbolic links, which a Go module leaves out.
	stockChart = GinkgoT().TempDir() + "/karpenter"
	do(os.CopyFS(stockChart, os.DirFS(provider+"/charts/karpenter")))
	do(os.CopyFS(stockChart+"/crds", os.DirFS(provider+"/pkg/apis/crds")))
})

// shell is an environment that knows no cluster but the test's own.
type shell []string

func newShell(kubeconfig string) shell {
	return shell{
		"HOME=" + GinkgoT().TempDir(), "KUBECONFIG=" + kubeconfig, "PATH=" + binDir + ":" + root + "/.tools:" + os.Getenv("PATH"),
		"CHART=" + chart, "STOCK_CHART=" + stockChart, "STOCK_CRD_CHART=" + stockCRDChart,
	}
}

// offline is for the commands that need no cluster.
func offline() shell { return newShell(os.DevNull) }

// try returns a script's standard output. The error holds its standard error.
func (s shell) try(script string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Env, cmd.Stderr = s, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s%s", script, err, out, stderr.String())
	}
	return string(out), nil
}

func (s shell) run(script string) string {
	GinkgoHelper()
	return must(s.try(script))
}

func tempFile(content string) string {
	GinkgoHelper()
	path := filepath.Join(GinkgoT().TempDir(), "file.yaml")
	do(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func read(path string) string {
	GinkgoHelper()
	return string(must(os.ReadFile(path)))
}

// manifests holds objects by kind/name.
type manifests map[string]*unstructured.Unstructured

func parse(text string) manifests {
	GinkgoHelper()
	objects := manifests{}
	for doc := range strings.SplitSeq(text, "\n---\n") {
		u := &unstructured.Unstructured{}
		do(yaml.Unmarshal([]byte(doc), &u.Object))
		if u.Object != nil {
			objects[u.GetKind()+"/"+u.GetName()] = u
		}
	}
	return objects
}

func find[T any](objects manifests, key string) T {
	GinkgoHelper()
	Expect(lo.Keys(objects)).To(ContainElement(key))
	var typed T
	do(runtime.DefaultUnstructuredConverter.FromUnstructured(objects[key].Object, &typed))
	return typed
}

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

func do(err error) {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
}
