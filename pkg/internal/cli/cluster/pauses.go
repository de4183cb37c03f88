package cluster

import (
	"context"
	"errors"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// ErrNoPauseCRD says how else to stop repair.
var ErrNoPauseCRD = errors.New("the RepairPause CRD is not installed; apply karpenter-repair's install.yaml, or set the NodePools' repair mode to Disabled")

// PauseObjects lists the pauses, expired ones included.
func (c *Cluster) PauseObjects(ctx context.Context) ([]v1alpha1.RepairPause, error) {
	var list v1alpha1.RepairPauseList
	err := c.Client.List(ctx, &list)
	if apierrors.IsNotFound(err) {
		return nil, ErrNoPauseCRD
	}
	return list.Items, listError("repairpauses."+v1alpha1.Group, err)
}

// pauses returns those in force. The second result is false if the user may not read them.
func (c *Cluster) pauses(ctx context.Context) (nodepool.Pauses, bool, error) {
	objects, err := c.PauseObjects(ctx)
	switch {
	case errors.Is(err, ErrNoPauseCRD):
		return nil, true, nil
	case fatal(err):
		return nil, false, err
	}
	return nodepool.PausesOf(objects, c.Now), err == nil, nil
}

// User returns the name that the API server knows the user by.
func (c *Cluster) User(ctx context.Context) (string, error) {
	review := &authenticationv1.SelfSubjectReview{}
	err := c.Client.Create(ctx, review)
	return review.Status.UserInfo.Username, err
}
