package termination

import (
	"context"
	"errors"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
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
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

const (
	// patience is how long an ordinary step may take before it is explained.
	patience      = 10 * time.Second
	explainPeriod = 15 * time.Second
)

// await says what the machine's removal waits for: in an event, and on the NodeClaim for the plan and for `status`.
func (c *Controller) await(ctx context.Context, m plan.Machine, wait stored.Wait) error {
	message := "The deletion waits " + plan.DescribeWait(wait)
	switch wait.For {
	case stored.AwaitCloud, stored.AwaitAPIServer:
		if c.notifier.Due(m.Claim, "refusal", time.Minute) {
			log.FromContext(ctx).Error(errors.New(wait.Error), "failed removing node")
		}
		c.notifier.Warning(m, v1alpha1.EventBlocked, message)
	case stored.AwaitShutdown, stored.AwaitConfirmation:
		c.notifier.Normal(m, v1alpha1.EventWaiting, message)
	case stored.AwaitPods, stored.AwaitVolumes:
		c.notifier.Warning(m, v1alpha1.EventTerminationWaiting, message)
	}
	if claimless(m) || stored.WaitOf.Holds(m.Claim, wait) {
		return nil
	}
	claim := m.Claim.DeepCopy()
	stored.WaitOf.Set(claim, wait)
	return client.IgnoreNotFound(kube.PatchAnnotations(ctx, c.karpenter.Client, claim, string(stored.WaitOf)))
}

// refusalOf leaves out what a cloud's SDK adds to each error, such as a request ID, so that the same refusal reads the same.
func refusalOf(err error) string {
	type coded interface {
		error
		ErrorCode() string
		ErrorMessage() string
	}
	if e, ok := errors.AsType[coded](err); ok {
		return text.Clean(e.ErrorCode()+": "+e.ErrorMessage(), 2*text.Quote)
	}
	return text.Clean(err.Error(), 2*text.Quote)
}

func fromAPIServer(err error) bool {
	_, ok := errors.AsType[*apierrors.StatusError](err)
	return ok
}

// explainDrain says what stock's termination waits for, given the error that it has just returned.
func (c *Controller) explainDrain(ctx context.Context, m plan.Machine, result reconcile.Result, err error) (reconcile.Result, error) {
	now := c.karpenter.Clock.Now()
	switch drainedAt := objects.Since(m.Claim, v1.ConditionTypeDrained); {
	case err != nil && !drainedAt.IsZero() && !fromAPIServer(err):
		// Each of stock's attempts is a call to the cloud.
		pause := wait.Jitter(lo.Clamp(now.Sub(drainedAt)/2, time.Second, 50*time.Second), 0.4)
		return kube.RetryRaces(reconcile.Result{RequeueAfter: pause}, c.await(ctx, m, stored.Wait{For: stored.AwaitCloud, Error: refusalOf(err)}))
	case err != nil || result.IsZero() || now.Sub(m.Node.DeletionTimestamp.Time) < patience || !c.notifier.Due(m.Node, "explain", explainPeriod):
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

func (c *Controller) drainWait(ctx context.Context, m plan.Machine) (stored.Wait, error) {
	k, deadline := c.karpenter, deadlineOf(m.Claim)
	if since := objects.Since(m.Claim, v1.ConditionTypeInstanceTerminating); !since.IsZero() {
		return lo.Ternary(k.Clock.Since(since) < patience, stored.Wait{}, stored.Wait{For: stored.AwaitShutdown}), nil
	}
	if drainedAt := objects.Since(m.Claim, v1.ConditionTypeDrained); !drainedAt.IsZero() {
		if pool := k.Pools.Of(ctx, m.Claim); deadline.IsZero() && pool.Enabled() && !objects.Vetoed(m.Claim, m.Node) {
			deadline = drainedAt.Add(pool.Config.DrainBound)
		}
		attachments, err := nodeutils.GetVolumeAttachments(ctx, k.Client, m.Node)
		return volumesWait(attachments, deadline), err
	}
	pods, err := snapshot.Pods(ctx, k.Client, m.Node.Name)
	if err != nil {
		return stored.Wait{}, err
	}
	budgets, err := pdb.NewLimits(ctx, k.Client)
	if err != nil {
		return stored.Wait{}, err
	}
	overdue := !deadline.IsZero() && !deadline.After(k.Clock.Now())
	var blockers []stored.Blocker
	for _, pod := range pods {
		if !podutils.IsWaitingEviction(pod, k.Clock) {
			continue
		}
		b := stored.Blocker{Name: client.ObjectKeyFromObject(pod).String()}
		blocking, evictable := budgets.CanEvictPods([]*corev1.Pod{pod}, k.Clock, k.Recorder)
		switch {
		case podutils.IsTerminating(pod):
		case !overdue && podutils.IsDoNotDisruptActive(pod, k.Clock, k.Recorder):
			b.DoNotDisrupt = true
		case !overdue && !evictable:
			b.Budgets = lo.Map(blocking, func(key client.ObjectKey, _ int) string { return key.Name })
		default:
			if b.Denied = c.denial(ctx, pod, overdue); b.Denied == "" {
				continue // it waits for its turn behind the others
			}
		}
		blockers = append(blockers, b)
	}
	return stored.WaitFor(stored.AwaitPods, blockers, lo.Ternary(overdue, time.Time{}, deadline)), nil
}

// denial repeats stock's request as a dry run, because its eviction queue keeps a refusal to itself.
func (c *Controller) denial(ctx context.Context, pod *corev1.Pod, overdue bool) string {
	var err error
	if overdue {
		err = c.karpenter.Client.Delete(ctx, pod.DeepCopy(), client.DryRunAll)
	} else {
		eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}
		err = c.karpenter.Client.SubResource("eviction").Create(ctx, pod.DeepCopy(), eviction, client.DryRunAll)
	}
	if err == nil || kube.Raced(err) {
		return ""
	}
	return refusalOf(err)
}

func volumesWait(attachments []*storagev1.VolumeAttachment, until time.Time) stored.Wait {
	blockers := lo.Map(attachments, func(a *storagev1.VolumeAttachment, _ int) stored.Blocker { return stored.Blocker{Name: a.Name} })
	return stored.WaitFor(stored.AwaitVolumes, blockers, until)
}
