package webhook

import (
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/reasons"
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
			g.Expect(w.pending.ItemCount()).To(Equal(tc.noted))
		})
	}
}

// deletionBy returns a webhook that knows one NodeClaim, and a request to delete it.
func deletionBy(user string) (*Webhook, admission.Request) {
	cfg := reasons.Config{Clock: clock.RealClock{}, Client: fake.NewClientBuilder().WithObjects(testutil.Machine("old").Claim).Build()}
	var req admission.Request
	req.Operation, req.Kind.Kind, req.UserInfo.Username = admissionv1.Delete, "NodeClaim", user
	req.OldObject.Raw = []byte(`{"metadata":{"name":"old"}}`)
	return New(reasons.New(cfg), options.Options{}), req
}

func TestAUserNameStaysShortText(t *testing.T) {
	g := NewWithT(t)
	w, req := deletionBy("admin\x1b[2J\n" + strings.Repeat("x", 100_000))
	w.Handle(t.Context(), req)
	g.Expect(w.pending.Items()).To(HaveLen(1))
	for _, item := range w.pending.Items() {
		user := item.Object.(deletion).user
		g.Expect(user).To(HavePrefix("admin"))
		g.Expect(user).NotTo(MatchRegexp(`[[:cntrl:]]`))
		g.Expect(len(user)).To(BeNumerically("<=", text.Quote))
	}
}

func TestAFloodIsAllowedAndNotKept(t *testing.T) {
	g := NewWithT(t)
	w, req := deletionBy("admin")
	for i := range maxPending + 1 {
		w.pending.SetDefault(strconv.Itoa(i), deletion{})
	}
	g.Expect(w.Handle(t.Context(), req).Allowed).To(BeTrue())
	g.Expect(w.pending.ItemCount()).To(Equal(maxPending + 1))
}
