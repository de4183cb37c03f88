package fencing

import (
	"context"

	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Shutdown is how the cloud has been asked to end an instance.
type Shutdown string

// The kinds of shutdown. The zero value means that it is not known.
const (
	// Immediate does not wait for the operating system.
	Immediate Shutdown = "Immediate"
	// Graceful waits for the operating system, because the instance's type allows nothing quicker.
	Graceful Shutdown = "Graceful"
	// Forced follows a shutdown that did not finish.
	Forced Shutdown = "Forced"
)

// Reporter is a Fencer that can say more about its cloud. Implementing it is optional. Both methods are called often,
// and must answer from memory.
type Reporter interface {
	// Shutdown returns the latest kind of shutdown that the cloud has accepted for the instance.
	Shutdown(claim *v1.NodeClaim) Shutdown
	// ZoneShifted reports whether the cloud must be left alone in the instance's zone for now, so that no fence there
	// can finish.
	ZoneShifted(ctx context.Context, claim *v1.NodeClaim) bool
}

// ReporterOf returns the fencer as a Reporter, or else one that has nothing to report.
func ReporterOf(fencer Fencer) Reporter {
	if reporter, ok := fencer.(Reporter); ok {
		return reporter
	}
	return silent{}
}

type silent struct{}

func (silent) Shutdown(*v1.NodeClaim) Shutdown                 { return "" }
func (silent) ZoneShifted(context.Context, *v1.NodeClaim) bool { return false }
