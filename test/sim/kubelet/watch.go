package kubelet

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const byNode = "node"

// watch starts one set of informers for all the kubelets, which is what lets two cores hold hundreds of them.
func (f *Fleet) watch(ctx context.Context) error {
	factory := informers.NewSharedInformerFactory(f.kube, 0)
	core, attachments := factory.Core().V1(), factory.Storage().V1().VolumeAttachments()
	pods := core.Pods().Informer()
	f.nodes, f.pods = core.Nodes().Lister(), pods.GetIndexer()
	f.claims, f.attachments = core.PersistentVolumeClaims().Lister(), attachments.Lister()
	f.storageWork = workqueue.NewTypedDelayingQueue[storageTask]()

	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var driver sync.WaitGroup
	f.stop = func() {
		cancel()
		f.storageWork.ShutDown()
		driver.Wait()
		factory.Shutdown()
	}
	if err := errors.Join(
		pods.AddIndexers(cache.Indexers{byNode: nodeOfPod}),
		onChange(pods, f.podChanged),
		onChange(core.Nodes().Informer(), f.nodeChanged),
		onChange(core.PersistentVolumeClaims().Informer(), f.claimChanged),
		onChange(attachments.Informer(), f.attachmentChanged),
	); err != nil {
		return err
	}
	factory.Start(life.Done())
	factory.WaitForCacheSync(ctx.Done())
	driver.Go(func() { f.runDriver(life) })
	return ctx.Err()
}

func (f *Fleet) podChanged(before, after *corev1.Pod) {
	// After a gap in the watch, a StatefulSet's new pod looks like an update of the old one.
	if before != nil && (after == nil || after.UID != before.UID) {
		f.checkPodDeletion(before)
		f.wakeNode(before.Spec.NodeName)
	}
	if after != nil {
		f.wakeNode(after.Spec.NodeName)
	}
}

func (f *Fleet) nodeChanged(before, after *corev1.Node) {
	if after == nil {
		return
	}
	if fault := after.Annotations[FaultAnnotation]; before == nil || fault != before.Annotations[FaultAnnotation] {
		f.applyFault(after.Name, fault)
	}
	f.wakeNode(after.Name)
}

func (f *Fleet) claimChanged(_, after *corev1.PersistentVolumeClaim) {
	if after != nil {
		f.storageWork.Add(storageTask{claim: client.ObjectKeyFromObject(after)})
	}
}

func (f *Fleet) attachmentChanged(before, after *storagev1.VolumeAttachment) {
	if before != nil && before.DeletionTimestamp == nil && (after == nil || after.DeletionTimestamp != nil) {
		f.checkDetach(before)
	}
	if after != nil {
		f.storageWork.Add(storageTask{attachment: after.Name})
		f.wakeNode(after.Spec.NodeName)
	}
}

func (f *Fleet) wakeNode(name string) {
	if m := f.Machine(name); m != nil {
		m.wake()
	}
}

func (f *Fleet) podsOn(node string) ([]*corev1.Pod, error) {
	objects, err := f.pods.ByIndex(byNode, node)
	pods := make([]*corev1.Pod, len(objects))
	for n, obj := range objects {
		pods[n] = typed[corev1.Pod](obj)
	}
	return pods, err
}

func nodeOfPod(obj any) ([]string, error) { return []string{typed[corev1.Pod](obj).Spec.NodeName}, nil }

// onChange calls changed with nil before for an addition, and nil after for a deletion.
func onChange[T any](informer cache.SharedIndexInformer, changed func(before, after *T)) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { changed(nil, typed[T](obj)) },
		UpdateFunc: func(before, after any) { changed(typed[T](before), typed[T](after)) },
		DeleteFunc: func(obj any) { changed(typed[T](obj), nil) },
	})
	// Tests restart the apiserver on purpose, so a broken watch is no news.
	return errors.Join(err, informer.SetWatchErrorHandler(func(*cache.Reflector, error) {}))
}

func typed[T any](obj any) *T {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	t, _ := obj.(*T)
	return t
}
