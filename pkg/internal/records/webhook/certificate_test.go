package webhook

import (
	"crypto/x509"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

func TestEachReplicaIsTrustedUntilTheBundleIsFull(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	configuration := &registrationv1.ValidatingWebhookConfiguration{Webhooks: make([]registrationv1.ValidatingWebhook, 1)}
	configuration.Name, configuration.Webhooks[0].ClientConfig.CABundle = configurationName, []byte("the user's")
	c := fake.NewClientBuilder().WithObjects(configuration).Build()
	bundle := func() []byte {
		g.Expect(c.Get(ctx, client.ObjectKeyFromObject(configuration), configuration)).To(Succeed())
		return configuration.Webhooks[0].ClientConfig.CABundle
	}
	trusted := func(i *issuer) bool {
		_, err := i.issued.Leaf.Verify(x509.VerifyOptions{DNSName: "hook.svc", Roots: lo.Must(cert.NewPoolFromBytes(bundle()))})
		return err == nil
	}
	replicas := lo.Times(maxTrusted+1, func(int) *issuer { return &issuer{client: c, live: c} })
	g.Expect(replicas[0].certificate(ctx)).To(BeNil())
	g.Expect(bundle()).To(BeEquivalentTo("the user's"))

	configuration.Annotations = map[string]string{v1alpha1.CertificateForAnnotationKey: "hook.svc"}
	g.Expect(c.Update(ctx, configuration)).To(Succeed())
	for _, replica := range replicas {
		g.Expect(replica.certificate(ctx)).NotTo(BeNil())
	}
	g.Expect(trusted(replicas[0])).To(BeFalse())
	g.Expect(replicas[1:]).To(HaveEach(Satisfy(trusted)))

	first, full := replicas[0].issued, bundle()
	g.Expect(replicas[1].certificate(ctx)).NotTo(BeNil())
	g.Expect(bundle()).To(Equal(full))
	g.Expect(replicas[0].certificate(ctx)).To(BeIdenticalTo(first))
	g.Expect(trusted(replicas[0])).To(BeTrue())
}
