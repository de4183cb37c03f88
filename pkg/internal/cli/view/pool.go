package view

import (
	"fmt"
	"math"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/screen"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// The modes of a pool, beside those of a repair block.
const (
	ModeStock   = "Stock"
	ModeInvalid = "Invalid"
)

// Pool is the state of a NodePool.
type Pool struct {
	Name string `json:"name"`
	// Mode is Enabled, DryRun, Disabled, Stock or Invalid.
	Mode string `json:"mode"`
	// Defaulted is set if the pool has no block, and the controller gives it the default one.
	Defaulted bool   `json:"defaulted,omitempty"`
	Problem   string `json:"problem,omitempty"`
	// Monitoring says why the cloud's word on instances cannot be used, if it cannot.
	Monitoring string `json:"monitoring,omitempty"`
	// Nodes and Budget are unset if the machines cannot be read.
	Nodes   *int     `json:"nodes,omitempty"`
	Budget  *Budget  `json:"budget,omitempty"`
	Storm   *Storm   `json:"storm,omitempty"`
	Backoff *Backoff `json:"backoff,omitempty"`
	// RateLimit and all that follows are unset too if the machines cannot be read.
	RateLimit    *RateLimit    `json:"rateLimit,omitempty"`
	Unproven     int           `json:"unprovenRepairs,omitempty"`
	Chains       []Chain       `json:"chains,omitempty"`
	Rollouts     []Rollout     `json:"rollouts,omitempty"`
	AvoidedTypes []AvoidedType `json:"avoidedTypes,omitempty"`
}

// Budget is a pool's Unhealthy budget.
type Budget struct {
	Allowed int `json:"allowed"`
	// Unlimited is set while no budget covers repair, and allowed is then 2147483647.
	Unlimited bool `json:"unlimited,omitempty"`
	// InUse counts every disruption of the pool.
	InUse int `json:"inUse"`
	// Binding names the entry of spec.disruption.budgets that sets the limit.
	Binding string `json:"binding,omitempty"`
}

func (b Budget) String() string {
	if b.Unlimited {
		return fmt.Sprintf("%d in use, unlimited", b.InUse)
	}
	return fmt.Sprintf("%d of %d in use", b.InUse, b.Allowed)
}

// Storm is a spell of repair on proof.
type Storm struct {
	Since   time.Time `json:"since"`
	AtATime int       `json:"atATime,omitempty"`
	Message string    `json:"message"`
}

// Backoff is what delays a pool's launches.
type Backoff struct {
	Delays []Delay `json:"holds,omitempty"`
	// Workloads get no new node in this pool.
	Workloads []string `json:"workloads,omitempty"`
	Message   string   `json:"message"`
}

// Delay covers one zone, instance type, extended resource or pool that hosts replacements, or with none the whole pool.
type Delay struct {
	Zone         string    `json:"zone,omitempty"`
	InstanceType string    `json:"instanceType,omitempty"`
	Resource     string    `json:"resource,omitempty"`
	HostPool     string    `json:"hostPool,omitempty"`
	Failures     int       `json:"failures"`
	Until        time.Time `json:"until"`
	Probing      bool      `json:"probing,omitempty"`
}

// ModeOf names how a pool is repaired.
func ModeOf(pool *nodepool.Pool) string {
	switch {
	case !pool.OptedIn():
		return ModeStock
	case pool.Invalid != nil:
		return ModeInvalid
	}
	return string(pool.Config.Mode)
}

func basePool(pool *nodepool.Pool) Pool {
	p := Pool{Name: clean(pool.Name), Mode: ModeOf(pool), Defaulted: pool.Implied}
	p.Monitoring = clean(machine.Condition(pool.Status.Conditions, v1alpha1.ConditionInstanceMonitoring).Message)
	if pool.Invalid != nil {
		p.Problem = clean(pool.Invalid.Error())
	}
	return p
}

func plannedPool(pool *nodepool.Pool, planned *decide.PoolPlan, steps []decide.Step, nodes int, now time.Time) Pool {
	p := basePool(pool)
	p.Nodes = &nodes
	if planned == nil {
		return p
	}
	p.Budget = &Budget{Allowed: planned.Budget.Allowed, Unlimited: planned.Budget.Allowed == math.MaxInt32, InUse: planned.Budget.InUse, Binding: planned.Budget.Binding}
	if planned.InStorm() {
		p.Storm = &Storm{Since: instant(planned.State.Storm.Since.Time), AtATime: planned.Window, Message: clean(planned.DescribeStorm())}
	}
	p.Backoff, p.RateLimit, p.Unproven, p.Chains = backoffOf(planned.Backoff, now), rateLimitOf(planned), planned.Unproven, chainsOf(steps)
	p.Rollouts, p.AvoidedTypes = rolloutsOf(planned), avoidedOf(planned)
	return p
}

func backoffOf(b backoff.Backoff, now time.Time) *Backoff {
	if len(b.Delays) == 0 {
		return nil
	}
	result := &Backoff{Message: clean(b.Describe(now))}
	for _, d := range b.Delays {
		name := func(kind nodepool.KeyKind) string { return clean(kind.Name(d.Key)) }
		if workload := name(nodepool.ByWorkload); workload != "" {
			result.Workloads = append(result.Workloads, workload)
			continue
		}
		result.Delays = append(result.Delays, Delay{
			Zone: name(nodepool.ByZone), InstanceType: name(nodepool.ByInstanceType), Resource: name(nodepool.ByResource), HostPool: name(nodepool.ByHost),
			Failures: d.Failures, Until: instant(d.Until), Probing: d.Probing,
		})
	}
	return result
}

// reportedPool repeats the pool's conditions, for a user who cannot see its machines.
func reportedPool(pool *nodepool.Pool) Pool {
	p := basePool(pool)
	if c := machine.Condition(pool.Status.Conditions, v1alpha1.ConditionRepairStorm); c.Status == metav1.ConditionTrue {
		p.Storm = &Storm{Since: instant(c.LastTransitionTime.Time), Message: clean(c.Message)}
	}
	if c := machine.Condition(pool.Status.Conditions, v1alpha1.ConditionLaunchBackoff); c.Status == metav1.ConditionTrue {
		p.Backoff = &Backoff{Message: clean(c.Message)}
	}
	return p
}

func drawPools(s *screen.Screen, pools []Pool) {
	header := []string{"NODEPOOL", "MODE", "NODES", "BUDGET", "STORM", "BACKOFF", "+BUDGET FROM", "+RATE LIMIT"}
	s.Table(header, lo.Map(pools, func(p Pool, _ int) []screen.Cell { return p.row(s) }))
	s.Gap()
	for _, p := range pools {
		if p.Problem != "" {
			s.Line(screen.Red, p.Name+" is not repaired: "+p.Problem)
		}
		if p.Monitoring != "" {
			s.Line(screen.Yellow, p.Name+": "+p.Monitoring)
		}
		if p.Storm != nil {
			s.Line("", p.Name+" is in a storm. "+p.Storm.Message)
		}
		if p.Backoff != nil {
			s.Line("", p.Name+" is backing off: "+p.Backoff.Message)
		}
		drawLimits(s, p)
		drawCauses(s, p)
	}
	s.Gap()
}

func (p Pool) row(s *screen.Screen) []screen.Cell {
	row := screen.Cells(p.Name, p.Mode+text.If(p.Defaulted, " (defaulted)"), "", "", "", "", lo.FromPtr(p.Budget).Binding, "")
	if p.Problem != "" {
		row[1].Color = screen.Red
	}
	if p.Nodes != nil {
		row[2].Text = fmt.Sprint(*p.Nodes)
	}
	if p.Budget != nil {
		row[3].Text = p.Budget.String()
	}
	if p.Storm != nil {
		row[4] = screen.Cell{Text: "began " + s.Relative(p.Storm.Since), Color: screen.Red}
	}
	if p.Backoff != nil {
		row[5] = screen.Cell{Text: text.Count(max(len(p.Backoff.Delays)+len(p.Backoff.Workloads), 1), "hold"), Color: screen.Yellow}
	}
	if r := p.RateLimit; r != nil {
		row[7].Text = fmt.Sprintf("%d of %d in %s", r.Used, r.Allowed, r.Window)
	}
	return row
}
