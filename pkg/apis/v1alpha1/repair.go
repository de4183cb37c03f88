package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Duration is a length of time such as "90s" or "1h30m". It stays a string so that one bad value cannot make a whole
// list of NodePools unreadable.
type Duration string

// Never turns off a timeout that accepts it.
const Never Duration = "Never"

// Mode says whether repair acts, only reports, or is off.
type Mode string

// The modes of a repair block.
const (
	ModeEnabled  Mode = "Enabled"
	ModeDryRun   Mode = "DryRun"
	ModeDisabled Mode = "Disabled"
)

// Action is what happens to a node once a policy's toleration is spent.
type Action string

// The actions of a policy.
const (
	ActionReplace Action = "Replace"
	ActionReboot  Action = "Reboot"
	ActionIgnore  Action = "Ignore"
)

// Repair is a NodePool's spec.disruption.repair. An empty block opts in with every default.
type Repair struct {
	Mode                   Mode                `json:"mode,omitempty"`
	Policies               []Policy            `json:"policies,omitempty"`
	TerminationGracePeriod Duration            `json:"terminationGracePeriod,omitempty"`
	InitializationTimeout  Duration            `json:"initializationTimeout,omitempty"`
	RegistrationTimeout    Duration            `json:"registrationTimeout,omitempty"`
	StormThreshold         *intstr.IntOrString `json:"stormThreshold,omitempty"`
	Probation              Duration            `json:"probation,omitempty"`
	Backoff                *Backoff            `json:"backoff,omitempty"`
	Flapping               *Flapping           `json:"flapping,omitempty"`
	Preserve               *Preserve           `json:"preserve,omitempty"`
}

// Policy says what to do about one node condition.
type Policy struct {
	ConditionType          corev1.NodeConditionType `json:"conditionType"`
	ConditionStatus        corev1.ConditionStatus   `json:"conditionStatus"`
	ReasonRegex            string                   `json:"reasonRegex,omitempty"`
	Toleration             Duration                 `json:"toleration,omitempty"`
	Action                 Action                   `json:"action,omitempty"`
	TerminationGracePeriod Duration                 `json:"terminationGracePeriod,omitempty"`
	Priority               int32                    `json:"priority,omitempty"`
}

// Backoff paces launches after new nodes have failed.
type Backoff struct {
	Initial Duration `json:"initial,omitempty"`
	Max     Duration `json:"max,omitempty"`
}

// Flapping says when a condition that keeps changing counts as a fault.
type Flapping struct {
	Transitions *int32   `json:"transitions,omitempty"`
	Window      Duration `json:"window,omitempty"`
}

// Preserve keeps failed machines for someone to look at.
type Preserve struct {
	Nodes    int32    `json:"nodes,omitempty"`
	Duration Duration `json:"duration,omitempty"`
}
