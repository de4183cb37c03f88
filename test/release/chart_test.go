package release_test

import (
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-repair/karpenter-repair/test/release/manual"
)

const (
	template   = `helm template karpenter-repair "$CHART" --namespace kube-system `
	everything = "--set crds.stock=true,crds.protect=true,webhook.enabled=true,alerts.enabled=true,dashboard.enabled=true"
	webhookKey = "ValidatingWebhookConfiguration/karpenter-repair"
)

func render(flags string) manifests {
	GinkgoHelper()
	return parse(offline().run(template + flags))
}

var _ = Describe("The chart", func() {
	It("passes helm lint", func() {
		offline().run(`helm lint --strict "$CHART" ` + everything)
	})

	It("gives install.yaml by default, with its CRDs marked to be kept", func() {
		objects := render("")
		for _, u := range objects {
			if annotations := u.GetAnnotations(); u.GetKind() == "CustomResourceDefinition" {
				Expect(annotations).To(HaveKeyWithValue("helm.sh/resource-policy", "keep"))
				delete(annotations, "helm.sh/resource-policy")
				u.SetAnnotations(annotations)
			}
		}
		Expect(objects).To(BeComparableTo(parse(read(root + "/dist/install.yaml"))))
	})

	It("annotates every CRD, and keeps it whatever the annotations say", func() {
		objects := render(`--set crds.stock=true --set-json 'crds.annotations={"example.com/a": "1,2", "helm.sh/resource-policy": "delete"}'`)
		crds := lo.Filter(lo.Values(objects), func(u *unstructured.Unstructured, _ int) bool { return u.GetKind() == "CustomResourceDefinition" })
		Expect(crds).To(HaveEach(HaveField("GetAnnotations()", And(
			HaveKeyWithValue("example.com/a", "1,2"), HaveKeyWithValue("helm.sh/resource-policy", "keep"), HaveKey("controller-gen.kubebuilder.io/version"),
		))))
	})

	It("can stand in for the karpenter-crd chart", func() {
		ours, stock := render("--set crds.stock=true"), parse(offline().run(`helm template "$STOCK_CRD_CHART"`))
		delete(stock, "CustomResourceDefinition/nodepools.karpenter.sh")
		Expect(stock).NotTo(BeEmpty())
		for key, crd := range stock {
			Expect(lo.Keys(ours)).To(ContainElement(key))
			Expect(ours[key].Object["spec"]).To(BeComparableTo(crd.Object["spec"]), key)
		}
	})

	It("leads the API server to the stock pods' webhook, and has cert-manager make their certificate", func() {
		objects := render("--set webhook.enabled=true")
		values := tempFile(must(manual.Example(installPage, "The webhook", 0)))
		stock := parse(offline().run(`helm template karpenter "$STOCK_CHART" --set settings.clusterName=test --values ` + values))
		pod := find[appsv1.Deployment](stock, "Deployment/karpenter").Spec.Template
		hook := find[admissionv1.ValidatingWebhookConfiguration](objects, webhookKey).Webhooks[0]
		Expect(hook.FailurePolicy).To(HaveValue(Equal(admissionv1.Ignore)))

		service := find[corev1.Service](objects, "Service/"+hook.ClientConfig.Service.Name)
		Expect(labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))).To(BeTrue())
		Expect(pod.Spec.Containers[0].Env).To(ContainElement(corev1.EnvVar{Name: "REPAIR_WEBHOOK_ADDRESS", Value: ":" + service.Spec.Ports[0].TargetPort.String()}))

		certificate := objects["Certificate/karpenter-repair"]
		Expect(objects[webhookKey].GetAnnotations()).To(HaveKeyWithValue("cert-manager.io/inject-ca-from", certificate.GetNamespace()+"/"+certificate.GetName()))
		Expect(hook.ClientConfig.CABundle).To(BeEmpty(), "what is injected must not differ from what is rendered")
		volume, _ := lo.Find(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Secret != nil })
		Expect(certificate.Object["spec"]).To(And(
			HaveKeyWithValue("dnsNames", ConsistOf(service.Name+"."+service.Namespace+".svc")),
			HaveKeyWithValue("secretName", volume.Secret.SecretName),
			HaveKeyWithValue("issuerRef", HaveKeyWithValue("name", objects["Issuer/karpenter-repair"].GetName())),
		))
	})

	It("renders the same every time, and looks nothing up", func() {
		Expect(offline().run(template + everything)).To(Equal(offline().run(template + everything)))
		for _, path := range must(filepath.Glob(chart + "/templates/*")) {
			Expect(read(path)).NotTo(MatchRegexp(`{{[^}]*\blookup\b`), path)
		}
	})

	It("can leave out the permission to delete claims", func() {
		rules := func(flags string) []rbacv1.PolicyRule {
			return find[rbacv1.ClusterRole](render(flags), "ClusterRole/karpenter-repair").Rules
		}
		deletion := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"persistentvolumeclaims"}, Verbs: []string{"delete"}}
		Expect(rules("")).To(ConsistOf(append(rules("--set localVolumes.allowRelease=false"), deletion)))
	})

	It("takes a certificate of the user's", func() {
		objects := render("--set webhook.enabled=true,webhook.createCertificate=false,webhook.caBundle=PEM")
		Expect(lo.Keys(objects)).NotTo(ContainElement(MatchRegexp("^(Issuer|Certificate)/")))
		Expect(objects[webhookKey].GetAnnotations()).To(BeEmpty())
		Expect(find[admissionv1.ValidatingWebhookConfiguration](objects, webhookKey).Webhooks[0].ClientConfig.CABundle).To(BeEquivalentTo("PEM"))
	})

	It("takes the lowest Kubernetes that works, as EKS names it", func() {
		Expect(render("--kube-version 1.30.0-eks-a737599")).NotTo(BeEmpty())
	})

	DescribeTable("refuses",
		func(script, message string) {
			Expect(offline().try(script)).Error().To(MatchError(MatchRegexp("(?s)Error:.*" + message)))
		},
		Entry("a misspelt value", template+"--set webhook.enable=true", "enable"),
		Entry("a Kubernetes that rejects its CRDs", template+"--kube-version 1.29.4", "requires kubeVersion"),
		Entry("a port out of range", template+"--set webhook.port=0", "port"),
		Entry("an alert that it does not have", template+"--set 'alerts.enabled=true,alerts.disabled={Storm}'", "no alert named Storm"),
		Entry("to be installed from its source", "helm template ../../charts/karpenter-repair", "make manifests"),
	)
})
