package histories_test

import (
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// This file is the life of pods. A plain workload may have a killer beside it, in place of one replica.

const killer = "killer"

func kills(pod *corev1.Pod) bool { return pod != nil && pod.OwnerReferences[0].Name == killer }

// replenish makes a pod for each one that is missing.
func (c *cluster) replenish(p *pool) {
	if p.Owner != plain {
		c.replenishReplicas(p)
		return
	}
	for range c.pending(p) - len(p.waiting) {
		p.waiting = append(p.waiting, c.newPod(p))
	}
}

func (c *cluster) newPod(p *pool) *corev1.Pod {
	c.version++
	missing := p.killsAfter > 0 && !slices.ContainsFunc(p.waiting, kills) && c.count(p, func(m *host) bool { return kills(m.pod) }) == 0
	id := strconv.Itoa(c.version)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: p.Name, Name: "pod-" + id, UID: types.UID(id), CreationTimestamp: metav1.NewTime(c.now),
		OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: lo.Ternary(missing, killer, "web"), Controller: new(true)}},
	}}
	p.protect(pod)
	return pod
}

// schedule gives an empty machine the pod that has waited longest, of those that it can run.
func (c *cluster) schedule(m *host) {
	p := m.pool
	if m.pod != nil || len(p.waiting) == 0 || !m.room() {
		return
	}
	if i := slices.IndexFunc(p.waiting, func(pod *corev1.Pod) bool { return c.suits(pod, m) }); i >= 0 {
		c.bind(m, p.waiting[i].DeepCopy())
		p.waiting = slices.Delete(p.waiting, i, i+1)
	}
}

// squat gives the machine the pod that has waited longest, or else one too many, whether or not it has room.
func (c *cluster) squat(m *host) {
	p := m.pool
	if len(p.waiting) == 0 {
		p.waiting = append(p.waiting, c.newPod(p))
	}
	c.bind(m, p.waiting[0].DeepCopy())
	p.waiting = p.waiting[1:]
}

func (c *cluster) bind(m *host, pod *corev1.Pod) {
	p := m.pool
	pod.Spec.NodeName, pod.Status.StartTime = m.Node.Name, new(metav1.NewTime(c.now))
	c.putPod(m, pod)
	m.volume = &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: m.Claim.Name, UID: pod.UID}, Spec: storagev1.VolumeAttachmentSpec{NodeName: m.Node.Name},
	}
	if p.Owner != plain {
		m.podStartsAt = c.now.Add(startTime)
	}
	if p.Local && m.disk == nil {
		m.disk = c.newDisk(m)
	}
	if kills(pod) {
		m.killedAt = c.now.Add(p.killsAfter)
	}
}

// putPod also lets the drains know that may wait for this pod.
func (c *cluster) putPod(m *host, pod *corev1.Pod) {
	m.pod = pod
	c.touch(m)
	for _, o := range c.machines {
		if o.pool == m.pool && o.pool.Spares != noPDB && o.Deleting() {
			c.touch(o)
		}
	}
}

// evict asks politely, and reports whether the pod was deleted.
func (c *cluster) evict(m *host) bool {
	if m.pod == nil || m.pod.DeletionTimestamp != nil || m.pool.Protected || !c.spared(m) {
		return false
	}
	c.deletePod(m, m.pool.grace())
	return true
}

func (c *cluster) evictForRepair(m *host) {
	if c.evict(m) {
		c.noteTaken(m)
	}
}

// deletePod can only shorten the grace period of a pod that is deleted already.
func (c *cluster) deletePod(m *host, grace time.Duration) {
	if m.pod.DeletionTimestamp == nil {
		m.podDeletedAt = c.now
	} else if int64(grace.Seconds()) >= lo.FromPtr(m.pod.DeletionGracePeriodSeconds) {
		return
	}
	pod := m.pod.DeepCopy()
	pod.DeletionTimestamp = new(metav1.NewTime(lo.Latest(c.now, m.podDeletedAt.Add(grace))))
	pod.DeletionGracePeriodSeconds = new(int64(grace.Seconds()))
	c.putPod(m, pod)
}

// podEvictedAt is when Kubernetes deletes the pod for the taint of a node that is not Ready, or zero.
func (m *host) podEvictedAt() time.Time {
	if m.pod == nil || !m.pool.Evicted || m.status(corev1.NodeReady) == corev1.ConditionTrue {
		return time.Time{}
	}
	return m.badSince[corev1.NodeReady].Add(toleration)
}

// settlePod has a live kubelet stop a deleted pod and unmount its volume. Without one, a volume is detached only from
// a Node that is out of service or gone.
func (c *cluster) settlePod(m *host, cutOff bool) {
	if at := m.podEvictedAt(); !at.IsZero() && !at.After(c.now) {
		c.deletePod(m, m.pool.grace())
	}
	if m.pod != nil && (m.Node == nil || !cutOff && m.podHasStopped(c.now)) {
		c.putPod(m, nil)
	}
	if m.volume != nil && m.pod == nil && (!cutOff || m.Node == nil || outOfService(m.Node)) {
		m.volume = nil
		c.touch(m)
	}
}

func (m *host) podHasStopped(now time.Time) bool {
	if m.pod.DeletionTimestamp == nil || m.pod.DeletionTimestamp.After(now) {
		return false
	}
	// A stubborn pod hangs only on a machine that is on its way out, where nothing but the machine's end stops it.
	return !m.pool.Stubborn || !m.Deleting()
}

func outOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}
