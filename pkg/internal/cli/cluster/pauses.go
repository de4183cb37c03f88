package cluster

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// PauseObjects lists the pauses, expired ones included.
func (c *Cluster) PauseObjects(ctx context.Context) ([]v1alpha1.RepairPause, error) {
	var list v1alpha1.RepairPauseList
	err := c.list(ctx, "repairpauses."+v1alpha1.Group, &list)
	return list.Items, err
}

// User returns the name that the API server knows the user by.
func (c *Cluster) User(ctx context.Context) (string, error) {
	review := &authenticationv1.SelfSubjectReview{}
	err := c.Client.Create(ctx, review)
	return review.Status.UserInfo.Username, err
}
