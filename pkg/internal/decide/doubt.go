package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// briefDoubt outlasts a passing mistake of the cloud's.
const briefDoubt = time.Minute

// Doubt returns how long the cloud must fail to find a machine's instance before that counts as its end. usual is the
// fencer's own figure.
func Doubt(m machine.Machine, usual time.Duration) time.Duration {
	switch {
	case m.SeenTerminated():
		return 0
	case m.Node != nil && machine.HasTaint(m.Node, corev1.TaintNodeOutOfService):
		return 0 // a person vouches for it, and Kubernetes releases its pods on that word
	case m.Carries().Bare():
		return min(usual, briefDoubt) // a mistake could start no second writer
	}
	return usual
}
