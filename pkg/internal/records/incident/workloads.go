package incident

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	maxWorkloads, maxPods = 110, 10
	// ownerPatience is how long after the end an owner has to make a pod in place of a lost one.
	ownerPatience = 10 * time.Minute
	// forewarning is how long before its node's fault a pod may fail because of it.
	forewarning = 2 * time.Minute
)

// Site is the machine of an incident, as its pods see it.
type Site struct {
	// Node is empty once the Node is gone, since another machine may take its name.
	Node string
	// DeadSince is when it stopped running pods, and LeftAt when they were told to go. Either may be zero.
	DeadSince, LeftAt time.Time
}

// SiteOf describes the machine, which has no NodeClaim once it is gone. before is its last description.
func SiteOf(spec Spec, m machine.Machine, before Site) Site {
	site := Site{DeadSince: before.DeadSince}
	if record.Fatal(spec.Outcome) {
		site.LeftAt = spec.EndedAt.Time
	} else if m.Claim != nil {
		site.LeftAt = lo.CoalesceOrEmpty(machine.Since(m.Claim, v1.ConditionTypeRebooting), before.LeftAt)
	}
	if m.Node == nil {
		return site
	}
	site.Node, site.DeadSince = m.Node.Name, time.Time{}
	for _, kind := range []corev1.NodeConditionType{corev1.NodeReady, v1alpha1.NodeInstanceHealthy} {
		c := nodeutils.GetCondition(m.Node, kind)
		if lo.Ternary(kind == corev1.NodeReady, c.Status == corev1.ConditionUnknown, fencing.Fault(c.Reason).Off()) {
			site.DeadSince = lo.CoalesceOrEmpty(before.DeadSince, lo.Latest(c.LastTransitionTime.Time, spec.SpellBeganAt.Time))
		}
	}
	return site
}

// Owner identifies a workload.
func Owner(w v1alpha1.Workload) machine.Owner {
	return machine.Owner{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name}
}

// Carry brings the workloads in line with the node's pods. Those that this spell has hurt stay as they are.
func Carry(spec Spec, pods []*corev1.Pod) Spec {
	found := lo.GroupBy(lo.Filter(pods, func(pod *corev1.Pod, _ int) bool {
		brokenBefore := !ready(pod) && readyChange(pod).Before(spec.SpellBeganAt.Add(-forewarning)) && !readyChange(pod).IsZero()
		return machine.IsWorkload(pod) && !brokenBefore
	}), machine.OwnerOf)
	byOwner := lo.KeyBy(lo.Filter(spec.Workloads, func(w v1alpha1.Workload, _ int) bool { return !w.DownAt.IsZero() }), Owner)
	for owner, pods := range found {
		if w := byOwner[owner]; !hurt(spec, w) {
			names := lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Name })
			slices.Sort(names)
			w.Kind, w.Namespace, w.Name, w.PodCount, w.Pods = owner.Kind, owner.Namespace, owner.Name, int32(len(names)), lo.Slice(names, 0, maxPods)
			byOwner[owner] = w
		}
	}
	all := lo.Values(byOwner)
	slices.SortFunc(all, func(a, b v1alpha1.Workload) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name), strings.Compare(a.Kind, b.Kind))
	})
	spec.Workloads = lo.Ternary(len(all) == 0, nil, lo.Slice(all, 0, maxWorkloads))
	return spec
}

// hurt reports whether the workload has been down in this spell.
func hurt(spec Spec, w v1alpha1.Workload) bool {
	return w.Gone || !w.DownSince.IsZero() || w.BackAt.After(spec.SpellBeganAt.Time)
}

// Down reports whether any workload has yet to come back.
func Down(spec Spec) bool {
	return slices.ContainsFunc(spec.Workloads, func(w v1alpha1.Workload) bool { return !w.DownSince.IsZero() })
}

// Follow notes which workloads have gone down or come back, and returns the outages that have ended. It goes by the
// pods' own timestamps, so it may be called late. podsOf has every pod of each workload.
func Follow(spec Spec, site Site, podsOf map[machine.Owner][]*corev1.Pod, now time.Time) (Spec, []time.Duration) {
	if !site.DeadSince.IsZero() && spec.Spells == 1 && !spec.LastHeardAt.IsZero() {
		site.DeadSince = spec.LastHeardAt.Time
	}
	var outages []time.Duration
	occupied := false
	spec.Workloads = slices.Clone(spec.Workloads)
	for _, w := range lo.ToSlicePtr(spec.Workloads) {
		f := follower{Spec: spec, site: site, w: w, now: now}
		f.sort(podsOf[Owner(*w)])
		occupied = occupied || slices.ContainsFunc(f.here, machine.IsWorkload)
		if since := f.harm(); f.exposed() && since.After(w.BackAt.Time) {
			w.DownAt, w.DownSince, w.BackAt = lo.CoalesceOrEmpty(w.DownAt, at(since)), at(since), metav1.Time{}
		}
		if outage, over := f.followOutage(); over {
			outages = append(outages, outage)
		}
	}
	return noteDrain(spec, occupied, now), outages
}

// followOutage notes what a workload that is down waits for, or returns how long it was down if it is back.
func (f *follower) followOutage() (time.Duration, bool) {
	w := f.w
	if w.DownSince.IsZero() {
		return 0, false
	}
	switch awaited, serving := f.awaited(); {
	case awaited != nil:
		w.WaitingFor = text.Outside(describe(awaited, f.site), 2*text.Quote)
	case len(serving) >= int(w.PodCount):
		w.BackAt = at(f.backAt(serving))
		outage := w.BackAt.Sub(w.DownSince.Time)
		w.Downtime.Duration, w.DownSince, w.WaitingFor = w.Downtime.Duration+outage, metav1.Time{}, ""
		return outage, true
	case w.Kind == "Pod", f.Outcome != "" && f.now.Sub(lo.Latest(f.EndedAt.Time, w.DownSince.Time)) > ownerPatience:
		w.Gone, w.DownSince, w.WaitingFor = true, metav1.Time{}, ""
	default:
		w.WaitingFor = "its owner to make a new pod"
	}
	return 0, false
}

// noteDrain follows a machine that is out of service until its last pod has left.
func noteDrain(spec Spec, occupied bool, now time.Time) Spec {
	switch {
	case !record.Fatal(spec.Outcome), !spec.DrainedAt.IsZero():
	case occupied:
		spec.Draining = true
	case spec.Draining:
		spec.Draining, spec.DrainedAt = false, at(now)
	default:
		spec.DrainedAt = spec.EndedAt
	}
	return spec
}

// follower judges one workload.
type follower struct {
	Spec
	site Site
	w    *v1alpha1.Workload
	now  time.Time
	// here are its pods on the node, and successors those that may have taken their place.
	here, successors []*corev1.Pod
}

func (f *follower) sort(pods []*corev1.Pod) {
	// A StatefulSet's pod can be succeeded only by its namesake.
	named := f.w.Kind == "StatefulSet" && int(f.w.PodCount) == len(f.w.Pods)
	for _, pod := range pods {
		switch {
		case pod.Status.Phase == corev1.PodFailed, named && !slices.Contains(f.w.Pods, pod.Name):
		case f.site.Node != "" && pod.Spec.NodeName == f.site.Node:
			if !f.finishedBefore(pod) {
				f.here = append(f.here, pod)
			}
		case !pod.CreationTimestamp.Time.Before(f.SpellBeganAt.Time) && !podutils.IsTerminating(pod):
			f.successors = append(f.successors, pod)
		}
	}
}

// finishedBefore reports whether the pod had done its work before the spell began.
func (f *follower) finishedBefore(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded && !slices.Contains(f.w.Pods, pod.Name) && readyChange(pod).Before(f.SpellBeganAt.Time)
}

// exposed reports whether the node can still begin an outage of the workload. One that is drained cannot: a Job that has
// finished loses nothing when its pod goes with the Node.
func (f *follower) exposed() bool {
	switch {
	case !f.w.DownSince.IsZero(), f.w.Gone, !f.DrainedAt.IsZero():
		return false
	case f.Outcome == "", record.Fatal(f.Outcome):
		return true
	}
	return !hurt(f.Spec, *f.w) && !f.site.LeftAt.IsZero()
}

// vanishedAt dates the loss of pods that went between two looks. A drain may have spared them for long, so their
// successors are a better guide than its start.
func (f *follower) vanishedAt() time.Time {
	if f.site.LeftAt.IsZero() {
		return time.Time{}
	}
	births := lo.FilterMap(f.successors, func(pod *corev1.Pod, _ int) (time.Time, bool) {
		return pod.CreationTimestamp.Time, !pod.CreationTimestamp.Time.Before(f.site.LeftAt)
	})
	if len(births) == 0 {
		return f.now
	}
	slices.SortFunc(births, time.Time.Compare)
	missing := int(f.w.PodCount) - len(f.here)
	return births[max(len(births)-missing, 0)]
}

// harm returns when the node began to cost the workload a pod, or zero. A pod that its owner ends is no loss.
func (f *follower) harm() time.Time {
	var times []time.Time
	for _, pod := range f.here {
		switch {
		case pod.Status.Phase == corev1.PodSucceeded:
		case !f.site.DeadSince.IsZero() && !hurt(f.Spec, *f.w):
			times = append(times, f.site.DeadSince)
		case podutils.IsTerminating(pod):
			if !f.site.LeftAt.IsZero() {
				times = append(times, within(machine.DeletedAt(pod), f.SpellBeganAt.Time, f.now))
			}
		case !ready(pod):
			times = append(times, within(cmp.Or(readyChange(pod), pod.CreationTimestamp.Time), f.SpellBeganAt.Add(-forewarning), f.now))
		}
	}
	if len(times) == 0 && len(f.here) < int(f.w.PodCount) && !hurt(f.Spec, *f.w) {
		return cmp.Or(f.site.DeadSince, f.vanishedAt())
	}
	return lo.Earliest(lo.Filter(times, func(t time.Time, _ int) bool { return t.After(f.w.BackAt.Time) })...)
}

// awaited returns a pod that the workload waits for, if any, and those that serve. When several nodes fail, nothing says
// whose successor a pod is, so each incident waits for them all.
func (f *follower) awaited() (*corev1.Pod, []*corev1.Pod) {
	alive, stopped := lo.FilterReject(f.here, func(pod *corev1.Pod, _ int) bool {
		serving := f.site.DeadSince.IsZero() && ready(pod) && !podutils.IsTerminating(pod)
		return serving || pod.Status.Phase == corev1.PodSucceeded
	})
	if len(alive) >= int(f.w.PodCount) {
		return nil, alive
	}
	started, starting := lo.FilterReject(f.successors, func(pod *corev1.Pod, _ int) bool { return ready(pod) })
	serving := slices.Concat(alive, started)
	// A pod that is being deleted holds things up only until it has been made up for.
	stopped = lo.Reject(stopped, func(pod *corev1.Pod, _ int) bool {
		return podutils.IsTerminating(pod) && len(serving) >= int(f.w.PodCount)
	})
	byName := func(a, b *corev1.Pod) bool { return a.Name < b.Name }
	return cmp.Or(lo.MinBy(starting, byName), lo.MinBy(stopped, byName)), serving
}

// backAt goes by the pods, unless a kubelet that was only cut off has put their old timestamps back.
func (f *follower) backAt(serving []*corev1.Pod) time.Time {
	last := lo.Latest(lo.Map(serving, func(pod *corev1.Pod, _ int) time.Time { return readyChange(pod) })...)
	if !last.After(f.w.DownSince.Time) {
		last = lo.Ternary(f.EndedAt.After(f.w.DownSince.Time), f.EndedAt.Time, f.now)
	}
	return within(last, lo.Latest(f.w.DownSince.Time, f.SpellBeganAt.Time).Add(time.Second), f.now)
}

// describe completes "it waits for".
func describe(pod *corev1.Pod, site Site) string {
	scheduled, stopped := machine.PodCondition(pod, corev1.PodScheduled), podutils.IsTerminating(pod) || !site.DeadSince.IsZero()
	switch {
	case pod.Spec.NodeName == "":
		return strings.TrimSuffix(fmt.Sprintf("a node for the pod %s: %s", pod.Name, scheduled.Message), ": ")
	case pod.Spec.NodeName == site.Node && stopped:
		return fmt.Sprintf("the pod %s to be released from the node", pod.Name)
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil {
			return fmt.Sprintf("the pod %s to start on %s (%s)", pod.Name, pod.Spec.NodeName, waiting.Reason)
		}
	}
	return fmt.Sprintf("the pod %s to be Ready on %s", pod.Name, pod.Spec.NodeName)
}

// ready counts a pod that has done its work.
func ready(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || machine.PodReady(pod)
}

func readyChange(pod *corev1.Pod) time.Time {
	return machine.PodCondition(pod, corev1.PodReady).LastTransitionTime.Time
}
