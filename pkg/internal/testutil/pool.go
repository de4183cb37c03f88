package testutil

import (
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Config compiles a block that must be valid.
func Config(block v1alpha1.Repair, provider ...cloudprovider.RepairPolicy) *nodepool.Config {
	return lo.Must(nodepool.Compile(block, provider))
}

// Pool returns a pool with that block and a single budget.
func Pool(name, budget string, block v1alpha1.Repair) *nodepool.Pool {
	pool := &nodepool.Pool{NodePool: &v1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}}, Config: Config(block), Fingerprint: "first"}
	pool.Spec.Disruption.Budgets = []v1.Budget{{Nodes: budget}}
	return pool
}
