package kubelet

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// ViolationKind is a way of putting data at risk.
type ViolationKind string

const (
	// DoubleWriter is a pod that started on a volume that another machine still writes.
	DoubleWriter ViolationKind = "DoubleWriter"
	// EarlyPodDeletion is a pod that left the API while a cut-off machine, not yet terminated, still ran it.
	EarlyPodDeletion ViolationKind = "EarlyPodDeletion"
	// EarlyDetach is a volume that was released while a cut-off machine, not yet terminated, still wrote it.
	EarlyDetach ViolationKind = "EarlyDetach"
)

// Violation is one unsafe thing that happened.
type Violation struct {
	Time time.Time
	Kind ViolationKind
	// Node is the machine that still ran the pod or wrote the volume.
	Node    string
	Message string
}

func (v Violation) String() string { return fmt.Sprintf("%s: %s", v.Kind, v.Message) }

// Violations returns everything unsafe since the start or the last Reset, oldest first.
func (f *Fleet) Violations() []Violation {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.violations)
}

// checkWriters needs the lock.
func (f *Fleet) checkWriters(starter *Machine, pod *corev1.Pod, volumes []string) {
	for _, volume := range volumes {
		for _, m := range f.machines {
			if m != starter && m.writes(volume) {
				f.violate(DoubleWriter, m, fmt.Sprintf("pod %s started writing %s on %s", pod.Name, volume, starter.Instance.NodeName))
			}
		}
	}
}

func (f *Fleet) checkPodDeletion(pod *corev1.Pod) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.byKey[pod.Spec.NodeName]; m != nil && m.cutOff() {
		if _, ok := m.running[pod.UID]; ok {
			f.violate(EarlyPodDeletion, m, fmt.Sprintf("pod %s was force-deleted", pod.Name))
		}
	}
}

func (f *Fleet) checkDetach(a *storagev1.VolumeAttachment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.byKey[a.Spec.NodeName]; m != nil && m.cutOff() && m.writes(volumeOf(a)) {
		f.violate(EarlyDetach, m, fmt.Sprintf("volume %s was detached", volumeOf(a)))
	}
}

// violate needs the lock.
func (f *Fleet) violate(kind ViolationKind, m *Machine, what string) {
	node := m.Instance.NodeName
	v := Violation{time.Now(), kind, node, fmt.Sprintf("%s while still in use on %s", what, node)}
	f.violations = append(f.violations, v)
	f.journal.Addf("violation", "%s", v)
}
