package machine

import (
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// LocalClaim is a PersistentVolumeClaim whose volume only one node can reach.
type LocalClaim struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Volume    string    `json:"volume"`
}

// Key names the claim.
func (c LocalClaim) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.Name}
}

// ClaimNames lists the claims for people.
func ClaimNames(claims []LocalClaim) []string {
	return lo.Map(claims, func(c LocalClaim, _ int) string { return c.Key().String() })
}

// ClaimsOf names the claims that a pod mounts, other than those of its ephemeral volumes.
func ClaimsOf(pod *corev1.Pod) []string {
	return lo.FilterMap(pod.Spec.Volumes, func(v corev1.Volume, _ int) (string, bool) {
		if v.PersistentVolumeClaim == nil {
			return "", false
		}
		return pod.Namespace + "/" + v.PersistentVolumeClaim.ClaimName, true
	})
}

// Names returns what a Node, and no other at the same time, goes by.
func Names(node *corev1.Node) []string {
	_, instance := path.Split(node.Spec.ProviderID)
	return lo.Uniq(lo.Compact([]string{node.Name, node.Labels[corev1.LabelHostname], instance}))
}

// Pins returns the values that a volume's affinity insists on. A local volume has one of its Node's Names among them.
func Pins(volume *corev1.PersistentVolume) []string {
	return lo.Uniq(lo.FlatMap(terms(volume), func(term corev1.NodeSelectorTerm, _ int) []string {
		return lo.Compact(lo.Map(slices.Concat(term.MatchExpressions, term.MatchFields), func(r corev1.NodeSelectorRequirement, _ int) string { return pin(r) }))
	}))
}

func terms(volume *corev1.PersistentVolume) []corev1.NodeSelectorTerm {
	return lo.FromPtr(lo.FromPtr(volume.Spec.NodeAffinity).Required).NodeSelectorTerms
}

func pin(r corev1.NodeSelectorRequirement) string {
	if r.Operator != corev1.NodeSelectorOpIn || len(lo.Uniq(r.Values)) != 1 {
		return ""
	}
	return r.Values[0]
}

// Storage is what LocalClaims asks about the rest of the cluster.
type Storage interface {
	// Pinned returns the volumes that have the value among their Pins.
	Pinned(value string) []*corev1.PersistentVolume
	// Claim returns nil if there is none.
	Claim(key types.NamespacedName) *corev1.PersistentVolumeClaim
	// Labelled returns the Nodes that have the label.
	Labelled(key, value string) []*corev1.Node
}

// LocalClaims returns, by name, the bound claims whose volumes only this Node can reach.
func LocalClaims(node *corev1.Node, storage Storage) (claims []LocalClaim) {
	for _, volume := range lo.FlatMap(Names(node), func(name string, _ int) []*corev1.PersistentVolume { return storage.Pinned(name) }) {
		ref := volume.Spec.ClaimRef
		if ref == nil || !lo.EveryBy(terms(volume), func(term corev1.NodeSelectorTerm) bool { return onlyFor(node, term, storage) }) {
			continue
		}
		local := LocalClaim{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID, Volume: volume.Name}
		if claim := storage.Claim(local.Key()); claim != nil && claim.UID == ref.UID && claim.Spec.VolumeName == volume.Name && !ephemeral(claim) {
			claims = append(claims, local)
		}
	}
	slices.SortFunc(claims, func(a, b LocalClaim) int { return strings.Compare(a.Key().String(), b.Key().String()) })
	return slices.Compact(claims)
}

// onlyFor reports whether the term allows that Node and no other. That one Node has a label today does not make it the
// Node's own, as a zone may have one node in it. So the label's value must name the Node.
func onlyFor(node *corev1.Node, term corev1.NodeSelectorTerm, storage Storage) bool {
	byLabel := func(r corev1.NodeSelectorRequirement) bool {
		labelled := node.Labels == nil || node.Labels[r.Key] == pin(r) // a former Node's labels are not known
		return slices.Contains(Names(node), pin(r)) && labelled &&
			lo.EveryBy(storage.Labelled(r.Key, pin(r)), func(other *corev1.Node) bool { return other.Spec.ProviderID == node.Spec.ProviderID })
	}
	byName := func(r corev1.NodeSelectorRequirement) bool {
		return r.Key == metav1.ObjectNameField && pin(r) == node.Name
	}
	return slices.ContainsFunc(term.MatchExpressions, byLabel) || slices.ContainsFunc(term.MatchFields, byName)
}

// ephemeral reports whether the claim dies with its pod.
func ephemeral(claim *corev1.PersistentVolumeClaim) bool {
	owner := metav1.GetControllerOfNoCopy(claim)
	return owner != nil && owner.APIVersion == "v1" && owner.Kind == "Pod"
}
