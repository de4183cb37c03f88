package release_test

import (
	"os"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/test/release/manual"
	"github.com/karpenter-repair/karpenter-repair/test/sim/controlplane"
)

const (
	nodePool = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: []`

	installStock     = `helm install karpenter "$STOCK_CHART" --namespace "$NAMESPACE" --set settings.clusterName=test`
	installStockCRDs = `helm install karpenter-crd "$STOCK_CRD_CHART" --namespace "$NAMESPACE" --create-namespace`
	upgradeOurs      = `helm upgrade karpenter-repair "$CHART" --namespace "$NAMESPACE" --reset-then-reuse-values`
	// A CRD that is being deleted stays for a moment, so its uid alone would not tell.
	identities = `kubectl get crds,nodepools -o jsonpath='{range .items[*]}{.metadata.name}={.metadata.uid}{.metadata.deletionTimestamp} {end}'`
)

// operator is someone at a terminal, with a cluster that runs stock Karpenter and has one NodePool.
type operator struct {
	shell
	helm3 bool
	// kept holds the CRDs and NodePools seen so far. No step may delete one.
	kept []string
}

func newOperator(namespace, setUp string) *operator {
	GinkgoHelper()
	api := must(controlplane.Start(ctx, controlplane.Options{Bin: binDir, Dir: GinkgoT().TempDir(), PodToleration: time.Minute}))
	DeferCleanup(api.Stop)
	o := &operator{shell: append(newShell(api.Kubeconfig),
		"NAMESPACE="+namespace, "STOCK_VERSION=1.15.3", "REPOSITORY=registry.invalid/repair", "TAG=1.15.3-repair.1", "DIGEST=sha256:ours")}
	o.helm3 = strings.HasPrefix(o.run("helm version --short"), "v3.")
	o.run(setUp)
	Eventually(o.try).WithArguments("kubectl apply -f " + tempFile(nodePool)).Should(ContainSubstring("default"))
	o.step("true")
	return o
}

func (o *operator) example(heading string, n int) string {
	GinkgoHelper()
	script := must(manual.Example(installPage, heading, n))
	if o.helm3 {
		return strings.ReplaceAll(script, "--take-ownership --force-conflicts", "--take-ownership")
	}
	return script
}

func (o *operator) follow(heading string) {
	GinkgoHelper()
	By(heading)
	o.step(o.example(heading, 0))
}

func (o *operator) step(script string) {
	GinkgoHelper()
	o.run(script)
	now := strings.Fields(o.run(identities))
	Expect(now).To(ContainElements(o.kept), "after %s", script)
	o.kept = now
}

func (o *operator) mode() string {
	return o.run("kubectl get nodepool default -o jsonpath='{.spec.disruption.repair.mode}'")
}

func (o *operator) optIn() {
	GinkgoHelper()
	// The API server takes a moment to serve a new schema, and until then drops the block.
	Eventually(func() string {
		o.run(o.example("Opt a NodePool in", 0))
		return o.mode()
	}).Should(Equal("DryRun"))
}

func (o *operator) image() string {
	return o.run(`kubectl get deployment karpenter --namespace "$NAMESPACE" -o jsonpath='{.spec.template.spec.containers[0].image}'`)
}

// protected waits until the API server, which takes a moment, has begun or ceased to enforce crds.protect.
func (o *operator) protected(want bool) {
	GinkgoHelper()
	Eventually(func() error {
		_, err := o.try("kubectl delete crd nodepools.karpenter.sh --dry-run=server")
		return err
	}).Should(lo.Ternary(want, MatchError(ContainSubstring("first set crds.protect=false")), Succeed()))
}

// switchAndLeave goes from an installed chart to an uninstalled one.
func (o *operator) switchAndLeave() {
	GinkgoHelper()
	stock := o.image()
	o.optIn()
	o.follow("Switch the image")
	Expect(o.image()).To(Equal("registry.invalid/repair:1.15.3-repair.1@sha256:ours"))
	o.run(`kubectl get nodeterminations --as "system:serviceaccount:$NAMESPACE:karpenter"`)
	o.follow("Upgrade")
	o.follow("Roll back")
	Expect(o.image()).To(Equal(stock))
	o.follow("Uninstall")
	Expect(o.run("kubectl get clusterroles,validatingwebhookconfigurations,validatingadmissionpolicies -o name")).NotTo(ContainSubstring("karpenter-repair"))
	o.protected(false)
	Expect(o.mode()).To(Equal("DryRun"))
}

var _ = Describe("The install page", func() {
	It("leads from the CRDs of the controller chart, and back", func() {
		o := newOperator("kube-system", installStock)
		o.follow("Without a karpenter-crd release")
		o.optIn()

		By("applying the stock CRDs by mistake, while they are protected")
		o.protected(true)
		for _, apply := range []string{"apply --server-side --force-conflicts", "apply", "replace"} {
			Expect(o.try(`kubectl `+apply+` -f "$STOCK_CHART/crds/karpenter.sh_nodepools.yaml"`)).Error().
				To(MatchError(MatchRegexp(`lacks spec.disruption.repair.*--skip-crds.*crds.protect=false in the release kube-system/karpenter-repair`)), apply)
		}
		for _, deletion := range []string{
			"crd nodepools.karpenter.sh", "crd nodeclaims.karpenter.sh", "crd ec2nodeclasses.karpenter.k8s.aws",
			"--raw '/apis/apiextensions.k8s.io/v1/customresourcedefinitions?fieldSelector=metadata.name=nodepools.karpenter.sh'",
		} {
			Expect(o.try("kubectl delete "+deletion)).Error().To(MatchError(ContainSubstring("deletes every object of its kind")), deletion)
		}
		o.step("kubectl annotate crd --all example.com/other=change; kubectl delete crd nodeterminations.repair.karpenter.sh --dry-run=server")
		Expect(o.mode()).To(Equal("DryRun"))

		By("applying them once they are not")
		o.step(upgradeOurs + " --set crds.protect=false")
		o.protected(false)
		o.step(o.example("Give the CRDs back to stock", 1))
		Eventually(o.mode).Should(BeEmpty())
		o.follow("If the stock CRD comes back")
		o.optIn()

		By("turning the webhook on, with no pod to answer it")
		o.step(upgradeOurs + " --set webhook.enabled=true,webhook.createCertificate=false,dashboard.enabled=true,crds.protect=true")
		o.run(`kubectl patch ` + webhookKey + ` -p '{"webhooks": [{"name": "deletions.repair.karpenter.sh", "clientConfig": {"caBundle": "b3Vycw=="}}]}'`)
		o.follow("Upgrade")
		Expect(o.run(`kubectl get `+webhookKey+` -o jsonpath='{..caBundle}'`)).To(Equal("b3Vycw=="), "an upgrade keeps what an injector put there")
		o.run("kubectl delete nodepool default --dry-run=server")

		By("reading as a viewer")
		o.run("kubectl create clusterrolebinding viewer --clusterrole karpenter-repair-viewer --user viewer")
		Eventually(o.try).WithArguments("kubectl get --as viewer -A nodes,pods,events,volumeattachments,poddisruptionbudgets,statefulsets,nodepools,nodeclaims,nodeterminations").
			Should(ContainSubstring("default"))
		Expect(o.try("kubectl delete nodepool default --as viewer")).Error().To(MatchError(ContainSubstring("Forbidden")))

		o.switchAndLeave()
		o.step(o.example("Give the CRDs back to stock", 1))
		Eventually(o.mode).Should(BeEmpty())
	})

	It("takes the defaults of newer charts in an upgrade, and keeps the values that were set", func() {
		o := newOperator("kube-system", installStock)
		o.follow("Without a karpenter-crd release")
		o.step(upgradeOurs + " --set karpenter.release=mine")
		newer := func(variable, source, old, changed string) {
			dir := GinkgoT().TempDir()
			do(os.CopyFS(dir, os.DirFS(source)))
			values := read(dir + "/values.yaml")
			Expect(values).To(ContainSubstring(old))
			do(os.WriteFile(dir+"/values.yaml", []byte(strings.Replace(values, old, changed, 1)), 0o600))
			o.shell = append(o.shell, variable+"="+dir)
		}
		newer("CHART", chart, "port: 8443", "port: 9443")
		newer("STOCK_CHART", stockChart, "replicas: 2", "replicas: 3")

		o.follow("Upgrade")
		o.follow("Switch the image")
		Expect(o.run(`helm get values karpenter-repair --all --namespace "$NAMESPACE"`)).To(And(ContainSubstring("port: 9443"), ContainSubstring("release: mine")))
		Expect(o.run(`kubectl get deployment karpenter --namespace "$NAMESPACE" -o jsonpath='{.spec.replicas} {..env[?(@.name=="CLUSTER_NAME")].value}'`)).To(Equal("3 test"))
	})

	It("protects the CRDs from an upgrade on, unless told not to", func() {
		o := newOperator("kube-system", installStock)
		older := GinkgoT().TempDir()
		do(os.CopyFS(older, os.DirFS(chart)))
		do(os.WriteFile(older+"/values.yaml", []byte(strings.Replace(read(chart+"/values.yaml"), "protect: true", "protect: false", 1)), 0o600))
		o.step(`helm install karpenter-repair "` + older + `" --namespace "$NAMESPACE" --take-ownership` + lo.Ternary(o.helm3, "", " --force-conflicts"))
		o.protected(false)
		o.follow("Upgrade")
		o.protected(true)
		o.step(`helm rollback karpenter-repair --namespace "$NAMESPACE"`)
		o.protected(false)
		o.step(upgradeOurs + " --set crds.protect=false")
		o.follow("Upgrade")
		Expect(o.run("kubectl get validatingadmissionpolicies -o name")).To(BeEmpty())
	})

	It("keeps the NodePools of someone who deletes install.yaml", func() {
		o := newOperator("kube-system", installStock)
		file := ` -f "` + root + `/dist/install.yaml"`
		o.run("kubectl apply --server-side --force-conflicts" + file)
		o.protected(true)
		Expect(o.try("kubectl delete" + file)).Error().To(MatchError(ContainSubstring("without Helm, delete the ValidatingAdmissionPolicyBinding")))
		o.step("true")
	})

	It("keeps the nodes of someone who overlooks a karpenter-crd release, and then uninstalls it", func() {
		o := newOperator("karpenter", installStockCRDs)
		o.follow("Without a karpenter-crd release")
		o.protected(true)
		o.kept = lo.Reject(o.kept, func(identity string, _ int) bool { return strings.HasPrefix(identity, "capacitybuffers.") })
		Expect(o.try(`helm uninstall karpenter-crd --namespace "$NAMESPACE"`)).Error().To(HaveOccurred())
		o.step("true")
	})

	It("leads from the karpenter-crd chart, and back", func() {
		o := newOperator("karpenter", installStockCRDs+"; "+installStock+" --skip-crds")
		o.follow("With a karpenter-crd release")
		owners := `kubectl get crds -o jsonpath='{.items[*].metadata.annotations.meta\.helm\.sh/release-name}'`
		Expect(strings.Fields(o.run(owners))).To(HaveEach("karpenter-repair"))
		Expect(o.try(`helm install karpenter-crd "$STOCK_CRD_CHART" --namespace "$NAMESPACE"`)).Error().To(MatchError(ContainSubstring("invalid ownership")))

		By("dropping CRDs from the release, by a value and by a rollback")
		o.step(upgradeOurs + " --set crds.stock=false")
		o.step(upgradeOurs + " --set crds.stock=true")
		o.step(`helm rollback karpenter-repair --namespace "$NAMESPACE"`)

		o.switchAndLeave()
		o.follow("Give the CRDs back to stock")
		Eventually(o.mode).Should(BeEmpty())
		o.step(`helm uninstall karpenter-crd --namespace "$NAMESPACE"`)
	})
})
