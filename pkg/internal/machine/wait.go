package machine

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
)

// WaitOf is an annotation of a NodeClaim. It holds what the controller alone can see, for the plan and for `status`.
const WaitOf annotation.Key[Wait] = v1alpha1.WaitingAnnotationKey

// Awaited is what a machine's removal waits for.
type Awaited string

// What a removal can wait for.
const (
	// AwaitPods: a drain or a fence has pods left.
	AwaitPods Awaited = "Pods"
	// AwaitVolumes: VolumeAttachments are left.
	AwaitVolumes Awaited = "Volumes"
	// AwaitCloud: the cloud refuses to terminate the instance.
	AwaitCloud Awaited = "Cloud"
	// AwaitShutdown: the cloud has accepted the termination, and not finished it.
	AwaitShutdown Awaited = "Shutdown"
	// AwaitConfirmation: the cloud cannot find the instance, which may be a mistake.
	AwaitConfirmation Awaited = "Confirmation"
	// AwaitAPIServer: the API server refuses a write.
	AwaitAPIServer Awaited = "APIServer"
)

// Wait is what a machine's removal waits for.
type Wait struct {
	For Awaited `json:"for,omitempty"`
	// Blockers are the first few pods or VolumeAttachments, and More counts the rest.
	Blockers []Blocker `json:"blockers,omitempty"`
	More     int       `json:"more,omitempty"`
	// Error is the refusal, in the words of the cloud or the API server.
	Error    string           `json:"error,omitempty"`
	Shutdown fencing.Shutdown `json:"shutdown,omitempty"`
	// Until is unset if nothing bounds the wait.
	Until metav1.Time `json:"until,omitzero"`
}

// Blocker is a pod or VolumeAttachment that is still there. With nothing but a name, it is on its way out.
type Blocker struct {
	Name         string   `json:"name"`
	DoNotDisrupt bool     `json:"doNotDisrupt,omitempty"`
	Budgets      []string `json:"budgets,omitempty"`
	// Denied is the API server's refusal to evict or delete the pod.
	Denied string `json:"denied,omitempty"`
}

// WaitFor returns a wait for those objects, bounded in size.
func WaitFor(awaited Awaited, blockers []Blocker, until time.Time) Wait {
	const shown = 3
	if len(blockers) == 0 {
		return Wait{}
	}
	// A refusal first, as it needs a person.
	slices.SortFunc(blockers, func(a, b Blocker) int { return cmp.Or(cmp.Compare(b.Denied, a.Denied), cmp.Compare(a.Name, b.Name)) })
	return Wait{For: awaited, Blockers: lo.Slice(blockers, 0, shown), More: max(len(blockers)-shown, 0), Until: metav1.NewTime(until)}
}

// WaitForVolumes is WaitFor for VolumeAttachments.
func WaitForVolumes(attachments []*storagev1.VolumeAttachment, until time.Time) Wait {
	return WaitFor(AwaitVolumes, lo.Map(attachments, func(a *storagev1.VolumeAttachment, _ int) Blocker { return Blocker{Name: a.Name} }), until)
}
