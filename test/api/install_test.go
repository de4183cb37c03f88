package api_test

import (
	"os"
	"strings"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// withoutRepair removes our block from a NodePool CRD, and fails if it is not there.
func withoutRepair(crd map[string]any) map[string]any {
	GinkgoHelper()
	version := mapAt(crd, "spec")["versions"].([]any)[0].(map[string]any)
	disruption := mapAt(version, "schema", "openAPIV3Schema", "properties", "spec", "properties", "disruption", "properties")
	Expect(disruption).To(HaveKey("repair"))
	delete(disruption, "repair")
	return crd
}

var _ = Describe("Installing over the stock CRDs", func() {
	It("needs --force-conflicts, for the schema alone", func() {
		Expect(unforcedApply).To(MatchError(ContainSubstring(`1 conflict: conflict with "helm"`)))
		Expect(unforcedApply).To(MatchError(ContainSubstring(".spec.versions")))
	})

	It("applies again without force", func() {
		Expect(run("kubectl", "apply", "--server-side", "-f", installFile)).To(ContainSubstring("nodepools.karpenter.sh"))
	})

	It("keeps an existing pool as it was, with no repair block", func(ctx SpecContext) {
		now := pool("{}")
		Expect(kube.Get(ctx, client.ObjectKeyFromObject(oldPool), now)).To(Succeed())
		Expect(now.Object).To(Equal(oldPool.Object))
		Expect(mapAt(now.Object, "spec", "disruption")).NotTo(HaveKey("repair"))
	})

	It("lets an existing pool opt in without touching its template", func(ctx SpecContext) {
		patched := oldPool.DeepCopy()
		patch := client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"disruption":{"repair":{}}}}`))
		Expect(kube.Patch(ctx, patched, patch, client.DryRunAll)).To(Succeed())
		Expect(mapAt(patched.Object, "spec", "disruption", "repair")).To(HaveKeyWithValue("mode", "Enabled"))
		Expect(mapAt(patched.Object, "spec", "template")).To(Equal(mapAt(oldPool.Object, "spec", "template")))
	})

	It("ships upstream's CRD with nothing but our block added", func() {
		install, err := os.ReadFile(installFile)
		Expect(err).NotTo(HaveOccurred())
		generated := parse(strings.Split(string(install), "\n---\n")[1])
		Expect(withoutRepair(generated)).To(Equal(parse(string(awsapis.NodePoolCRD))))
	})

	It("changes nothing else in the cluster's CRD, Helm's marks included", func(ctx SpecContext) {
		crd := nodePoolCRD(ctx)
		Expect(withoutRepair(crd.Object)["spec"]).To(Equal(stockCRD.Object["spec"]))
		Expect(crd.GetLabels()).To(Equal(stockCRD.GetLabels()))
		Expect(crd.GetAnnotations()).To(Equal(stockCRD.GetAnnotations()))
	})

	It("explains the block", func() {
		Eventually(func() (string, error) {
			return run("kubectl", "explain", "nodepool.spec.disruption.repair.backoff.max")
		}, "60s", "500ms").Should(ContainSubstring("Defaults to 1h"))
	})

	It("lets the controller keep records, and gives it nothing else", func() {
		get := func(resource string) (string, error) {
			return run("kubectl", "get", resource, "--as=system:serviceaccount:kube-system:karpenter")
		}
		Eventually(get, "30s", "200ms").WithArguments("nodeterminations").Should(ContainSubstring("No resources found"))
		Expect(get("crds")).Error().To(MatchError(ContainSubstring("Forbidden")))
	})

	It("accepts a budget for Unhealthy", func(ctx SpecContext) {
		Expect(admit(ctx, pool(`disruption: {repair: {}, budgets: [{nodes: "10%", reasons: [Unhealthy]}]}`))).To(Succeed())
	})

	DescribeTable("keeps upstream's CEL rules",
		func(ctx SpecContext, spec, message string) {
			Expect(admit(ctx, pool(spec))).To(MatchError(ContainSubstring(message)))
		},
		Entry("core's", `disruption: {repair: {}, budgets: [{nodes: "1", schedule: "@daily"}]}`, "'schedule' must be set with 'duration'"),
		Entry("the provider's", `template: {metadata: {labels: {karpenter.k8s.aws/mine: x}}}`, `label domain "karpenter.k8s.aws" is restricted`),
	)
})
