// Package stranded follows the claims whose local volumes went with a machine, until they are gone.
package stranded

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

const pollPeriod = 10 * time.Second

// Controller reconciles the NodePools that have stranded claims.
type Controller struct{ *gate.Gate }

// Register implements operatorpkg's Controller.
func (c Controller) Register(ctx context.Context, m manager.Manager) error {
	return c.ForPools(ctx, m, "repair.stranded", c.reconcile)
}

func (c Controller) reconcile(ctx context.Context, pool *nodepool.Pool) (reconcile.Result, error) {
	stored := pool.State.Stranded
	if len(stored) == 0 {
		return reconcile.Result{}, nil
	}
	over, pods := map[machine.LocalClaim]bool{}, map[machine.LocalClaim]string{}
	for i, refusal := range c.FreeClaims(ctx, pool.Name, stored) {
		s, claim := stored[i], &corev1.PersistentVolumeClaim{}
		users, err := lookup.Users(ctx, c.Client, s.LocalClaim)
		if err == nil {
			err = c.Client.Get(ctx, s.Key(), claim)
		}
		switch {
		case err != nil && !apierrors.IsNotFound(err):
			return reconcile.Result{}, err
		case claim.UID != s.UID || slices.ContainsFunc(users, func(pod *corev1.Pod) bool { return c.runsElsewhere(ctx, pod, s) }):
			over[s.LocalClaim] = true
		case refusal != nil:
			s.Pod = cmp.Or(machine.StatefulPod(users), s.Pod)
			pods[s.LocalClaim] = s.Pod
			c.Events.Event(claim, corev1.EventTypeWarning, v1alpha1.EventClaimStranded, gate.DescribeStranded(s, refusal))
		}
	}
	err := c.EditStranded(ctx, pool.Name, func(latest []machine.Stranded) []machine.Stranded {
		return lo.FilterMap(latest, func(s machine.Stranded, _ int) (machine.Stranded, bool) {
			s.Pod = cmp.Or(pods[s.LocalClaim], s.Pod)
			return s, !over[s.LocalClaim]
		})
	})
	return reconcile.Result{RequeueAfter: pollPeriod}, err
}

// runsElsewhere reports whether a new machine with the old one's name has mounted the claim, which then holds new data.
func (c Controller) runsElsewhere(ctx context.Context, pod *corev1.Pod, s machine.Stranded) bool {
	var node corev1.Node
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp.IsZero() &&
		c.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node) == nil && node.Spec.ProviderID != s.ProviderID
}
