package kubelet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// IgnoresSIGTERMAnnotation set to "true" makes a pod run to the end of its grace period. Others stop at once.
const IgnoresSIGTERMAnnotation = "simulator/ignores-sigterm"

// UnkillableAnnotation set to "true" makes a pod run until its machine ends, like a process that is stuck in the kernel.
const UnkillableAnnotation = "simulator/unkillable"

// HangsNodeAnnotation set to a duration makes a pod hang each machine on which it has run for that long, counted from
// when the node has initialized.
const HangsNodeAnnotation = "simulator/hangs-node-after"

// syncPods stops the pods that should no longer run, starts those that can, and returns the volumes in use.
func (k *kubelet) syncPods(ctx context.Context, node *corev1.Node) (sets.Set[corev1.UniqueVolumeName], error) {
	pods, err := k.fleet.podsOn(k.Instance.NodeName)
	if err != nil {
		return sets.New(node.Status.VolumesInUse...), err
	}
	wanted := sets.New[types.UID]()
	for _, pod := range pods {
		if shouldRun(pod) {
			wanted.Insert(pod.UID)
		}
	}
	if !k.stopAllBut(wanted) {
		return sets.New(node.Status.VolumesInUse...), nil
	}

	inUse := sets.New[corev1.UniqueVolumeName]()
	var errs []error
	for _, pod := range pods {
		if !wanted.Has(pod.UID) {
			errs = append(errs, k.confirmDeletion(ctx, pod))
			continue
		}
		volumes, err := k.fleet.volumesOf(pod)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		mounted := true
		for _, volume := range volumes {
			if local, here := k.findDisk(volume); local {
				mounted = mounted && here
				continue
			}
			// A kubelet claims a volume before it mounts it, so that it is not detached in between.
			name := uniqueName(volume)
			inUse.Insert(name)
			mounted = mounted && k.attached(volume) && slices.Contains(node.Status.VolumesInUse, name) &&
				slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == name })
		}
		if mounted {
			if refused, err := k.refuses(ctx, pod); refused {
				errs = append(errs, err)
				continue
			}
		}
		if mounted && pod.DeletionTimestamp == nil && k.start(pod, volumes) {
			k.armHang(pod, node)
			errs = append(errs, k.postRunning(ctx, pod))
		} else if !mounted && pod.Status.StartTime == nil {
			errs = append(errs, k.postWaiting(ctx, pod))
		}
	}
	return inUse, errors.Join(errs...)
}

func (k *kubelet) armHang(pod *corev1.Pod, node *corev1.Node) {
	value, hangs := pod.Annotations[HangsNodeAnnotation]
	if !hangs || k.armed.Has(pod.UID) || node.Labels[karpv1.NodeInitializedLabelKey] != "true" {
		return
	}
	k.armed.Insert(pod.UID)
	after, err := time.ParseDuration(value)
	if err != nil {
		k.note(HangsNodeAnnotation + " must be a duration, not " + value)
		return
	}
	time.AfterFunc(after, func() {
		if k.fleet.Running(pod) == k.Machine {
			k.Hang()
		}
	})
}

func shouldRun(pod *corev1.Pod) bool {
	if finished(pod) {
		return false
	}
	return pod.DeletionTimestamp == nil || pod.Annotations[UnkillableAnnotation] == "true" ||
		pod.Annotations[IgnoresSIGTERMAnnotation] == "true" && time.Now().Before(pod.DeletionTimestamp.Time)
}

// stopAllBut reports false, and stops nothing, if the runtime is down or the kubelet was cut off since the sync began.
func (m *Machine) stopAllBut(wanted sets.Set[types.UID]) bool {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	if !m.connected() || m.runtimeDown {
		return false
	}
	for uid, pod := range m.running {
		if !wanted.Has(uid) {
			delete(m.running, uid)
			m.notePod("stopped", pod)
		}
	}
	return true
}

// start runs the pod unless it runs already. It reports false if the kubelet was cut off since the sync began.
func (m *Machine) start(pod *corev1.Pod, volumes []string) bool {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	if !m.connected() {
		return false
	}
	if _, ok := m.running[pod.UID]; !ok {
		m.fleet.checkWriters(m, pod, volumes)
		m.running[pod.UID] = runningPod{client.ObjectKeyFromObject(pod), volumes}
		m.notePod("started", m.running[pod.UID])
	}
	return true
}

// confirmDeletion gives a stopped pod its terminal phase, and only then lets it leave the API.
func (k *kubelet) confirmDeletion(ctx context.Context, pod *corev1.Pod) error {
	if !finished(pod) {
		if err := k.postStopped(ctx, pod); err != nil {
			return err
		}
	}
	if grace := pod.DeletionGracePeriodSeconds; grace == nil || *grace == 0 {
		return nil
	}
	return client.IgnoreNotFound(k.fleet.kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      &metav1.Preconditions{UID: &pod.UID},
	}))
}

// volumesOf returns the names of a pod's PersistentVolumes, which are also their handles in the driver.
func (f *Fleet) volumesOf(pod *corev1.Pod) ([]string, error) {
	var volumes []string
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := f.claims.PersistentVolumeClaims(pod.Namespace).Get(v.PersistentVolumeClaim.ClaimName)
		if err != nil {
			return nil, err
		}
		if claim.Spec.VolumeName == "" {
			return nil, fmt.Errorf("claim %s is not bound yet", claim.Name)
		}
		volumes = append(volumes, claim.Spec.VolumeName)
	}
	return volumes, nil
}
