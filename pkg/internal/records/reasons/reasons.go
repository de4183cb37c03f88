// Package reasons gives every termination a reason, and three outlets: the log, an event and a NodeTermination. It sits
// between all controllers and both the API server and the cloud, and never delays a termination.
package reasons

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	karpentermetrics "sigs.k8s.io/karpenter/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/utils/pretty"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/notify"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/store"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	// memory is how long a machine is remembered after its record is complete, in case a stale cache brings it up again.
	memory = 30 * time.Minute
	// glimpse is how long the last version of an object is kept.
	glimpse = time.Minute
)

// Config is what a Log needs.
type Config struct {
	Clock clock.Clock
	// Client reads from the cache, and Live past it. Neither is decorated.
	Client   client.Client
	Live     client.Reader
	Cloud    cloudprovider.CloudProvider
	Notifier *notify.Notifier
	// Explain says why the controller in the context deletes a NodeClaim. launchErr is the cloud's last refusal of it.
	Explain func(ctx context.Context, claim *v1.NodeClaim, launchErr error) machine.Cause
	Writer  *store.Writer
}

// Log is safe for concurrent use.
type Log struct {
	Config
	// activeSince is when this process began to lead: the time of the first call.
	activeSince func() time.Time
	wake        kube.Signal
	// entries holds an *entry by the record's name.
	entries sync.Map
	// intents holds a machine.Cause and launchErrors an error by UID, and users a name by kind and object name.
	intents, launchErrors, users *cache.Expiring
	// instances holds the provider IDs of the NodeClaims that have been announced.
	instances *cache.Expiring
	// lastSeen holds deleting NodeClaims by UID and deleting Nodes by provider ID, for a while after they have gone.
	lastSeen *cache.Expiring
}

// entry is a termination that this process has announced.
type entry struct {
	announce, announceInstance sync.Once
	// unlaunched is what was announced, if the NodeClaim had no instance by then.
	unlaunched *v1alpha1.NodeTerminationSpec

	mu    sync.Mutex
	claim *v1.NodeClaim
	// wanted is the record as it should be. queued is how many of its steps and overrides the Writer has been given.
	wanted *v1alpha1.NodeTermination
	queued int
	// forgetAt is set once the record is complete.
	forgetAt time.Time
}

// New returns a Log.
func New(cfg Config) *Log {
	return &Log{
		Config: cfg, activeSince: sync.OnceValue(cfg.Clock.Now),
		intents: cache.NewExpiring(), launchErrors: cache.NewExpiring(), users: cache.NewExpiring(),
		instances: cache.NewExpiring(), lastSeen: cache.NewExpiring(),
	}
}

func recall[T any](c *cache.Expiring, key string) (T, bool) {
	value, _ := c.Get(key)
	typed, ok := value.(T)
	return typed, ok
}

// Announce logs the end of a machine, and returns only when that is done. The record follows in the background. The line
// is repeated only for a launch that finishes after its NodeClaim was deleted, to name the instance.
func (l *Log) Announce(ctx context.Context, claim *v1.NodeClaim) {
	if _, announced := l.instances.Get(claim.Status.ProviderID); announced && claim.UID == "" {
		return // an instance that outlives its NodeClaim looks like an orphan, and has its reason already
	}
	name := record.Name(claim)
	known, _ := l.entries.LoadOrStore(name, &entry{})
	e := known.(*entry)
	e.announce.Do(func() {
		if err := kube.Guard(func() error { l.announce(ctx, e, claim); return nil }); err != nil {
			log.FromContext(ctx).Error(err, "failed explaining a termination")
		}
		l.wake.Raise(name)
	})
	if e.unlaunched != nil && claim.Status.ProviderID != "" {
		e.announceInstance.Do(func() {
			e.unlaunched.ProviderID = claim.Status.ProviderID
			l.say(e.unlaunched)
		})
	}
}

func (l *Log) say(r *v1alpha1.NodeTerminationSpec) {
	// Not the caller's logger, which has some of these keys already.
	log.Log.Info("terminating node", "reason", r.Reason, "detail", r.Detail, "initiator", r.Initiator,
		"NodeClaim", klog.KRef("", r.NodeClaim), "Node", klog.KRef("", r.Node), "NodePool", klog.KRef("", r.NodePool), "provider-id", r.ProviderID)
	if r.NodeClaim != "" && r.ProviderID != "" {
		l.instances.Set(r.ProviderID, nil, memory)
	}
}

func (l *Log) announce(ctx context.Context, e *entry, claim *v1.NodeClaim) {
	m, _ := lookup.MachineOf(ctx, l.Client, claim.DeepCopy()) // without its Node the record is only poorer
	var pods []*corev1.Pod
	if m.Node != nil {
		pods, _ = lookup.Pods(ctx, l.Client, m.Node.Name)
	}
	r := record.New(m, l.causeOf(ctx, m), pods)
	l.say(&r.Spec)
	if r.Spec.ProviderID == "" {
		e.unlaunched = r.Spec.DeepCopy()
	}
	l.Notifier.Normal(machine.Machine{Claim: lo.Ternary(claim.UID == "", nil, m.Claim), Node: m.Node}, v1alpha1.EventTerminating,
		fmt.Sprintf("%s: %s (initiator: %s)", r.Spec.Reason, r.Spec.Detail, r.Spec.Initiator))
	// What an earlier process began, it has counted. Times are whole seconds, and a restart can be quicker than that.
	_, own := l.intents.Get(string(claim.UID))
	inherited := !own && within(machine.CauseOf.Get(claim), time.Second, r.Spec.Time.Time)
	if !inherited && !r.Spec.Time.Time.Before(l.activeSince().Truncate(time.Second)) {
		metrics.Terminations.Inc(map[string]string{
			karpentermetrics.NodePoolLabel: r.Labels[v1.NodePoolLabelKey], karpentermetrics.ReasonLabel: pretty.ToSnakeCase(string(r.Spec.Reason)),
		})
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.claim, e.wanted = m.Claim, r
}
