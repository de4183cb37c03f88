package webhook

import (
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/ledger"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/options"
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
			g, cfg := NewWithT(t), ledger.Config{Clock: clock.RealClock{}}
			if !tc.broken {
				cfg.Client = fake.NewClientBuilder().WithObjects(model.Machine("old").Claim).Build()
			}
			w, req := New(ledger.New(cfg), options.Options{}), admission.Request{}
			req.Operation, req.Kind.Kind, req.DryRun, req.OldObject.Raw = admissionv1.Delete, "NodeClaim", &tc.dryRun, []byte(tc.object)
			g.Expect(w.Handle(t.Context(), req).Allowed).To(BeTrue())
			g.Expect(w.pending.ItemCount()).To(Equal(tc.noted))
		})
	}
}
