package kubelet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// Driver is the name of the simulated CSI driver.
	Driver = "disk.simulator.test"
	// AnyZoneClass is the StorageClass whose volumes attach in any zone.
	AnyZoneClass = "any-zone"
	// ZonalClass is the StorageClass whose volumes stay in the zone of their first pod, as on EBS.
	ZonalClass = "zonal"
	// LocalClass is the StorageClass whose volumes lie on the instance store of their first pod's machine.
	LocalClass = "local"

	localProvisioner = "local.simulator.test"
	// instanceAnnotation on a VolumeAttachment names the instance that it was made for, which a node name does not.
	instanceAnnotation = "csi.alpha.kubernetes.io/node-id"
	attacherFinalizer  = "external-attacher/disk-simulator-test"
)

// storageTask names a claim to provision, or else an attachment to attach or detach.
type storageTask struct {
	claim      types.NamespacedName
	attachment string
}

func uniqueName(volume string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + Driver + "^" + volume)
}

func volumeOf(a *storagev1.VolumeAttachment) string {
	if name := a.Spec.Source.PersistentVolumeName; name != nil {
		return *name
	}
	return ""
}

func (f *Fleet) installDriver(ctx context.Context) error {
	late := new(storagev1.VolumeBindingWaitForFirstConsumer)
	for _, obj := range []client.Object{
		&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: Driver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(true)}},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: AnyZoneClass}, Provisioner: Driver, VolumeBindingMode: late},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: ZonalClass}, Provisioner: Driver, VolumeBindingMode: late},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: LocalClass}, Provisioner: localProvisioner, VolumeBindingMode: late},
	} {
		if err := f.client.Create(ctx, obj); err != nil {
			return fmt.Errorf("installing the CSI driver: %w", err)
		}
	}
	return nil
}

// runDriver works until the queue shuts down.
func (f *Fleet) runDriver(ctx context.Context) {
	for {
		task, shutdown := f.storageWork.Get()
		if shutdown {
			return
		}
		var err error
		if task.attachment != "" {
			err = f.syncAttachment(ctx, task.attachment)
		} else {
			err = f.provision(ctx, task.claim)
		}
		if client.IgnoreNotFound(err) != nil {
			f.storageWork.AddAfter(task, retryDelay)
		}
		f.storageWork.Done(task)
	}
}

// provision makes a volume once the scheduler has chosen a node for the claim. The real binder does the rest.
func (f *Fleet) provision(ctx context.Context, key types.NamespacedName) error {
	claim, err := f.claims.PersistentVolumeClaims(key.Namespace).Get(key.Name)
	if err != nil {
		return err
	}
	m, class := f.Machine(claim.Annotations["volume.kubernetes.io/selected-node"]), claim.Spec.StorageClassName
	if m == nil || claim.Spec.VolumeName != "" || class == nil || !slices.Contains([]string{AnyZoneClass, ZonalClass, LocalClass}, *class) {
		return nil
	}
	name := fmt.Sprintf("vol-%.8s", claim.UID)
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               claim.Spec.Resources.Requests,
			AccessModes:            claim.Spec.AccessModes,
			StorageClassName:       *class,
			ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Driver, VolumeHandle: name}},
		},
	}
	switch *class {
	case ZonalClass:
		volume.Spec.NodeAffinity = onlyWhere(corev1.LabelTopologyZone, m.Instance.Zone)
	case LocalClass:
		volume.Spec.NodeAffinity = onlyWhere(corev1.LabelHostname, m.Instance.NodeName)
		volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/disks/" + name}}
		m.addDisk(name)
	}
	return client.IgnoreAlreadyExists(f.client.Create(ctx, volume))
}

func onlyWhere(label, value string) *corev1.VolumeNodeAffinity {
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{value}},
		}}},
	}}
}

// syncAttachment does as it is told, like a real attacher: keeping a volume to one writer is up to Kubernetes.
func (f *Fleet) syncAttachment(ctx context.Context, name string) error {
	a, err := f.attachments.Get(name)
	if err != nil || a.Spec.Attacher != Driver {
		return err
	}
	a, api := a.DeepCopy(), f.kube.StorageV1().VolumeAttachments()
	held := slices.Contains(a.Finalizers, attacherFinalizer)
	switch {
	case a.DeletionTimestamp != nil:
		if !held || f.holdsAttachments(a.Annotations[instanceAnnotation]) {
			return nil
		}
		a.Finalizers = slices.DeleteFunc(a.Finalizers, func(s string) bool { return s == attacherFinalizer })
		if _, err = api.Update(ctx, a, metav1.UpdateOptions{}); err == nil {
			f.journal.Addf("volume", "%s detached from %s", volumeOf(a), a.Spec.NodeName)
		}
	case !held:
		if m := f.Machine(a.Spec.NodeName); m != nil {
			metav1.SetMetaDataAnnotation(&a.ObjectMeta, instanceAnnotation, m.Instance.ID)
		}
		a.Finalizers = append(a.Finalizers, attacherFinalizer)
		_, err = api.Update(ctx, a, metav1.UpdateOptions{})
	case !a.Status.Attached:
		a.Status.Attached = true
		if _, err = api.UpdateStatus(ctx, a, metav1.UpdateOptions{}); err == nil {
			f.journal.Addf("volume", "%s attached to %s", volumeOf(a), a.Spec.NodeName)
		}
	}
	return err
}

func (f *Fleet) holdsAttachments(instance string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.byKey[instance]
	return m != nil && m.holdsAttachments
}

// attached reports whether a volume is attached to this instance, and not to an earlier one with its node name.
func (m *Machine) attached(volume string) bool {
	a, err := m.fleet.attachments.Get(fmt.Sprintf("csi-%x", sha256.Sum256([]byte(volume+Driver+m.Instance.NodeName))))
	return err == nil && a.Annotations[instanceAnnotation] == m.Instance.ID
}

func (f *Fleet) revisitAttachments() {
	all, _ := f.attachments.List(labels.Everything()) // Listing a cache cannot fail.
	for _, a := range all {
		f.storageWork.Add(storageTask{attachment: a.Name})
	}
}
