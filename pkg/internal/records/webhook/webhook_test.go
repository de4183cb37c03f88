package webhook

import (
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/reasons"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/options"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

func TestEveryRequestIsAllowed(t *testing.T) {
	const old = `{"metadata":{"name":"old"}}`
	for name, tc := range map[string]struct {
		object         string
		dryRun, broken bool
		noted          int
	}{
		"a deletion":        {object: old, noted: 1},
		"a dry run":         {object: old, dryRun: true},
		"a second deletion": {object: `{"metadata":{"name":"old","deletionTimestamp":"2030-01-07T12:00:00Z"}}`},
		"another object":    {object: `{"metadata":{"name":"other"}}`},
		"no object":         {},
		"a panic":           {object: old, broken: true},
	} {
		t.Run(name, func(t *testing.T) {
			g, cfg := NewWithT(t), reasons.Config{Clock: clock.RealClock{}}
			if !tc.broken {
				cfg.Client = fake.NewClientBuilder().WithObjects(testutil.Machine("old").Claim).Build()
			}
			w, req := New(reasons.New(cfg), options.Options{}), admission.Request{}
			req.Operation, req.Kind.Kind, req.DryRun, req.OldObject.Raw = admissionv1.Delete, "NodeClaim", &tc.dryRun, []byte(tc.object)
			g.Expect(w.Handle(t.Context(), req).Allowed).To(BeTrue())
			g.Expect(w.writer.Len()).To(Equal(tc.noted))
		})
	}
}

// deletionBy returns a webhook that knows one NodeClaim, and a request to delete it.
func deletionBy(user string) (*Webhook, admission.Request) {
	lo.Must0(v1alpha1.AddToScheme(scheme.Scheme))
	c := fake.NewClientBuilder().WithObjects(testutil.Machine("old").Claim).Build()
	cfg := reasons.Config{Clock: clock.RealClock{}, Client: c, Live: c}
	var req admission.Request
	req.Operation, req.Kind.Kind, req.UserInfo.Username = admissionv1.Delete, "NodeClaim", user
	req.OldObject.Raw = []byte(`{"metadata":{"name":"old"}}`)
	return New(reasons.New(cfg), options.Options{}), req
}

func TestAUserNameStaysShortText(t *testing.T) {
	g := NewWithT(t)
	w, req := deletionBy("admin\x1b[2J\n" + strings.Repeat("x", 100_000))
	w.Handle(t.Context(), req)
	api, claim := w.reasons.Client, testutil.Machine("old").Claim
	r := &v1alpha1.NodeTermination{Spec: v1alpha1.NodeTerminationSpec{Reason: v1alpha1.ReasonNodeClaimDeleted, Initiator: v1alpha1.InitiatorExternal}}
	r.Name = record.Name(claim)
	g.Expect(api.Delete(t.Context(), claim)).To(Succeed())
	g.Expect(api.Create(t.Context(), r)).To(Succeed())
	w.writer.Flush(t.Context())
	g.Expect(api.Get(t.Context(), client.ObjectKeyFromObject(r), r)).To(Succeed())
	g.Expect(r.Spec.Initiator).To(HavePrefix("admin"))
	g.Expect(r.Spec.Initiator).NotTo(MatchRegexp(`[[:cntrl:]]`))
	g.Expect(len(r.Spec.Initiator)).To(BeNumerically("<=", text.Quote))
}

func TestAFloodIsAllowedAndNotKept(t *testing.T) {
	g := NewWithT(t)
	w, req := deletionBy("admin")
	for i := range maxPending + 1 {
		w.writer.Queue(strconv.Itoa(i), nil)
	}
	g.Expect(w.Handle(t.Context(), req).Allowed).To(BeTrue())
	g.Expect(w.writer.Len()).To(Equal(maxPending + 1))
}
