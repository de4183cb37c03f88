package termination

import (
	"context"
	"errors"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const explainPeriod = 15 * time.Second

// await says what the machine's removal waits for: in an event, and on the NodeClaim for the plan and for `status`.
func (c Controller) await(ctx context.Context, m machine.Machine, wait machine.Wait) error {
	message := "The deletion waits " + decide.DescribeWait(wait)
	switch wait.For {
	case machine.AwaitCloud, machine.AwaitAPIServer:
		if c.Events.Due(m.Claim, "refusal", time.Minute) {
			log.FromContext(ctx).Error(errors.New(wait.Error), "failed removing node")
		}
		c.Events.Warning(m, v1alpha1.EventBlocked, message)
	case machine.AwaitShutdown, machine.AwaitConfirmation:
		c.Events.Normal(m, v1alpha1.EventWaiting, message)
	case machine.AwaitPods, machine.AwaitVolumes:
		c.Events.Warning(m, v1alpha1.EventTerminationWaiting, message)
	}
	if !m.HasClaim() || machine.WaitOf.Equals(m.Claim, wait) {
		return nil
	}
	_, err := kube.Annotate(ctx, c.Client, m.Claim, machine.WaitOf, wait)
	return client.IgnoreNotFound(err)
}

// explainDrain says what stock's termination waits for, given the error that it has just returned.
func (c Controller) explainDrain(ctx context.Context, m machine.Machine, result reconcile.Result, err error) (reconcile.Result, error) {
	now := c.Clock.Now()
	_, fromAPIServer := errors.AsType[*apierrors.StatusError](err)
	switch drainedAt := machine.Since(m.Claim, v1.ConditionTypeDrained); {
	case err != nil && !drainedAt.IsZero() && !fromAPIServer:
		// Each of stock's attempts is a call to the cloud.
		pause := wait.Jitter(lo.Clamp(now.Sub(drainedAt)/2, time.Second, 50*time.Second), 0.4)
		return kube.RetryRaces(reconcile.Result{RequeueAfter: pause}, c.await(ctx, m, machine.Wait{For: machine.AwaitCloud, Error: text.Error(err)}))
	case err != nil || result.IsZero() || now.Sub(m.Node.DeletionTimestamp.Time) < gate.Patience || !c.Events.Due(m.Node, "explain", explainPeriod):
		return result, err
	}
	awaited, err := c.drainWait(ctx, m)
	if err == nil {
		err = c.await(ctx, m, awaited)
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "failed saying what a deletion waits for")
	}
	return result, nil
}

func (c Controller) drainWait(ctx context.Context, m machine.Machine) (machine.Wait, error) {
	pool := c.Pools.Of(ctx, m.Claim)
	deadline := decide.DrainEnd(m, pool, c.Clock.Now())
	if since := machine.Since(m.Claim, v1.ConditionTypeInstanceTerminating); !since.IsZero() {
		return lo.Ternary(c.Clock.Since(since) < gate.Patience, machine.Wait{}, machine.Wait{For: machine.AwaitShutdown}), nil
	}
	if machine.Is(m.Claim, v1.ConditionTypeDrained) {
		if deadline.IsZero() && decide.MayRemove(m, pool) {
			deadline = decide.DetachEnd(m, pool)
		}
		attachments, err := nodeutils.GetVolumeAttachments(ctx, c.Client, m.Node)
		return machine.WaitForVolumes(attachments, deadline), err
	}
	return c.podWait(ctx, m.Node.Name, deadline)
}

// podWait names the pods that keep a drain from ending.
func (c Controller) podWait(ctx context.Context, node string, deadline time.Time) (machine.Wait, error) {
	pods, err := lookup.Pods(ctx, c.Client, node)
	if err != nil {
		return machine.Wait{}, err
	}
	budgets, err := pdb.NewLimits(ctx, c.Client)
	if err != nil {
		return machine.Wait{}, err
	}
	overdue := !deadline.IsZero() && !deadline.After(c.Clock.Now())
	var blockers []machine.Blocker
	for _, pod := range pods {
		if !podutils.IsWaitingEviction(pod, c.Clock) {
			continue
		}
		b := machine.Blocker{Name: machine.PodName(pod)}
		blocking, evictable := budgets.CanEvictPods([]*corev1.Pod{pod}, c.Clock, nil)
		switch {
		case podutils.IsTerminating(pod):
		case !overdue && podutils.IsDoNotDisruptActive(pod, c.Clock, nil):
			b.DoNotDisrupt = true
		case !evictable:
			b.Budgets = lo.Map(blocking, func(key client.ObjectKey, _ int) string { return key.Name })
		default:
			b.Denied = c.denial(ctx, pod, overdue)
			if b.Denied == "" {
				continue // it waits for its turn behind the others
			}
		}
		blockers = append(blockers, b)
	}
	return machine.WaitFor(machine.AwaitPods, blockers, lo.Ternary(overdue, time.Time{}, deadline)), nil
}

// denial repeats stock's request as a dry run, because its eviction queue keeps a refusal to itself.
func (c Controller) denial(ctx context.Context, pod *corev1.Pod, overdue bool) string {
	var err error
	if overdue {
		err = c.Client.Delete(ctx, pod.DeepCopy(), client.DryRunAll)
	} else {
		eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}
		err = c.Client.SubResource("eviction").Create(ctx, pod.DeepCopy(), eviction, client.DryRunAll)
	}
	if err == nil || kube.Raced(err) {
		return ""
	}
	return text.Error(err)
}
