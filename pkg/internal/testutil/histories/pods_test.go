package histories_test

import (
	"slices"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// This file is the life of pods. Each pool has two workloads: one with every replica but the killer, and the killer.

const killer = "killer"

func kills(pod *corev1.Pod) bool { return pod != nil && pod.OwnerReferences[0].Name == killer }

// replenish makes a pod for each one that is missing.
func (c *cluster) replenish(p *pool) {
	for range c.pending(p) - len(p.waiting) {
		p.waiting = append(p.waiting, c.newPod(p))
	}
}

func (c *cluster) newPod(p *pool) *corev1.Pod {
	c.version++
	missing := p.killsAfter > 0 && !slices.ContainsFunc(p.waiting, kills) && c.count(p, func(m *host) bool { return kills(m.pod) }) == 0
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: p.Name, UID: types.UID(strconv.Itoa(c.version)), CreationTimestamp: metav1.NewTime(c.now),
		OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: lo.Ternary(missing, killer, "web"), Controller: new(true)}},
	}}
}

// bind gives the machine the pod that has waited longest, or else one too many.
func (c *cluster) bind(m *host) {
	p := m.pool
	if len(p.waiting) == 0 {
		p.waiting = append(p.waiting, c.newPod(p))
	}
	m.pod, p.waiting, p.lastPlacement = p.waiting[0].DeepCopy(), p.waiting[1:], c.now
	m.pod.Name, m.pod.Spec.NodeName, m.pod.Status.StartTime = m.Claim.Name, m.Node.Name, new(metav1.NewTime(c.now))
	m.volume = &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: m.pod.Name, UID: m.pod.UID}, Spec: storagev1.VolumeAttachmentSpec{NodeName: m.Node.Name},
	}
	if kills(m.pod) {
		m.killedAt = c.now.Add(p.killsAfter)
	}
	c.touch(m)
}

func (c *cluster) evict(m *host) {
	if m.pod != nil && m.pod.DeletionTimestamp.IsZero() {
		m.pod = m.pod.DeepCopy()
		m.pod.DeletionTimestamp = new(metav1.NewTime(c.now.Add(stopTime)))
		c.touch(m)
	}
}

// settlePod has a live kubelet stop an evicted pod and unmount its volume. Without one, a volume is detached only from
// a Node that is out of service or gone.
func (c *cluster) settlePod(m *host, cutOff bool) {
	if m.pod != nil && (m.Node == nil || !cutOff && !m.pod.DeletionTimestamp.IsZero() && !m.pod.DeletionTimestamp.After(c.now)) {
		m.pod = nil
		c.touch(m)
	}
	if m.volume != nil && m.pod == nil && (!cutOff || m.Node == nil || outOfService(m.Node)) {
		m.volume = nil
		c.touch(m)
	}
}

func outOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}
