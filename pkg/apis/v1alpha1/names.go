package v1alpha1

import corev1 "k8s.io/api/core/v1"

// Group is the API group, and the prefix of every key below.
const Group = "repair.karpenter.sh"

// Annotations that users set.
const (
	// RequestedAnnotationKey on a Node or NodeClaim asks for a repair now. Its value says why.
	RequestedAnnotationKey = Group + "/requested"
	// PreserveAnnotationKey, if it is "true" beside a request, has the machine kept for debugging, whatever the pool's
	// preserve.nodes.
	PreserveAnnotationKey = Group + "/preserve-requested"
	// RetryAnnotationKey on a NodePool clears its launch backoff, its rate limit's count, its unproven repairs, its
	// chains, its halts and its avoided types. The controller removes it once it has done so.
	RetryAnnotationKey = Group + "/retry"
	// CheckAnnotationKey on a NodePool asks the leader to check its own permissions. It answers by replacing that with
	// CheckupAnnotationKey.
	CheckAnnotationKey   = Group + "/check"
	CheckupAnnotationKey = Group + "/checkup"
)

// Annotations that the controller keeps. They hold all that it must remember across a restart.
const (
	// HistoryAnnotationKey on a NodeClaim holds the recent changes of its Node's conditions.
	HistoryAnnotationKey = Group + "/history"
	// RepairAnnotationKey on a NodeClaim holds the repair that is under way.
	RepairAnnotationKey = Group + "/repair"
	// ReplacesAnnotationKey on a NodeClaim lists the NodeClaims that it was launched to replace.
	ReplacesAnnotationKey = Group + "/replaces"
	// RebootsAnnotationKey on a NodeClaim holds the times of its recent reboots.
	RebootsAnnotationKey = Group + "/reboots"
	// PreservedKey marks a machine that is kept for debugging: an annotation on the NodeClaim that says why and until
	// when, a label on it and on the Node, and a NoSchedule taint.
	PreservedKey = Group + "/preserved"
	// OverridesAnnotationKey on a NodeClaim lists the protected pods that repair has taken from it.
	OverridesAnnotationKey = Group + "/overrides"
	// CauseAnnotationKey on a NodeClaim holds why it is being deleted.
	CauseAnnotationKey = Group + "/cause"
	// WaitingAnnotationKey on a NodeClaim holds what its removal waits for.
	WaitingAnnotationKey = Group + "/waiting"
	// SetbackAnnotationKey on a NodeClaim holds why the last attempt at its repair failed.
	SetbackAnnotationKey = Group + "/setback"
	// MissingAnnotationKey on a NodeClaim holds since when the cloud has not found its instance.
	MissingAnnotationKey = Group + "/missing"
	// EndingAnnotationKey on a NodeClaim holds the cloud's first notice that its instance is going.
	EndingAnnotationKey = Group + "/ending"
	// FallbackAnnotationKey on a NodeClaim says that it was to get the last proven image, and why it did not, if so.
	FallbackAnnotationKey = Group + "/fallback"
	// FenceAnnotationKey on a Node holds the progress of its fencing.
	FenceAnnotationKey = Group + "/fence"
	// StateAnnotationKey and StrandedAnnotationKey on a NodePool are where earlier releases kept what its RepairState now holds.
	StateAnnotationKey    = Group + "/state"
	StrandedAnnotationKey = Group + "/stranded"
)

// CordonedTaintKey is the NoSchedule taint on a faulty node that stays.
const CordonedTaintKey = Group + "/cordoned"

// Conditions of a NodePool that has a repair block. None of them affects its Ready condition.
const (
	// ConditionRepairReady is False while the block cannot be used, and names the field.
	ConditionRepairReady = "RepairReady"
	// ConditionRepairStorm is True while repairs proceed only on proof.
	ConditionRepairStorm = "RepairStorm"
	// ConditionLaunchBackoff is True while launches are held or narrowed.
	ConditionLaunchBackoff = "LaunchBackoff"
	// ConditionRepairPaused is True while a RepairPause covers the pool, and absent otherwise.
	ConditionRepairPaused = "RepairPaused"
	// ConditionRolloutHalted is True while a revision is blamed, and ConditionInstanceTypeAvoided while a type is. In a dry
	// run they are False then, and otherwise they are absent.
	ConditionRolloutHalted       = "RolloutHalted"
	ConditionInstanceTypeAvoided = "InstanceTypeAvoided"
	// ConditionInstanceMonitoring is False while InstanceHealthy cannot be kept, and absent otherwise.
	ConditionInstanceMonitoring = "InstanceMonitoring"
)

// ConditionNeedsRepair is True on a NodeClaim that is not well, and absent otherwise. Its reason is what happens next, and
// its message says what is wrong. It does not affect Ready.
const ConditionNeedsRepair = "NeedsRepair"

// PodNodeDraining is True on a protected pod while repair drains its node. Its message has the deadline, if there is one.
const PodNodeDraining corev1.PodConditionType = Group + "/NodeDraining"

// Reasons of PodNodeDraining.
const (
	DrainHasDeadline   = "Deadline"
	DrainHasNoDeadline = "NoDeadline"
)

// Conditions that the controller writes on a Node, from its first fault on.
const (
	// NodeInstanceHealthy is False while the cloud finds fault with the instance. Its reason is a fencing.Fault.
	NodeInstanceHealthy corev1.NodeConditionType = "InstanceHealthy"
	// NodeMaintenanceScheduled is True while the cloud has an event scheduled for the instance. Its message has the
	// event's code and time.
	NodeMaintenanceScheduled corev1.NodeConditionType = "MaintenanceScheduled"
	// NodePodsCanStart is False while a Ready node fails to start pods, and is itself to blame.
	NodePodsCanStart corev1.NodeConditionType = "PodsCanStart"
)

// Reasons of RepairReady, beside the pool's mode.
const (
	// RepairDefaulted: the pool has no block, and REPAIR_ALL_NODEPOOLS gives it the defaults.
	RepairDefaulted = "Defaulted"
	// RepairInvalid: the block cannot be used.
	RepairInvalid = "Invalid"
	// RepairSchemaMissing: the NodePool CRD has been replaced by one that drops the block.
	RepairSchemaMissing = "SchemaMissing"
	// RepairSchemaUnknown: the block is gone, and the schema that would say why cannot be read.
	RepairSchemaUnknown = "SchemaUnknown"
)

// Reasons of the events on NodeClaims and Nodes. A timeout's event has the timeout's TerminationReason.
// EventDraining is also written on protected pods.
const (
	EventUnhealthy          = "NodeUnhealthy"
	EventRecovered          = "NodeRecovered"
	EventSlowToStart        = "NodeSlowToStart"
	EventDryRun             = "RepairDryRun"
	EventBlocked            = "RepairBlocked"
	EventStarted            = "RepairStarted"
	EventPrewarming         = "RepairPrewarming"
	EventWaiting            = "RepairWaiting"
	EventCalledOff          = "RepairCalledOff"
	EventDraining           = "RepairDraining"
	EventOverride           = "RepairOverride"
	EventRebooting          = "RepairRebooting"
	EventFencing            = "RepairFencing"
	EventInstanceTerminated = "RepairInstanceTerminated"
	EventFenced             = "RepairFenced"
	EventPreserved          = "NodePreserved"
	EventTerminating        = "NodeTerminating"
	EventTerminationWaiting = "TerminationWaiting"
)

// Reasons of the events about claims whose local volumes went with a machine.
const (
	EventClaimStranded = "LocalVolumeStranded"
	EventClaimReleased = "LocalVolumeReleased"
)

// Reasons of the events on NodePools.
const (
	EventInvalid        = "RepairInvalid"
	EventStorm          = "RepairStorm"
	EventStormEnded     = "RepairStormEnded"
	EventBackoff        = "LaunchBackoff"
	EventBackoffLifted  = "LaunchBackoffLifted"
	EventPaused         = "RepairPaused"
	EventBlockRemoved   = "RepairBlockRemoved"
	EventRolloutHalted  = "RolloutHalted"
	EventRolloutResumed = "RolloutResumed"
	EventFellBack       = "RolloutFellBack"
	EventTypeAvoided    = "InstanceTypeAvoided"
	EventResumed        = "RepairResumed"
)
