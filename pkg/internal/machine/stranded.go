package machine

import (
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// MaxStranded bounds a pool's list of stranded claims.
const MaxStranded = 200

// Stranded is a local claim of an instance whose end the cloud has confirmed.
type Stranded struct {
	LocalClaim
	Pool       string      `json:"nodePool"`
	Node       string      `json:"node"`
	ProviderID string      `json:"providerID"`
	Since      metav1.Time `json:"since"`
	// Names are those that the Node went by.
	Names []string `json:"names"`
	// Pod is the StatefulSet's pod that uses the claim. It must go too, for a new claim to be made.
	Pod string `json:"pod,omitempty"`
}

// Command frees the claim. It does not wait, as kubectl can hang if the owner brings the same names back at once.
func (s Stranded) Command() string {
	words := []string{"kubectl delete --ignore-not-found --wait=false -n", s.Namespace, "pvc/" + s.Name, lo.Ternary(s.Pod == "", "", "pod/"+s.Pod)}
	return text.Clean(strings.Join(words, " "), text.Message)
}

// Describe says what happened, and what to do.
func (s Stranded) Describe() string {
	return text.Clean(fmt.Sprintf("The claim %s is stranded: its local volume went with the node %s at %s. To free it, run `%s`",
		s.Key(), s.Node, text.Time(s.Since.Time), s.Command()), text.Message)
}

// IsStateful reports whether the pod's owner brings it back under the same name, with new claims if it has none.
func IsStateful(pod *corev1.Pod) bool {
	return lo.FromPtr(metav1.GetControllerOfNoCopy(pod)).Kind == "StatefulSet"
}

// StatefulPod names the first such pod, if there is one.
func StatefulPod(pods []*corev1.Pod) string {
	return lo.FindOrElse(pods, &corev1.Pod{}, IsStateful).Name
}
