package machine

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// EndingOf is an annotation of a NodeClaim. It is written before the provider deletes that for the notice.
const EndingOf annotation.Key[fencing.Ending] = v1alpha1.EndingAnnotationKey

// spotWarning is how long before a reclaim EC2 warns, so no younger machine has been reclaimed.
const spotWarning = 2 * time.Minute

// Reclaimed reports whether the cloud has taken the machine back, which says nothing of it or of its pods. With no
// notice to go by, any Spot machine that is terminated may have been.
func (m Machine) Reclaimed() bool {
	if ending := EndingOf.Value(m.Claim); ending != "" {
		return ending == fencing.Reclaimed
	}
	if m.Claim.Labels[v1.CapacityTypeLabelKey] != v1.CapacityTypeSpot {
		return false
	}
	if cause := CauseOf.Value(m.Claim); cause.Reason == v1alpha1.ReasonInstanceGone {
		return cause.At.Sub(m.Claim.CreationTimestamp.Time) >= spotWarning
	}
	return m.CloudFault() == fencing.FaultTerminated
}

// Served reports whether the machine has ever been in service. A reboot takes its initialization back.
func (m Machine) Served() bool {
	return LabelledInitialized(m.Node) || Is(m.Claim, v1.ConditionTypeInitialized) || LastReboot(m.Claim).Type != ""
}

// Maintenance is the event that a Node's MaintenanceScheduled condition stands for.
type Maintenance struct {
	fencing.Maintenance
	// Unlisted is set while only a notice has told of it, so that its absence from the cloud's listing cancels nothing.
	Unlisted bool
}

const (
	maintenanceMessage = "the cloud has scheduled %s for %s"
	unlistedMessage    = " and does not list it yet"
)

// Condition returns the event as the Node carries it.
func (e Maintenance) Condition() corev1.NodeCondition {
	if e.Over {
		return corev1.NodeCondition{Type: v1alpha1.NodeMaintenanceScheduled, Status: corev1.ConditionFalse, Reason: "NoEvent", Message: "the event is cancelled or done"}
	}
	code := cmp.Or(lo.KebabCase(text.Clean(e.Code, text.Quote)), "maintenance")
	message := fmt.Sprintf(maintenanceMessage, code, e.At.UTC().Format(time.RFC3339))
	if e.Unlisted {
		message += unlistedMessage
	}
	return corev1.NodeCondition{Type: v1alpha1.NodeMaintenanceScheduled, Status: corev1.ConditionTrue, Reason: lo.PascalCase(code), Message: message}
}

// MaintenanceOf reads the condition back. An event whose time cannot be read has none, and so never draws near.
func MaintenanceOf(node *corev1.Node) Maintenance {
	c := nodeutils.GetCondition(node, v1alpha1.NodeMaintenanceScheduled)
	event := Maintenance{Unlisted: strings.HasSuffix(c.Message, unlistedMessage)}
	event.Over = c.Status != corev1.ConditionTrue
	var at string
	_, _ = fmt.Sscanf(c.Message, maintenanceMessage, &event.Code, &at)
	event.At, _ = time.Parse(time.RFC3339, at)
	return event
}
