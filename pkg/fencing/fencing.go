// Package fencing defines what repair needs of a cloud in order to release the pods of a dead node safely.
package fencing

import (
	"context"
	"time"

	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// State is what the cloud says of an instance.
type State string

// The states of an instance.
const (
	// Alive means that it may still run pods. An instance that is shutting down is alive.
	Alive State = "Alive"
	// Terminated means that the cloud knows it and confirms that it has ended.
	Terminated State = "Terminated"
	// NotFound means that the cloud does not know it, which may be a mistake.
	NotFound State = "NotFound"
)

// Fencer ends instances whose kubelet does not answer.
type Fencer interface {
	// Terminate destroys the instance, if possible without waiting for its operating system, and says what state it
	// is in. It is called again and again until the instance is gone.
	Terminate(ctx context.Context, claim *v1.NodeClaim) (State, error)
	// State only asks.
	State(ctx context.Context, claim *v1.NodeClaim) (State, error)
	// Doubt is how long the answer must stay NotFound before the instance counts as gone. Make it as long as the cloud
	// goes on listing an instance that has ended.
	Doubt() time.Duration
}

// ByDelete fences with any provider, whose Delete must return NotFound only once the instance is gone.
func ByDelete(cloud cloudprovider.CloudProvider) Fencer {
	return byDelete{cloud}
}

type byDelete struct {
	cloud cloudprovider.CloudProvider
}

func (f byDelete) Terminate(ctx context.Context, claim *v1.NodeClaim) (State, error) {
	return stateFrom(f.cloud.Delete(ctx, claim))
}

func (f byDelete) State(ctx context.Context, claim *v1.NodeClaim) (State, error) {
	_, err := f.cloud.Get(ctx, claim.Status.ProviderID)
	return stateFrom(err)
}

func stateFrom(err error) (State, error) {
	if cloudprovider.IsNodeClaimNotFoundError(err) {
		return NotFound, nil
	}
	return Alive, err
}

func (byDelete) Doubt() time.Duration { return 3 * time.Second }
