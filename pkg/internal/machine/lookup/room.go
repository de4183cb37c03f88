package lookup

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// addPods fills in the pods at both ends of each repair that waits for some to fit.
func addPods(ctx context.Context, reader client.Reader, world *decide.World) error {
	wanted := sets.New[string]()
	for _, m := range world.Machines {
		if repair := machine.RepairOf.Value(m.Claim); len(repair.Unplaced) > 0 && !m.Deleting() {
			wanted.Insert(m.Claim.Name).Insert(repair.Replacements...)
		}
	}
	world.Pods = map[string][]*corev1.Pod{}
	for _, m := range world.Machines {
		if m.Node == nil || !wanted.Has(m.Claim.Name) {
			continue
		}
		pods, err := Pods(ctx, reader, m.Node.Name)
		if err != nil {
			return err
		}
		world.Pods[m.Node.Name] = pods
	}
	return nil
}
