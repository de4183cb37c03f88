package histories_test

import (
	"context"
	"errors"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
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
	// shiftedZone is where it terminates nothing.
	shiftedZone string
}

// instance is a machine as the cloud runs it.
type instance struct {
	endsAt, misplacedUntil time.Time
	ended, misplaced       bool
	// The cloud reports these, and the end of the instance if reportsEnd is set.
	stopped, failsCheck, reportsEnd bool
	reported                        fencing.Fault
}

// postCloudsWord stands in for the detector that writes InstanceHealthy.
func (c *cluster) postCloudsWord(m *host) {
	var fault fencing.Fault
	switch {
	case m.ended && m.reportsEnd:
		fault = fencing.FaultTerminated
	case m.stopped:
		fault = fencing.FaultStopped
	case m.failsCheck:
		fault = fencing.FaultInstanceCheck
	}
	if fault == m.reported {
		return
	}
	m.reported = fault
	c.editNode(m, func(node *corev1.Node) {
		testutil.SetNodeCondition(node, v1alpha1.NodeInstanceHealthy, statusOf(fault == ""), string(fault), c.now)
	})
	c.noteChange(m, v1alpha1.NodeInstanceHealthy)
}

// confirmedDead needs no case for an instance that is off, whose kubelet is silent at once here.
func (m *host) confirmedDead() bool { return m.reported != "" && m.silent() }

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
		if c.refusing || m.Zone() == c.shiftedZone {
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
	m := f.c.find(claim.Name)
	f.c.checkFence(m)
	return f.c.terminate(m)
}

func (f cloud) State(_ context.Context, claim *v1.NodeClaim) (fencing.State, error) {
	return f.c.stateOf(f.c.find(claim.Name)), nil
}

func (cloud) Shutdown(*v1.NodeClaim) fencing.Shutdown { return "" }

func (f cloud) ZoneShifted(_ context.Context, claim *v1.NodeClaim) bool {
	return claim.Labels[corev1.LabelTopologyZone] == f.c.shiftedZone
}

func (cloud) Doubt() time.Duration { return doubt }
