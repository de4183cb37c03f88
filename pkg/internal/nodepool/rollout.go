package nodepool

import (
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

// Target is what a pool launches now.
type Target struct {
	// Template and Class are the hashes by which Karpenter finds drift.
	Template string          `json:"template"`
	Class    string          `json:"class,omitempty"`
	Images   []fencing.Image `json:"images,omitempty"`
	// Pin and PinTerm are as fencing.Images gives them.
	Pin     string `json:"pin,omitempty"`
	PinTerm string `json:"pinTerm,omitempty"`
}

// ClassHashKey returns the annotation in which a provider keeps the hash of a NodeClass, on it and on its NodeClaims.
func ClassHashKey(ref *v1.NodeClassReference) string {
	return lo.FromPtr(ref).Group + "/" + strings.ToLower(lo.FromPtr(ref).Kind) + "-hash"
}

// ClassOf returns the hash of the NodeClass that a NodeClaim was made from.
func ClassOf(claim *v1.NodeClaim) string {
	return claim.Annotations[ClassHashKey(claim.Spec.NodeClassRef)]
}

// RevisionOf returns the key of what a NodeClaim was made from.
func (t *Target) RevisionOf(claim *v1.NodeClaim) Key {
	made := Target{Template: claim.Annotations[v1.NodePoolHashAnnotationKey], Class: ClassOf(claim)}
	if t != nil && len(t.Images) == 0 { // the provider does not say what its images are
		return made.Revision("")
	}
	return made.Revision(claim.Status.ImageID)
}

// Revision returns the key of the machines that get that image now.
func (t *Target) Revision(image string) Key {
	return ByRevision.Key(strings.TrimPrefix(fmt.Sprintf("%s/%08x", image, crc32.ChecksumIEEE([]byte(t.Template+"/"+t.Class))), "/"))
}

// ImageFor returns the image that a machine with those labels would get now, or nothing.
func (t *Target) ImageFor(labels map[string]string) string {
	own := scheduling.NewLabelRequirements(labels)
	image, _ := lo.Find(t.Images, func(image fencing.Image) bool {
		return own.IsCompatible(scheduling.NewNodeSelectorRequirements(image.Requirements...))
	})
	return image.ID
}

// PinCommand returns the command that selects the images as they are, but for those swaps.
func (t *Target) PinCommand(instead map[string]string) string {
	terms := lo.UniqMap(t.Images, func(image fencing.Image, _ int) string {
		return strings.ReplaceAll(t.PinTerm, "$image", lo.ValueOr(instead, image.ID, image.ID))
	})
	return strings.ReplaceAll(t.Pin, "$images", strings.Join(terms, ","))
}

// Rollout is a pool's move to its Target.
type Rollout struct {
	// Target is stored for the command line, which does not know the provider's NodeClass.
	Target *Target `json:"target"`
	// Wave is the whole pool's. Each revision has its own too, so that one architecture's proofs do not vouch for another.
	Wave      Wave             `json:"wave,omitzero"`
	Revisions map[Key]Revision `json:"revisions,omitempty"`
	// Leaving names the NodeClaims that drift has deleted, and that the waves have counted already.
	Leaving []string `json:"leaving,omitempty"`
}

// Wave is how many nodes drift has taken that proofs must pay for, and when it took the last.
type Wave struct {
	Taken   int         `json:"taken,omitempty"`
	TakenAt metav1.Time `json:"takenAt,omitzero"`
}

// Revision is one of those that a Target stands for. There is one for each image.
type Revision struct {
	Image string `json:"image,omitempty"`
	// Before is the last image that was proven on such machines.
	Before string `json:"before,omitempty"`
	Wave   Wave   `json:"wave,omitzero"`
	Halt
	// FallsBack is set while new machines get Before.
	FallsBack bool `json:"fallsBack,omitempty"`
}

// Halt is when a revision was blamed, and why. It is zero if it is not.
type Halt struct {
	HaltedAt metav1.Time `json:"haltedAt,omitzero"`
	Evidence string      `json:"evidence,omitempty"`
	// Stillborn is set if all that failed were launches that never served.
	Stillborn bool `json:"stillborn,omitempty"`
}

// Halted reports whether one of its revisions is blamed. It may be asked of nil.
func (r *Rollout) Halted() bool {
	return r != nil && lo.SomeBy(lo.Values(r.Revisions), func(revision Revision) bool { return !revision.HaltedAt.IsZero() })
}

// ProvenBefore returns what was to take the place of that image, if it is blamed. An edit of the NodeClass does not change it.
func (r *Rollout) ProvenBefore(image string) string {
	blamed, _ := lo.Find(lo.Values(r.Revisions), func(revision Revision) bool { return revision.Image == image && !revision.HaltedAt.IsZero() })
	return blamed.Before
}

// Halted reports whether the pool's drift and consolidation are stopped.
func (p *Pool) Halted() bool { return p.Guarded() && p.State.Rollout.Halted() }

// InWaves reports whether repair paces the pool's drift.
func (p *Pool) InWaves() bool { return p.Enabled() && p.Config.Soak > 0 }

// Fallbacks returns the image to launch in place of each that is blamed.
func (p *Pool) Fallbacks() map[string]string {
	if !p.Halted() {
		return nil
	}
	return lo.FilterSliceToMap(lo.Values(p.State.Rollout.Revisions), func(r Revision) (string, string, bool) { return r.Image, r.Before, r.FallsBack })
}

// AvoidedTypes returns the instance types that launches keep away from.
func (p *Pool) AvoidedTypes() []string {
	if !p.Enabled() {
		return nil
	}
	return p.State.Avoided
}
