package detect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	// podPoll is how often the cache is read while a pod awaits its sandbox or a node is suspected.
	podPoll = 10 * time.Second
	// eventPoll is how often events are listed while a pod is stuck. It finds a failure by the time that it has lasted.
	eventPoll = sandboxPatience
	// troubled indexes the pods that await a sandbox and the nodes that are suspected, so that finding none takes no scan.
	troubled = "repair.podsCanStart"
)

// Pods keeps the PodsCanStart condition.
type Pods struct {
	controllers.Env

	// tried has the attempts of each pod that awaited its sandbox at listedAt.
	tried    map[types.UID]attempts
	listedAt time.Time
	// failedAt is when each suspected node last had a failing pod, or was first seen by this process.
	failedAt map[types.UID]time.Time
	rejected rejections
}

func isTroubled(object client.Object) bool {
	switch o := object.(type) {
	case *corev1.Pod:
		return awaitsSandbox(o)
	case *corev1.Node:
		return suspected(o)
	}
	return false
}

// Register implements operatorpkg's Controller.
func (d *Pods) Register(ctx context.Context, m manager.Manager) error {
	wake := func(object client.Object, queue kube.Queue) {
		pod, isPod := object.(*corev1.Pod)
		rejected := isPod && d.rejected.note(pod, d.Clock.Now())
		if rejected || isTroubled(object) {
			queue.AddAfter(reconcile.Request{}, podPoll)
		}
	}
	b := controllerruntime.NewControllerManagedBy(m).Named("repair.pods").WatchesRawSource(kube.OnStart(func() []string { return []string{""} }))
	for _, kind := range []client.Object{&corev1.Pod{}, &corev1.Node{}} {
		if err := m.GetFieldIndexer().IndexField(ctx, kind, troubled, func(o client.Object) []string {
			return lo.Ternary(isTroubled(o), []string{"true"}, nil)
		}); err != nil {
			return err
		}
		b = b.Watches(kind, handler.Funcs{
			CreateFunc: func(_ context.Context, e event.CreateEvent, queue kube.Queue) { wake(e.Object, queue) },
			UpdateFunc: func(_ context.Context, e event.UpdateEvent, queue kube.Queue) { wake(e.ObjectNew, queue) },
		})
	}
	return b.Complete(d)
}

// Reconcile looks at the whole cluster, because a node is judged by how the others fare.
func (d *Pods) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var waiting corev1.PodList
	var suspects corev1.NodeList
	only := []client.ListOption{client.MatchingFields{troubled: "true"}, client.UnsafeDisableDeepCopy}
	if err := errors.Join(d.Client.List(ctx, &waiting, only...), d.Client.List(ctx, &suspects, only...)); err != nil {
		return reconcile.Result{}, err
	}
	suspicious := len(suspects.Items)+len(d.rejected.recent(d.Clock.Now())) > 0
	if len(waiting.Items) == 0 && !suspicious {
		d.tried, d.failedAt = nil, nil
		return reconcile.Result{}, nil
	}
	stuck := lo.Filter(waiting.Items, func(pod corev1.Pod, _ int) bool {
		var node corev1.Node
		return d.Clock.Since(sandboxCondition(&pod).LastTransitionTime.Time) >= sandboxPatience &&
			d.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node, client.UnsafeDisableDeepCopy) == nil && d.Pools.Of(ctx, &node).OptedIn()
	})
	// An error is tried again at the usual pace.
	if err := d.look(ctx, waiting.Items, stuck, suspicious); err != nil {
		log.FromContext(ctx).Error(err, "failed keeping the nodes' PodsCanStart condition")
	}
	return reconcile.Result{RequeueAfter: podPoll}, nil
}

func (d *Pods) look(ctx context.Context, waiting, stuck []corev1.Pod, suspects bool) error {
	if len(stuck) == 0 && !suspects {
		return nil
	}
	var listErr error
	fresh := d.Clock.Since(d.listedAt) >= eventPoll
	if fresh {
		listErr = d.listEvents(ctx, waiting)
	}
	if !suspects && !slices.ContainsFunc(stuck, func(pod corev1.Pod) bool { return d.tried[pod.UID].failed() }) {
		return listErr
	}
	changes, err := d.changes(ctx)
	if len(changes) > 0 && !fresh { // other nodes may have begun to fail since
		listErr = d.listEvents(ctx, waiting)
		changes, err = d.changes(ctx)
	}
	written := kube.Each(changes, func(c change) error { return setCondition(ctx, d.Client, c.node, c.want, d.Clock.Now()) })
	return errors.Join(append(written, listErr, err)...)
}

// listEvents leaves no evidence if it fails, so that no node is marked, and those that are can still clear.
func (d *Pods) listEvents(ctx context.Context, waiting []corev1.Pod) error {
	d.tried, d.listedAt = nil, d.Clock.Now()
	pods, tried := map[types.UID]*corev1.Pod{}, map[types.UID]attempts{}
	for i := range waiting {
		pods[waiting[i].UID] = &waiting[i]
	}
	add := func(e *corev1.Event) {
		if pod := pods[e.InvolvedObject.UID]; pod != nil {
			tried[pod.UID] = tried[pod.UID].with(pod, e)
		}
	}
	err := d.eachEvent(ctx, failedSandbox, add)
	if err == nil && len(tried) > 0 {
		err = d.eachEvent(ctx, pullingImage, add)
	}
	if err != nil {
		return fmt.Errorf("listing events, %w", err)
	}
	d.tried = tried
	return nil
}

func (d *Pods) eachEvent(ctx context.Context, reason string, visit func(*corev1.Event)) error {
	return kube.EachListed(ctx, d.Live, &corev1.EventList{}, visit, client.MatchingFields{"reason": reason})
}

type change struct {
	node *corev1.Node
	want corev1.NodeCondition
}

func (d *Pods) changes(ctx context.Context) ([]change, error) {
	var pods corev1.PodList
	var nodes corev1.NodeList
	if err := errors.Join(d.Client.List(ctx, &pods, client.UnsafeDisableDeepCopy), d.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, err
	}
	now := d.Clock.Now()
	s, failedAt := newSurvey(nodes.Items, pods.Items, d.tried, d.rejected.recent(now), now), map[types.UID]time.Time{}
	var changes []change
	for _, t := range s.nodes {
		well := len(t.failures) == 0 && !suspected(t.node)
		if well || !t.node.DeletionTimestamp.IsZero() {
			continue
		}
		failedAt[t.node.UID] = lo.Ternary(len(t.failures) > 0, now, lo.ValueOr(d.failedAt, t.node.UID, now))
		want := s.podsCanStart(t, d.Pools.Of(ctx, t.node).OptedIn(), failedAt[t.node.UID])
		// Here Unknown is a finding too, so it may be a node's first.
		if differs(t.node, want) || want.Type != nodeutils.GetCondition(t.node, v1alpha1.NodePodsCanStart).Type {
			changes = append(changes, change{t.node, want})
		}
	}
	d.failedAt = failedAt
	return changes, nil
}
