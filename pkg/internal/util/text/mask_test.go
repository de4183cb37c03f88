package text_test

import (
	"errors"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

func TestOutside(t *testing.T) {
	g := NewWithT(t)
	for in, want := range map[string]string{
		"join with abcdef.0123456789abcdef now":                               "join with [masked] now",
		"got eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln back":                   "got [masked] back",
		"AKIAIOSFODNN7EXAMPLE wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY":       "[masked] [masked]",
		"+ export AWS_SESSION_TOKEN=abc DB_PASS='a b' X=1":                    "+ export AWS_SESSION_TOKEN=[masked] DB_PASS=[masked] X=1",
		`{"password": "a b", "user": "c"}`:                                    `{"password": [masked], "user": "c"}`,
		`msg="{\"clientSecret\":\"a b\"} failed"`:                             `msg="{\"clientSecret\":[masked]} failed"`,
		"login --password hunter --verbose":                                   "login --password [masked] --verbose",
		"with token s3cr3t failed":                                            "with token [masked] failed",
		"curl -H Authorization: Basic dTpw -u me:pw x":                        "curl -H Authorization: [masked] -u [masked] x",
		"sent Bearer abc":                                                     "sent Bearer [masked]",
		"GET https://me:p@ss@example.com/a?X-Amz-Signature=0f":                "GET https://[masked]@example.com/a?X-Amz-Signature=[masked]",
		"-----BEGIN EC PRIVATE KEY-----\nabc\n-----END EC PRIVATE KEY----- x": "-----BEGIN EC PRIVATE KEY-----[masked] x",
		"-----BEGIN PRIVATE KEY----- abc":                                     "-----BEGIN PRIVATE KEY-----[masked]",
		"use k8s-aws-v1.aHR0 or ghp_abc":                                      "use [masked] or [masked]",
		"GET https://me:pw@host/a?token=abc failed":                           "GET https://[masked]@host/a?token=[masked] failed",
		"GET https://me:p/w@host":                                             "GET https://[masked]@host",
		"pull https://me:pw@host/app@sha256:0f":                               "pull https://[masked]@host/app@sha256:0f",
		"+ export http_proxy=me:pw@proxy:3128":                                "+ export http_proxy=[masked]@proxy:3128",
		"+ docker login -u me -p 1234 host":                                   "+ docker login -u me -p [masked] host",
		"+ mysql -uroot -ppw db":                                              "+ mysql -uroot -p[masked] db",
		"+ register -p 'a b' now":                                             "+ register -p [masked] now",
		"token: hunter":                                                       "token: [masked]",
		"password: hunter is wrong":                                           "password: [masked] is wrong",
		"token\x00=\nabc":                                                     "token = [masked]",
	} {
		g.Expect(text.Outside(in, text.Message)).To(Equal(want))
	}
	for _, plain := range []string{
		"i-0123456789abcdef0 on ip-10-0-1-17.us-west-2.compute.internal: Unauthorized: denied",
		"/var/lib/kubelet/pods/1f0c2a9e-3b1d-4c55-9d0e-7a6b5c4d3e2f/volumes is full",
		"container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized",
		"PLEG is not healthy: pleg was last seen active 3m5.2s ago; threshold is 3m0s",
		`MountVolume.SetUp failed for volume "kube-api-access-x7k2p" : failed to fetch token: serviceaccounts "web" not found`,
		`secret "db-1" not found, and couldn't find key a in Secret prod/db-2`,
		"Deployment kube-system/external-secrets-v2: failed to get credentials: connection refused",
		"pulling registry:5000/app:1.2@sha256:0f3a failed",
		"User: arn:aws:sts::111122223333:assumed-role/KarpenterControllerRole-prod1/me@example.com is not authorized",
		"+ mkdir -p etc/kubernetes; cp -p /a /b; ssh -p 22 host; kubectl patch node a -p '{}'",
	} {
		g.Expect(text.Outside(plain, text.Message)).To(Equal(plain))
	}
}

func TestNoCutLeavesHalfASecret(t *testing.T) {
	g := NewWithT(t)
	for limit := 3; limit < 40; limit++ {
		g.Expect(text.Outside("GET https://me:ZZZZZZ@host failed", limit)).NotTo(ContainSubstring("Z"))
	}
	// The first secret shrinks, which brings the place where the text was cut into view.
	for n := 4*text.Message - 40; n < 4*text.Message; n++ {
		g.Expect(text.Outside("token="+strings.Repeat("a", n)+" https://me:ZZZZZZ@host", text.Message)).NotTo(ContainSubstring("Z"))
	}
}

func TestAnErrorIsMasked(t *testing.T) {
	NewWithT(t).Expect(text.Error(errors.New("proxyconnect http://me:pw@proxy: refused"))).To(Equal("proxyconnect http://[masked]@proxy: refused"))
}

func BenchmarkOutside(b *testing.B) {
	for b.Loop() {
		text.Outside("Kubelet stopped posting node status.", text.Quote)
	}
}
