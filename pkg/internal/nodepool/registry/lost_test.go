package registry

import (
	"errors"
	"testing"

	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

func TestAPoolWithNoBlock(t *testing.T) {
	const block, label = `{"f:spec":{"f:disruption":{"f:repair":{}}}}`, `{"f:metadata":{"f:labels":{"f:repair":{}}}}`
	for name, tc := range map[string]struct {
		reason, managed     string
		missing, unreadable bool
		// held is what every controller sees, and explained what the planner does.
		held, explained error
	}{
		"never had one":                  {missing: true},
		"had the defaults":               {reason: v1alpha1.RepairDefaulted, missing: true},
		"has a label named repair":       {managed: label},
		"its owner removed it":           {reason: "DryRun", held: ErrSchemaUnknown},
		"the schema is readable again":   {reason: v1alpha1.RepairSchemaUnknown, held: ErrSchemaUnknown},
		"the schema cannot be read":      {reason: "DryRun", unreadable: true, held: ErrSchemaUnknown, explained: ErrSchemaUnknown},
		"the CRD dropped it":             {reason: "DryRun", missing: true, held: ErrSchemaUnknown, explained: ErrSchemaMissing},
		"the document lags":              {reason: "DryRun", managed: block, held: ErrSchemaMissing, explained: ErrSchemaMissing},
		"dropped before we ever saw it":  {managed: block, held: ErrSchemaMissing, explained: ErrSchemaMissing},
		"the CRD is back, the block not": {reason: v1alpha1.RepairSchemaMissing, held: ErrSchemaMissing, explained: ErrSchemaMissing},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			nodePool := &v1.NodePool{}
			if tc.reason != "" {
				nodePool.Status.Conditions = []status.Condition{{Type: v1alpha1.ConditionRepairReady, Reason: tc.reason}}
			}
			if tc.managed != "" {
				nodePool.ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(tc.managed)}}
			}
			for _, all := range []bool{false, true} {
				registry := &Registry{defaults: nodepool.Defaults{AllNodePools: all}}
				pool := nodepool.Configure(nodePool, nil, registry.defaults)
				disableIfLost(pool)
				explained := registry.Explained(pool, func() (bool, error) {
					if tc.unreadable {
						return false, errors.New("unavailable")
					}
					return tc.missing, nil
				})
				g.Expect(errors.Is(pool.Invalid, tc.held)).To(BeTrue(), "held for %v", pool.Invalid)
				g.Expect(errors.Is(explained.Invalid, tc.explained)).To(BeTrue(), "explained as %v", explained.Invalid)
				g.Expect(pool.OptedIn()).To(Equal(all || tc.held != nil))
				g.Expect(explained.OptedIn()).To(Equal(all || tc.explained != nil))
				g.Expect(explained.Enabled()).To(Equal(all && tc.explained == nil))
			}
		})
	}
}
