package machine

import (
	"time"

	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
)

// MissingSince is an annotation of a NodeClaim: since when the cloud has not found its instance. A fence takes it over.
const MissingSince annotation.Key[time.Time] = v1alpha1.MissingAnnotationKey

// SeenTerminated reports whether the cloud has ever listed the instance as terminated, as far as its Node shows.
func (m Machine) SeenTerminated() bool {
	return m.Node != nil && nodeutils.GetCondition(m.Node, v1alpha1.NodeInstanceHealthy).Reason == string(fencing.FaultTerminated)
}
