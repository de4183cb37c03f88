package upstream

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/fake"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestALaunchAvoidsAFailingZoneIfItCan(t *testing.T) {
	offered := func(name, cpus string, zones ...string) *cloudprovider.InstanceType {
		return fake.NewInstanceType(name, fake.WithResources(corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpus)}),
			fake.WithOfferings(lo.Map(zones, func(zone string, _ int) cloudprovider.Offering {
				return cloudprovider.Offering{Available: true, Requirements: scheduling.NewLabelRequirements(map[string]string{
					corev1.LabelTopologyZone: zone, v1.CapacityTypeLabelKey: v1.CapacityTypeOnDemand,
				})}
			})...))
	}
	type requirement = v1.NodeSelectorRequirementWithMinValues
	in := func(key string, minValues *int, values ...string) []requirement {
		return []requirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values, MinValues: minValues}}
	}
	for name, tc := range map[string]struct {
		pool, cpus, held string
		given            []requirement
		avoids           bool
	}{
		"a dynamic pool":                  {pool: ourPool, avoids: true},
		"a static pool":                   {pool: staticPool, avoids: true},
		"a dry run":                       {pool: dryPool},
		"a pool with no block":            {pool: stockPool},
		"tied to the zone":                {pool: ourPool, given: in(corev1.LabelTopologyZone, nil, "down")},
		"its type is sold there alone":    {pool: ourPool, given: in(corev1.LabelInstanceTypeStable, nil, "large")},
		"nothing elsewhere is big enough": {pool: ourPool, cpus: "8"},
		"too few types would be left":     {pool: ourPool, given: in(corev1.LabelInstanceTypeStable, new(2), "small", "large")},
		"too few zones would be left":     {pool: ourPool, given: in(corev1.LabelTopologyZone, new(2), "down", "calm")},
		"the other zone is backing off":   {pool: staticPool, held: "calm"},
	} {
		t.Run(name, func(t *testing.T) {
			f := assemble(t)
			f.cloud.InstanceTypes = []*cloudprovider.InstanceType{offered("small", "2", "down", "calm"), offered("large", "16", "down")}
			f.Pools.All(f.ctx)[tc.pool].State = nodepool.State{Storm: &nodepool.Storm{Since: testutil.Ago(0), Zones: []string{"down"}}}
			if tc.held != "" {
				f.hold(tc.pool, backoff.Delay{Key: nodepool.ByZone.Key(tc.held), Until: testutil.Now.Add(time.Minute)})
			}
			claim := &v1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "new", Labels: map[string]string{v1.NodePoolLabelKey: tc.pool}}}
			claim.Spec.Requirements = tc.given
			claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(lo.CoalesceOrEmpty(tc.cpus, "1"))}
			f.Expect(f.Client.Create(f.ctx, claim)).To(Succeed())
			zones := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...).Get(corev1.LabelTopologyZone)
			f.Expect(zones.Has("down")).To(Equal(!tc.avoids))
		})
	}
}
