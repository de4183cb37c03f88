package detect

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	instancePoll = 2 * time.Second
	// A notice comes a moment before the cloud's listing shows it, so that is asked often for a while.
	hurriedPoll, hurryFor = 500 * time.Millisecond, 3 * time.Second
	// cloudPatience is how long the cloud's last word stands once it has stopped answering.
	cloudPatience = 30 * time.Second
	// handoverPatience outlasts a spell of throttling, after which the provider would end every held machine at once. It
	// waits as long for a failed check itself.
	handoverPatience = 2 * time.Minute
	// firstPatience ends before the moment that a plan gives the detectors after a start.
	firstPatience = 5 * time.Second
	// checkLag is how long a status check may go on failing after a reboot that we asked for.
	checkLag = 90 * time.Second
	// accessPoll is how often a permission that is missing is looked for.
	accessPoll = 15 * time.Second
)

// Instances keeps the InstanceHealthy and MaintenanceScheduled conditions.
type Instances struct {
	controllers.Env
	Monitor fencing.Monitor
	// Report is given the pools' InstanceMonitoring condition when it changes. It is nil while all is well.
	Report func(*metav1.Condition)

	wake kube.Signal
	// noticedAt is when the cloud last announced an ending.
	noticedAt                              atomic.Pointer[time.Time]
	faultCalls, calendarCalls, eventWrites calls
	// scheduling makes the writers of MaintenanceScheduled take turns.
	scheduling sync.Mutex
	// reported is the reason of that condition.
	reported   string
	answeredAt time.Time
	// idle is set once no pool is opted in, and no Node has a fault that would go stale.
	idle bool
	// answer is the cloud's last word, for as long as it stands.
	answer atomic.Pointer[map[string]fencing.Fault]

	mu sync.Mutex
	// denied says why conditions cannot be written, as of accessCheckedAt.
	denied          error
	accessCheckedAt time.Time
}

// Register implements operatorpkg's Controller. With no Monitor there is nothing to do.
func (d *Instances) Register(_ context.Context, m manager.Manager) error {
	if d.Monitor == nil {
		return nil
	}
	return controllerruntime.NewControllerManagedBy(m).Named("repair.instances").WatchesRawSource(singleton.Source()).WatchesRawSource(&d.wake).
		Complete(singleton.AsReconciler(d))
}

// InstanceOf returns the cloud's last word on a machine, even one that has no Node: its fault, Healthy, or nothing.
func (d *Instances) InstanceOf(m machine.Machine) string {
	switch machine.EndingOf.Value(m.Claim) {
	case fencing.Stopping:
		return string(fencing.FaultStopped)
	case fencing.Terminating, fencing.Reclaimed:
		return string(fencing.FaultTerminated)
	}
	faults := d.answer.Load()
	if faults == nil {
		return ""
	}
	return cmp.Or(string((*faults)[m.Claim.Status.ProviderID]), "Healthy")
}

// Reconcile implements singleton.Reconciler.
func (d *Instances) Reconcile(ctx context.Context) (reconciler.Result, error) {
	again, pools := reconciler.Result{RequeueAfter: instancePoll}, d.Pools.All(ctx)
	optedIn := lo.SomeBy(lo.Values(pools), (*nodepool.Pool).OptedIn)
	if !optedIn && d.idle {
		return again, nil
	}
	machines, _, err := lookup.All(ctx, d.Client)
	if err != nil {
		return reconciler.Result{}, err
	}
	d.idle = !optedIn && !slices.ContainsFunc(machines, faulted) && !slices.ContainsFunc(machines, scheduled)
	if d.idle {
		return again, nil
	}
	d.poll(ctx, watched(machines, pools))
	if d.Clock.Since(lo.FromPtr(d.noticedAt.Load())) < hurryFor {
		again.RequeueAfter = hurriedPoll
	}
	return again, nil
}

// poll asks the cloud about the machines, and writes its answers on their Nodes.
func (d *Instances) poll(ctx context.Context, machines []machine.Machine) {
	now := d.Clock.Now()
	faults, cloudErr := d.ask(ctx, machines)
	if cloudErr == nil {
		d.answeredAt = now
	}
	// What an earlier process wrote may be of any age, so it does not stand.
	if silent := now.Sub(d.answeredAt) > cloudPatience; cloudErr == nil || silent {
		d.answer.Store(lo.Ternary(silent, nil, &faults))
		_ = d.write(ctx, machines, func(m machine.Machine) corev1.NodeCondition {
			return instanceHealthy(m, faults[m.Claim.Status.ProviderID], silent, now)
		})
	}
	d.faultCalls.note(cloudErr, now)
	if cloudErr == nil {
		cloudErr = d.readCalendar(ctx, machines, false)
	}
	d.calendarCalls.note(cloudErr, now)
	if cloudErr == nil || d.answer.Load() == nil || d.calendarCalls.blind(now) {
		d.report(ctx, cloudErr)
	}
}

// watched returns the machines that the cloud is asked about. A Node that has one of our conditions keeps it true even if
// its pool has since opted out.
func watched(machines []machine.Machine, pools map[string]*nodepool.Pool) []machine.Machine {
	return lo.Filter(machines, func(m machine.Machine, _ int) bool {
		if m.Claim.Status.ProviderID == "" {
			return false
		}
		marked := m.Node != nil && nodeutils.GetCondition(m.Node, v1alpha1.NodeInstanceHealthy).Type != ""
		return pools[m.PoolName()].OptedIn() || marked || scheduled(m)
	})
}

func claimsOf(machines []machine.Machine) []*v1.NodeClaim {
	return lo.Map(machines, func(m machine.Machine, _ int) *v1.NodeClaim { return m.Claim })
}

func faulted(m machine.Machine) bool {
	return m.Node != nil && !m.Deleting() && nodeutils.GetCondition(m.Node, v1alpha1.NodeInstanceHealthy).Status == corev1.ConditionFalse
}

func (d *Instances) ask(ctx context.Context, machines []machine.Machine) (map[string]fencing.Fault, error) {
	ctx, cancel := context.WithTimeout(ctx, lo.Ternary(d.answeredAt.IsZero() && slices.ContainsFunc(machines, faulted), firstPatience, cloudPatience/2))
	defer cancel()
	urgent := slices.ContainsFunc(machines, func(m machine.Machine) bool {
		silent := m.Silent() && !m.Deleting()
		return silent || faulted(m)
	})
	return d.Monitor.Faults(ctx, claimsOf(machines), urgent)
}

var faultMessages = map[fencing.Fault]string{
	fencing.FaultStopped:       "the cloud reports that the instance is stopped",
	fencing.FaultTerminated:    "the cloud reports that the instance is terminated",
	fencing.FaultInstanceCheck: "the cloud cannot reach the instance's operating system",
	fencing.FaultSystemCheck:   "the cloud reports that the instance's host has failed",
}

// instanceHealthy returns the condition that the machine should have. silent is set if the cloud has stopped answering.
func instanceHealthy(m machine.Machine, fault fencing.Fault, silent bool, now time.Time) corev1.NodeCondition {
	condition := corev1.NodeCondition{Type: v1alpha1.NodeInstanceHealthy, Status: corev1.ConditionTrue, Reason: "NoFault"}
	reboot := machine.LastReboot(m.Claim)
	rebooting, noNews := reboot.Status == metav1.ConditionTrue || now.Sub(reboot.LastTransitionTime.Time) < checkLag, fault == "" || silent
	switch {
	// A termination is final, although the cloud soon stops listing the instance.
	case m.SeenTerminated(), m.Deleting() && noNews, fault == fencing.FaultTerminated && endedByUs(m):
		return nodeutils.GetCondition(m.Node, condition.Type)
	case silent:
		condition.Status, condition.Reason, condition.Message = corev1.ConditionUnknown, "CloudUnavailable", "the cloud does not answer"
	case fault == "", rebooting && !fault.Off():
	default:
		condition.Status, condition.Reason, condition.Message = corev1.ConditionFalse, string(fault), faultMessages[fault]
	}
	return condition
}

// endedByUs reports whether Karpenter has asked the cloud to terminate the instance. One that ends while it is only being
// drained, as in a Spot reclaim, has died like any other.
func endedByUs(m machine.Machine) bool {
	draining := m.Phase() == machine.Draining && !m.Cleared() && !machine.Is(m.Claim, v1.ConditionTypeDrained)
	return m.Deleting() && !draining
}

// write logs what fails, and returns the last such error.
func (d *Instances) write(ctx context.Context, machines []machine.Machine, conditionOf func(machine.Machine) corev1.NodeCondition) (failed error) {
	if err := d.denial(ctx); err != nil {
		return err
	}
	changed := lo.Filter(machines, func(m machine.Machine, _ int) bool { return m.Node != nil && differs(m.Node, conditionOf(m)) })
	for _, err := range kube.Each(changed, func(m machine.Machine) error {
		return setCondition(ctx, d.Client, m.Node, conditionOf(m), d.Clock.Now())
	}) {
		if apierrors.IsForbidden(err) {
			d.mu.Lock()
			d.denied, d.accessCheckedAt = err, d.Clock.Now()
			d.mu.Unlock()
		} else if err != nil {
			log.FromContext(ctx).Error(err, "failed writing a node's condition")
			failed = err
		}
	}
	return failed
}

func (d *Instances) report(ctx context.Context, cloudErr error) {
	var problem *metav1.Condition
	denial := d.denial(ctx)
	switch {
	case denial != nil:
		problem = &metav1.Condition{Reason: "Forbidden", Message: "Failed status checks are left to stock Karpenter, which ignores budgets, " +
			"because the controller cannot write node conditions: " + text.Error(denial)}
	case cloudErr != nil:
		problem = &metav1.Condition{Reason: "CloudUnavailable", Message: "Repair goes by Kubernetes alone, and failed status checks are left to stock Karpenter, " +
			"because the cloud does not report on its instances: " + text.Error(cloudErr)}
	}
	if lo.FromPtr(problem).Reason == d.reported {
		return
	}
	if problem != nil {
		problem.Type, problem.Status = v1alpha1.ConditionInstanceMonitoring, metav1.ConditionFalse
		log.FromContext(ctx).Error(cmp.Or(denial, cloudErr), "failed monitoring instances")
	}
	d.reported = lo.FromPtr(problem).Reason
	d.Report(problem)
}
