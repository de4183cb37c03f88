// Command controller-kwok is Karpenter with node repair for KWOK, the provider that upstream tests with.
package main

import (
	"github.com/samber/lo"
	kwok "sigs.k8s.io/karpenter/kwok/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator"

	"github.com/karpenter-repair/karpenter-repair/pkg/repair"
)

func main() {
	ctx, op := operator.NewOperator()
	cloud := kwok.NewCloudProvider(ctx, op.GetClient(), lo.Must(kwok.ConstructInstanceTypes(ctx)))
	karpenter := lo.Must(repair.New(ctx, op, repair.Provider{Cloud: cloud}))
	op.WithControllers(ctx, karpenter.Controllers...).Start(repair.UntilSignalled(ctx))
}
