package webhook

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"

	"github.com/samber/lo"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	configurationName = "karpenter-repair"
	lifetime          = 10 * 365 * 24 * time.Hour
	// maxTrusted is how many replicas' certificates the bundle keeps. A live replica that drops out adds its own again.
	maxTrusted = 10
)

// issuer makes this replica's certificate, and has the API server trust it. A chart that made one would render
// differently each time. The key never leaves the process, so the controller needs no access to Secrets.
type issuer struct {
	client client.Client
	live   client.Reader
	issued *tls.Certificate
}

// certificate returns nil if the user supplies the certificate.
func (i *issuer) certificate(ctx context.Context) (certificate *tls.Certificate, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		certificate, err = i.publish(ctx)
		return err
	})
	return certificate, err
}

func (i *issuer) publish(ctx context.Context) (*tls.Certificate, error) {
	configuration := &registrationv1.ValidatingWebhookConfiguration{}
	switch err := i.live.Get(ctx, client.ObjectKey{Name: configurationName}, configuration); {
	case apierrors.IsForbidden(err): // the chart grants the read only together with the annotation
		return nil, nil
	case err != nil:
		return nil, client.IgnoreNotFound(err)
	}
	host := configuration.Annotations[v1alpha1.CertificateForAnnotationKey]
	if host == "" {
		return nil, nil
	}
	if i.issued == nil || i.issued.Leaf.VerifyHostname(host) != nil {
		chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: host, MaxAge: lifetime})
		if err != nil {
			return nil, err
		}
		i.issued = new(lo.Must(tls.X509KeyPair(chain, key)))
	}
	authority := lo.Must(x509.ParseCertificate(lo.LastOrEmpty(i.issued.Certificate)))
	_, err := kube.Patch(ctx, i.client, configuration, func(c *registrationv1.ValidatingWebhookConfiguration) {
		for n := range c.Webhooks {
			c.Webhooks[n].ClientConfig.CABundle = trusting(c.Webhooks[n].ClientConfig.CABundle, authority)
		}
	})
	return i.issued, err
}

// trusting returns a bundle that has the authority, at the cost of the oldest if it is full.
func trusting(bundle []byte, authority *x509.Certificate) []byte {
	trusted, _ := cert.ParseCertsPEM(bundle) // one that cannot be read is replaced
	if slices.ContainsFunc(trusted, authority.Equal) {
		return bundle
	}
	return lo.Must(cert.EncodeCertificates(lo.Subset(append(trusted, authority), -maxTrusted, maxTrusted)...))
}
