package nodepool_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

func parse(g *WithT, spec string, all bool) *nodepool.Pool {
	object := &unstructured.Unstructured{}
	g.Expect(object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":"karpenter.sh/v1","kind":"NodePool","metadata":{"name":"pool"},"spec":%s}`, spec))).To(Succeed())
	pool, err := nodepool.Parse(object, nodepool.Defaults{AllNodePools: all})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(pool.Name).To(Equal("pool"))
	return pool
}

func TestParse(t *testing.T) {
	const badRegex = `{"repair":{"policies":[{"conditionType":"A","conditionStatus":"True","reasonRegex":"("}]}}`
	for name, tc := range map[string]struct {
		disruption    string
		all           bool
		ours, enabled bool
		invalid       string
	}{
		"no block":              {disruption: `{}`},
		"null":                  {disruption: `{"repair":null}`},
		"empty":                 {disruption: `{"repair":{}}`, ours: true, enabled: true},
		"dry run":               {disruption: `{"repair":{"mode":"DryRun"}}`, ours: true},
		"a later field":         {disruption: `{"repair":{"novelty":1}}`, ours: true, enabled: true},
		"all pools, no block":   {disruption: `{}`, all: true, ours: true, enabled: true},
		"all pools, null":       {disruption: `{"repair":null}`, all: true, ours: true, enabled: true},
		"all pools, opting out": {disruption: `{"repair":{"mode":"Disabled"}}`, all: true, ours: true},
		"bad regex":             {disruption: badRegex, ours: true, invalid: "spec.disruption.repair.policies[0].reasonRegex"},
		"all pools, bad regex":  {disruption: badRegex, all: true, ours: true, invalid: "reasonRegex"},
		"wrong type":            {disruption: `{"repair":{"policies":3}}`, ours: true, invalid: "policies"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			pool := parse(g, `{"disruption":`+tc.disruption+`}`, tc.all)
			g.Expect(pool.OptedIn()).To(Equal(tc.ours))
			g.Expect(pool.Enabled()).To(Equal(tc.enabled))
			if tc.invalid == "" {
				g.Expect(pool.Invalid).NotTo(HaveOccurred())
			} else {
				g.Expect(pool.Invalid).To(MatchError(ContainSubstring(tc.invalid)))
			}
		})
	}
}

func TestParseNotesARequestInTheTemplate(t *testing.T) {
	g := NewWithT(t)
	spec := fmt.Sprintf(`{"template":{"metadata":{"annotations":{%q:"why"}}}}`, v1alpha1.RequestedAnnotationKey)
	g.Expect(parse(g, spec, true).Config.TemplateRequest).To(HaveValue(Equal("why")))
	g.Expect(parse(g, spec, false).OptedIn()).To(BeFalse())
	g.Expect(parse(g, `{}`, true).Config.TemplateRequest).To(BeNil())
}
