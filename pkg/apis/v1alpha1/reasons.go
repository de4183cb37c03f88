package v1alpha1

// TerminationReason says why a node was ended.
type TerminationReason string

// The reasons for which a node ends.
const (
	ReasonUnhealthy             TerminationReason = "Unhealthy"
	ReasonInitializationTimeout TerminationReason = "InitializationTimeout"
	ReasonRegistrationTimeout   TerminationReason = "RegistrationTimeout"
	ReasonLaunchTimeout         TerminationReason = "LaunchTimeout"
	ReasonInsufficientCapacity  TerminationReason = "InsufficientCapacity"
	ReasonNodeClassNotReady     TerminationReason = "NodeClassNotReady"
	ReasonDrifted               TerminationReason = "Drifted"
	ReasonEmpty                 TerminationReason = "Empty"
	ReasonUnderutilized         TerminationReason = "Underutilized"
	ReasonExpired               TerminationReason = "Expired"
	ReasonInterrupted           TerminationReason = "Interrupted"
	ReasonReservationExpired    TerminationReason = "ReservationExpired"
	ReasonScaledDown            TerminationReason = "ScaledDown"
	ReasonRebootFailed          TerminationReason = "RebootFailed"
	ReasonInstanceGone          TerminationReason = "InstanceGone"
	ReasonOrphanedInstance      TerminationReason = "OrphanedInstance"
	ReasonNodeDeleted           TerminationReason = "NodeDeleted"
	ReasonNodeClaimDeleted      TerminationReason = "NodeClaimDeleted"
	ReasonNodePoolDeleted       TerminationReason = "NodePoolDeleted"
	ReasonUnknown               TerminationReason = "Unknown"
)

// TerminationReasons lists them all.
var TerminationReasons = []TerminationReason{
	ReasonUnhealthy, ReasonInitializationTimeout, ReasonRegistrationTimeout, ReasonLaunchTimeout,
	ReasonInsufficientCapacity, ReasonNodeClassNotReady, ReasonDrifted, ReasonEmpty,
	ReasonUnderutilized, ReasonExpired, ReasonInterrupted, ReasonReservationExpired,
	ReasonScaledDown, ReasonRebootFailed, ReasonInstanceGone, ReasonOrphanedInstance,
	ReasonNodeDeleted, ReasonNodeClaimDeleted, ReasonNodePoolDeleted, ReasonUnknown,
}
