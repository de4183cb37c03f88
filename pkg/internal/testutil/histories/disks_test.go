package histories_test

import (
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file is local volumes. Once a disk's machine has gone, a person deletes its claim, unless repair has.

// disk is a local volume, named after its machine, and the claim that is bound to it.
type disk struct {
	ordinal int
	volume  *corev1.PersistentVolume
	claim   *corev1.PersistentVolumeClaim
}

func claimName(ordinal int) string { return "data-" + strconv.Itoa(ordinal) }

func (c *cluster) newDisk(m *host) *disk {
	d := &disk{ordinal: ordinalOf(m.pod)}
	d.claim = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: m.pool.Name, Name: claimName(d.ordinal), UID: "claim-" + m.Claim.UID}}
	d.claim.Spec.VolumeName = m.Claim.Name
	d.volume = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: m.Claim.Name, CreationTimestamp: metav1.NewTime(c.now)}}
	d.volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: d.claim.Namespace, Name: d.claim.Name, UID: d.claim.UID}
	here := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{m.Node.Name}}
	d.volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{here}}},
	}}
	return d
}

// holder returns the machine whose disk the claim is bound to, or nil.
func (c *cluster) holder(claim client.ObjectKey) *host {
	return lo.FindOrElse(c.machines, nil, func(m *host) bool {
		return m.disk != nil && !m.gone && client.ObjectKeyFromObject(m.disk.claim) == claim
	})
}

// pinnedTo returns the only machine that can run the pod, or nil if any can.
func (c *cluster) pinnedTo(pod *corev1.Pod) *host {
	if len(pod.Spec.Volumes) == 0 {
		return nil
	}
	return c.holder(client.ObjectKey{Namespace: pod.Namespace, Name: claimName(ordinalOf(pod))})
}

// suits reports whether the pod may run on the machine, which has room for one disk.
func (c *cluster) suits(pod *corev1.Pod, m *host) bool {
	if m.disk != nil {
		return m.disk.ordinal == ordinalOf(pod)
	}
	return c.pinnedTo(pod) == nil
}

// keepsDisk reports whether the machine has a disk that repair may not destroy.
func (m *host) keepsDisk() bool {
	return m.disk != nil && !m.pool.Release && !m.requested() && !m.ended
}

func (c *cluster) checkDisk(m *host, how string) {
	if m.keepsDisk() {
		c.violate(disksKept, m.Claim.Name+" has a local volume, and "+how)
	}
}

// deleteDisk is the deletion of a claim by repair.
func (c *cluster) deleteDisk(m *host) {
	if !m.pool.Release || !m.ended {
		c.violate(disksKept, "the claim on "+m.Claim.Name+" is deleted")
	}
	m.disk = nil
	c.touch(m)
}
