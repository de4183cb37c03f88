package histories_test

import (
	"context"
	"errors"
	"time"

	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

const (
	// A hung machine takes several times as long to shut down.
	shutdownTime = 30 * time.Second
	// The cloud may fail to find an instance for misplacedFor, and is believed after doubt.
	misplacedFor, doubt = 10 * time.Second, 15 * time.Second
)

var errRefused = errors.New("the cloud refuses")

type cloudFaults struct {
	// refusing fails every termination.
	refusing bool
	// misplacing says NotFound of each instance for a while when it is first asked, and again once it has ended.
	misplacing bool
}

// instance is a machine as the cloud runs it.
type instance struct {
	endsAt, misplacedUntil time.Time
	ended, misplaced       bool
}

func (c *cluster) settleInstance(m *host) {
	ended, misplaced := !m.endsAt.IsZero() && !m.endsAt.After(c.now), m.misplacedUntil.After(c.now)
	if ended != m.ended || misplaced != m.misplaced {
		m.ended, m.misplaced = ended, misplaced
		c.touch(m)
	}
}

func (c *cluster) stateOf(m *host) fencing.State {
	if c.misplacing && m.misplacedUntil.IsZero() {
		m.misplacedUntil, m.misplaced = c.now.Add(misplacedFor), true
	}
	switch {
	case m.misplaced || m.ended && c.misplacing:
		return fencing.NotFound
	case m.ended:
		return fencing.Terminated
	}
	return fencing.Alive
}

func (c *cluster) terminate(m *host) (fencing.State, error) {
	state := c.stateOf(m)
	if state == fencing.Alive && m.endsAt.IsZero() {
		if c.refusing {
			return state, errRefused
		}
		m.endsAt = c.now.Add(lo.Ternary(m.hung, 5*shutdownTime, shutdownTime))
	}
	return state, nil
}

// cloud is the provider and its Fencer.
type cloud struct {
	cloudprovider.CloudProvider
	c *cluster
}

func (f cloud) Get(_ context.Context, providerID string) (*v1.NodeClaim, error) {
	m, found := lo.Find(f.c.machines, func(m *host) bool { return m.Claim.Status.ProviderID == providerID })
	if !found || f.c.stateOf(m) != fencing.Alive {
		return nil, cloudprovider.NewNodeClaimNotFoundError(errors.New(providerID))
	}
	return m.Claim, nil
}

func (f cloud) Terminate(_ context.Context, claim *v1.NodeClaim) (fencing.State, error) {
	if !f.c.write() {
		return fencing.Alive, errCrashed
	}
	return f.c.terminate(f.c.find(claim.Name))
}

func (f cloud) State(_ context.Context, claim *v1.NodeClaim) (fencing.State, error) {
	return f.c.stateOf(f.c.find(claim.Name)), nil
}

func (cloud) Doubt() time.Duration { return doubt }
