// Package incidents keeps a NodeIncident for each spell of ill health. It is told of each plan, and does all else in the
// background, so that no repair waits for it.
package incidents

import (
	"context"
	"sync"
	"time"

	"github.com/samber/lo"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/incident"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/store"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const tick = time.Second

// Config is what a Recorder needs.
type Config struct {
	controllers.Env
	// Console may be nil.
	Console fencing.Console
	// InstanceOf returns the cloud's last word on a machine, or nothing if it has none.
	InstanceOf func(machine.Machine) string
	Writer     *store.Writer
}

// Recorder follows the open incidents.
type Recorder struct {
	Config
	warnings         warnings
	leases, consoles *rate.Limiter

	// mu guards the rest and every entry. Nothing holds it over a call to a server, since a pass waits for it.
	mu sync.Mutex
	// entries are by the incident's name, and latest has each machine's newest.
	entries, latest map[string]*entry
	// plans counts the plans that have been observed.
	plans int
	// restored is set once the incidents of an earlier process have been taken up. Only restore writes it.
	restored bool
}

// entry is an open incident.
type entry struct {
	name string
	spec incident.Spec
	// step is the last in which the machine was unwell, which was in that plan. instance is the cloud's word then.
	step     decide.Step
	plan     int
	instance string
	site     incident.Site
	// silent is set until the kubelet's lease has been read.
	silent bool
	// leaving is set once the machine is being deleted, and gone once it has been looked for in vain.
	leaving, gone bool
	carriedAt     time.Time
	// collecting is set while evidence is being read, and rereadAt is when the console is worth one more try.
	collecting bool
	rereadAt   time.Time
	closedAt   time.Time
	saved      saved
}

// New returns a Recorder.
func New(cfg Config) *Recorder {
	return &Recorder{
		Config: cfg, entries: map[string]*entry{}, latest: map[string]*entry{},
		leases: rate.NewLimiter(leasesPerSecond, leasesPerSecond), consoles: rate.NewLimiter(consolesPerSecond, consoleBurst),
	}
}

// Register implements operatorpkg's Controller.
func (r *Recorder) Register(_ context.Context, m manager.Manager) error {
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		ctx = log.IntoContext(ctx, log.Log.WithValues("controller", "repair.incidents"))
		go wait.UntilWithContext(ctx, func(ctx context.Context) { guard(ctx, r.restore) }, store.RetryPeriod)
		go wait.UntilWithContext(ctx, func(ctx context.Context) { guard(ctx, r.save) }, tick)
		wait.UntilWithContext(ctx, func(ctx context.Context) { guard(ctx, r.followAll) }, tick)
		return nil
	}))
}

func guard(ctx context.Context, work func(context.Context)) {
	if err := kube.Guard(func() error { work(ctx); return nil }); err != nil {
		log.FromContext(ctx).Error(err, "failed following incidents")
	}
}

// Observe is given each plan before it is carried out, while the pods are still on their nodes. It reads only the cache.
func (r *Recorder) Observe(ctx context.Context, plan decide.Plan) {
	guard(ctx, func(ctx context.Context) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.plans++
		for _, step := range plan.Steps {
			if incident.Unwell(step) {
				r.observe(ctx, step, r.Clock.Now())
			}
		}
	})
}

func (r *Recorder) observe(ctx context.Context, step decide.Step, now time.Time) {
	e := r.latest[record.Name(step.Claim)]
	newSpell := e == nil || e.spec.Outcome != ""
	switch {
	case newSpell && expected(e, step):
		return
	case newSpell:
		e = r.beginSpell(e, step, now)
	case step.Deleting():
		return // what it shows from here on may be our own doing
	}
	e.spec = incident.Note(e.spec, step, now)
	acts := incident.Acts(step) && !incident.Acts(e.step)
	if newSpell || acts {
		e.carry(r.podsOn(ctx, step.Machine), now)
		e.site = incident.SiteOf(e.spec, step.Machine, e.site)
	}
	e.step, e.plan, e.instance = step, r.plans, r.InstanceOf(step.Machine)
}

// expected reports whether the machine is unwell only as any that is ended or drained becomes. last may be nil.
func expected(last *entry, step decide.Step) bool {
	if last != nil && record.Fatal(last.spec.Outcome) {
		return step.Deleting() || last.leaving
	}
	return step.Deleting() && !step.Carries().Workload && machine.EndingOf.Get(step.Claim) == nil
}

// beginSpell goes on with the machine's last incident, which may be nil, if it has only just recovered from that.
func (r *Recorder) beginSpell(last *entry, step decide.Step, now time.Time) *entry {
	if last != nil && last.spec.Outcome == v1alpha1.OutcomeRecovered && last.closedAt.IsZero() {
		last.spec, last.site = incident.Relapse(last.spec, step), incident.Site{}
		return last
	}
	e := &entry{silent: step.Verdict.Fault.Kind == diagnosis.Dead}
	e.name, e.spec = incident.Open(step)
	e.spec.First = incident.Observe(step.Machine, r.InstanceOf(step.Machine), now)
	r.entries[e.name], r.latest[e.spec.Machine] = e, e
	return e
}

// podsOn returns nil if it cannot tell.
func (r *Recorder) podsOn(ctx context.Context, m machine.Machine) []*corev1.Pod {
	if m.Claim.Status.NodeName == "" {
		return nil
	}
	pods, _ := lookup.Pods(ctx, r.Client, lo.CoalesceOrEmpty(lo.FromPtr(m.Node).Name, m.Claim.Status.NodeName))
	return pods
}

func (e *entry) carry(pods []*corev1.Pod, now time.Time) {
	e.carriedAt = now
	// The pods of a dead node can only be lost, and those that are must stay on record.
	if pods != nil && e.site.DeadSince.IsZero() && e.site.LeftAt.IsZero() {
		e.spec = incident.Carry(e.spec, pods)
	}
}

func (r *Recorder) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}
