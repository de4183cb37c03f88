package conditions

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	podWritesPerSecond = 50
	// podRest is the least time between two writes to a pod, in which the cache catches up.
	podRest = 5 * time.Second
)

// Pods tells protected pods that their node is being drained. Its condition is not DisruptionTarget, by which a Job would
// excuse a failure of the pod's own.
type Pods struct {
	controllers.Env
	drains atomic.Pointer[map[string]decide.Drain]

	// tracked belongs to sync. It has the pods that have the condition or should, and is nil until the first plan.
	tracked sets.Set[client.ObjectKey]
}

// Register implements operatorpkg's Controller.
func (p *Pods) Register(_ context.Context, m manager.Manager) error {
	return everySecond(m, "repair.drains", p.sync)
}

// Observe is given each plan.
func (p *Pods) Observe(_ context.Context, plan decide.Plan) { p.drains.Store(new(plan.Drains)) }

func (p *Pods) sync(ctx context.Context) error {
	latest := p.drains.Load()
	if latest == nil {
		return nil
	}
	drains := *latest
	if err := p.track(ctx, drains); err != nil {
		return err
	}
	stale, err := p.stale(ctx, drains)
	return errors.Join(append(kube.Each(stale, func(pod *corev1.Pod) error { return p.write(ctx, pod, noticeFor(pod, drains)) }), err)...)
}

// stale returns the pods that are to be written now, and stops tracking those that need nothing more.
func (p *Pods) stale(ctx context.Context, drains map[string]decide.Drain) (stale []*corev1.Pod, _ error) {
	for key := range p.tracked {
		pod := &corev1.Pod{}
		err := p.Client.Get(ctx, key, pod, client.UnsafeDisableDeepCopy)
		has, wanted := drainingOf(pod), noticeFor(pod, drains)
		switch {
		case client.IgnoreNotFound(err) != nil:
			return stale, err
		case err != nil, !podutils.IsActive(pod):
			p.tracked.Delete(key)
		case has.Message != wanted.Message:
			if len(stale) < podWritesPerSecond && !p.endsAnyway(ctx, pod, wanted) && p.Events.Due(pod, "notice", podRest) {
				stale = append(stale, pod)
			}
		case has.Type == "" && p.Events.Due(pod, "notice", podRest):
			p.tracked.Delete(key)
		}
	}
	return stale, nil
}

// track adds the protected pods. With the first plan, it finds the conditions that an earlier process left.
func (p *Pods) track(ctx context.Context, drains map[string]decide.Drain) error {
	if p.tracked == nil {
		var pods corev1.PodList
		if err := p.Client.List(ctx, &pods, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		p.tracked = sets.New(lo.FilterMap(lo.ToSlicePtr(pods.Items), func(pod *corev1.Pod, _ int) (client.ObjectKey, bool) {
			return client.ObjectKeyFromObject(pod), drainingOf(pod).Type != ""
		})...)
	}
	for _, drain := range drains {
		for _, pod := range drain.Protected {
			p.tracked.Insert(client.ObjectKeyFromObject(pod))
		}
	}
	return nil
}

// endsAnyway reports whether the drain is over only because the machine's end has come, which is no time for an all-clear.
func (p *Pods) endsAnyway(ctx context.Context, pod *corev1.Pod, wanted corev1.PodCondition) bool {
	if wanted.Type != "" {
		return false
	}
	var node corev1.Node
	err := p.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node, client.UnsafeDisableDeepCopy)
	return err != nil || !node.DeletionTimestamp.IsZero()
}

// noticeFor returns the zero value if the pod's node is not being drained.
func noticeFor(pod *corev1.Pod, drains map[string]decide.Drain) corev1.PodCondition {
	drain, ok := drains[pod.Spec.NodeName]
	if !ok {
		return corev1.PodCondition{}
	}
	notice := corev1.PodCondition{Type: v1alpha1.PodNodeDraining, Status: corev1.ConditionTrue, Reason: v1alpha1.DrainHasDeadline, Message: drain.Describe(pod.Spec.NodeName)}
	if drain.Until.IsZero() {
		notice.Reason = v1alpha1.DrainHasNoDeadline
	}
	return notice
}

// write sets the notice, or removes it if that is the zero value.
func (p *Pods) write(ctx context.Context, pod *corev1.Pod, notice corev1.PodCondition) error {
	return kube.IgnoreRace(kube.PatchPodStatus(ctx, p.Client, pod, func(status *corev1.PodStatus) {
		status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == v1alpha1.PodNodeDraining })
		if notice.Type != "" {
			p.Events.Event(pod, corev1.EventTypeWarning, v1alpha1.EventDraining, notice.Message)
			notice.LastTransitionTime = lo.CoalesceOrEmpty(drainingOf(pod).LastTransitionTime, metav1.NewTime(p.Clock.Now()))
			status.Conditions = append(status.Conditions, notice)
		}
	}))
}

func drainingOf(pod *corev1.Pod) corev1.PodCondition {
	return machine.PodCondition(pod, v1alpha1.PodNodeDraining)
}
