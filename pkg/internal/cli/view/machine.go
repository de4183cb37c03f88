// Package view holds each command's answer, and draws it. The JSON of these types is a public contract: fields may be
// added, and never renamed or given another meaning.
package view

import (
	"cmp"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Machine identifies a node, live or gone.
type Machine struct {
	Node         string `json:"node,omitempty"`
	NodeClaim    string `json:"nodeClaim,omitempty"`
	NodePool     string `json:"nodePool,omitempty"`
	ProviderID   string `json:"providerID,omitempty"`
	ImageID      string `json:"imageID,omitempty"`
	InstanceType string `json:"instanceType,omitempty"`
	Zone         string `json:"zone,omitempty"`
	CapacityType string `json:"capacityType,omitempty"`
}

// Name is the most familiar name that the machine has.
func (m Machine) Name() string { return cmp.Or(m.Node, m.NodeClaim, record.InstanceID(m.ProviderID)) }

// Live identifies a machine that still has its NodeClaim.
func Live(m machine.Machine) Machine {
	claim, node := m.Claim, m.Claim.Status.NodeName
	if m.Node != nil {
		node = m.Node.Name
	}
	return Machine{
		Node: clean(node), NodeClaim: claim.Name, NodePool: m.PoolName(), ProviderID: clean(claim.Status.ProviderID),
		ImageID: clean(claim.Status.ImageID), InstanceType: claim.Labels[corev1.LabelInstanceTypeStable], Zone: m.Zone(),
		CapacityType: claim.Labels[v1.CapacityTypeLabelKey],
	}
}

// Recorded identifies the machine of a record.
func Recorded(r *v1alpha1.NodeTermination) Machine {
	s := &r.Spec
	return Machine{
		Node: clean(s.Node), NodeClaim: clean(s.NodeClaim), NodePool: clean(s.NodePool), ProviderID: clean(s.ProviderID),
		ImageID: clean(s.ImageID), InstanceType: clean(s.InstanceType), Zone: clean(s.Zone), CapacityType: clean(s.CapacityType),
	}
}

// Ending is why a machine was ended.
type Ending struct {
	// Record names the NodeTermination, if there is one.
	Record    string    `json:"record,omitempty"`
	Time      time.Time `json:"time"`
	Reason    string    `json:"reason"`
	Detail    string    `json:"detail,omitempty"`
	Initiator string    `json:"initiator,omitempty"`
}

func endingOf(r *v1alpha1.NodeTermination) Ending {
	s := &r.Spec
	return Ending{Record: r.Name, Time: instant(s.Time.Time), Reason: clean(string(s.Reason)), Detail: quote(s.Detail), Initiator: clean(s.Initiator)}
}

// clean is for JSON too, which leaves some control characters unescaped.
func clean(s string) string { return text.Clean(s, text.Message) }

// quote is for a text that may hold a machine's words. An earlier version stored those unmasked.
func quote(s string) string { return text.Outside(s, text.Message) }

func cleanAll(items []string) []string {
	return lo.Map(items, func(item string, _ int) string { return clean(item) })
}

func instant(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

// History answers `history`.
type History struct {
	Terminations []Termination `json:"terminations"`
}

// Termination sums up one record.
type Termination struct {
	Machine
	Ending
	AgeSeconds int64 `json:"ageSeconds"`
	PodCount   int32 `json:"podCount"`
}

// Terminations sums up records, in their order.
func Terminations(records []*v1alpha1.NodeTermination) []Termination {
	return lo.Map(records, func(r *v1alpha1.NodeTermination, _ int) Termination {
		return Termination{Machine: Recorded(r), Ending: endingOf(r), AgeSeconds: int64(r.Spec.Age.Seconds()), PodCount: r.Spec.PodCount}
	})
}

// Draw writes the history for people.
func (h History) Draw(s *screen.Screen) {
	if len(h.Terminations) == 0 {
		s.Line("", "No recorded termination matches.")
	}
	header := []string{"TIME", "NODE", "NODEPOOL", "REASON", "LIVED", "+INITIATOR", "+PODS", "+NODECLAIM", "+INSTANCE", "+TYPE", "+ZONE", "+IMAGE", "DETAIL"}
	s.Table(header, lo.Map(h.Terminations, func(t Termination, _ int) []screen.Cell {
		return screen.Cells(text.Time(t.Time), t.Name(), t.NodePool, t.Reason, seconds(t.AgeSeconds), t.Initiator, fmt.Sprint(t.PodCount),
			t.NodeClaim, record.InstanceID(t.ProviderID), t.InstanceType, t.Zone, t.ImageID, text.Clean(t.Detail, s.Limit(80, text.Message)))
	}))
}
