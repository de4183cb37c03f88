package e2e_test

import (
	"os"
	"path/filepath"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

var _ = Describe("The recipes", func() {
	It("apply as they are printed, and turn repair on", func() {
		start()
		do(cluster.CreateNodeClass(ctx, sim.Default, ec2.ImageA))
		page := must(os.ReadFile(filepath.Join(cluster.Root, "docs", "recipes.md")))
		recipes := regexp.MustCompile("(?ms)^```yaml\n(.*?)^```").FindAllSubmatch(page, -1)
		Expect(recipes).NotTo(BeEmpty())
		for _, recipe := range recipes {
			do(cluster.Apply(ctx, recipe[1]))
		}

		pools := &karpv1.NodePoolList{}
		do(cluster.Client.List(ctx, pools))
		Expect(pools.Items).To(HaveLen(len(recipes)))
		for _, pool := range pools.Items {
			Eventually(poolCondition(pool.Name, v1alpha1.ConditionRepairReady)).Should(holds(metav1.ConditionTrue), pool.Name)
			Eventually(poolCondition(pool.Name, "Ready")).Should(holds(metav1.ConditionTrue), pool.Name)
		}
	})
})
