// Package method is the Unhealthy disruption method. It turns the repairs that a plan has picked into commands for
// Karpenter's queue, with Karpenter's own candidates, budgets and scheduling simulation.
package method

import (
	"context"
	"fmt"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

// Unhealthy works out the commands of one pass.
type Unhealthy struct {
	karpenter *upstream.Karpenter
	plan      plan.Plan
	steps     map[string]plan.Step

	// Awaited names, by NodeClaim, the replacements that its repair must wait for. Another command may launch them.
	Awaited map[string][]string
	// Refused says, by NodeClaim, why it got no command.
	Refused map[string]Refusal
}

// Refusal is why a repair cannot start.
type Refusal struct {
	Why string
	// Brief is set if that is expected to pass within moments.
	Brief bool
}

var _ upstream.Supervised = (*Unhealthy)(nil)

// New returns the method for some steps of a plan.
func New(k *upstream.Karpenter, p plan.Plan, steps []plan.Step) *Unhealthy {
	return &Unhealthy{
		karpenter: k, plan: p, steps: lo.KeyBy(steps, func(s plan.Step) string { return s.Claim.Name }),
		Awaited: map[string][]string{}, Refused: map[string]Refusal{},
	}
}

// Reason implements disruption.Method.
func (*Unhealthy) Reason() v1.DisruptionReason { return v1.DisruptionReasonUnhealthy }

// Class implements disruption.Method. Under it, PDBs and do-not-disrupt do not rule a candidate out.
func (*Unhealthy) Class() string { return disruption.RepairDisruptionClass }

// ConsolidationType implements disruption.Method.
func (*Unhealthy) ConsolidationType() string { return "" }

// Supervised implements upstream.Supervised.
func (*Unhealthy) Supervised() {}

// ShouldDisrupt implements disruption.Method.
func (u *Unhealthy) ShouldDisrupt(_ context.Context, c *disruption.Candidate) bool {
	return lo.HasKey(u.steps, c.NodeClaim.Name)
}

// Step returns the step behind a candidate.
func (u *Unhealthy) Step(c *disruption.Candidate) plan.Step { return u.steps[c.NodeClaim.Name] }

// Candidates builds candidates for these machines alone, where stock builds one for every node.
func (u *Unhealthy) Candidates(ctx context.Context, steps []plan.Step) []*disruption.Candidate {
	k := u.karpenter
	pools := map[string]*v1.NodePool{}
	types := map[string]map[string]*cloudprovider.InstanceType{}
	return lo.FilterMap(steps, func(step plan.Step, _ int) (*disruption.Candidate, bool) {
		if name := step.Pool.Name; pools[name] == nil {
			pools[name] = step.Pool.DeepCopy()
			// They serve only to price the node, so a pool whose types do not resolve can still be repaired.
			resolved, _ := k.Cloud.GetInstanceTypes(ctx, pools[name])
			types[name] = lo.KeyBy(resolved, func(t *cloudprovider.InstanceType) string { return t.Name })
		}
		// No PDB rules a repair out, so none is loaded.
		c, err := disruption.NewCandidate(ctx, k.Client, k.Recorder, k.Clock, stateNode(step.Machine), nil, pools, types, k.Queue, u.Class())
		if err != nil {
			u.Refused[step.Claim.Name] = Refusal{Why: "Karpenter will not disrupt it: " + text.Clean(err.Error(), text.Quote)}
			return nil, false
		}
		if fault := step.Verdict.Fault; fault != nil {
			c.RepairPolicyResult.Condition = fault.Condition
		}
		return c, true
	})
}

// stateNode is built afresh, because the one in cluster state may be nominated for ever by a pending pod, or be missing
// its Node for want of a label.
func stateNode(m plan.Machine) *state.StateNode {
	n := state.NewNode()
	n.NodeClaim, n.Node = m.Claim.DeepCopy(), m.Node.DeepCopy()
	if n.Node == nil {
		// Upstream's candidates need one. Under the NodeClaim's name it has no pods, and is no other machine's.
		n.Node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Claim.Name}, Spec: corev1.NodeSpec{ProviderID: m.Claim.Status.ProviderID}}
	}
	n.Node.Labels = lo.Assign(n.Node.Labels, m.Claim.Labels, map[string]string{v1.NodeRegisteredLabelKey: "true"})
	return n
}

// ComputeCommands implements disruption.Method. Each command has one candidate, so that each repair can be committed or
// called off by itself.
func (u *Unhealthy) ComputeCommands(ctx context.Context, budgets map[string]int, candidates ...*disruption.Candidate) ([]disruption.Command, error) {
	var commands []disruption.Command
	var dynamic []*disruption.Candidate
	for name, pool := range u.plan.Pools {
		budgets[name] += pool.Budget.Stalled
	}
	for _, c := range candidates {
		// The plan has counted already, from API objects. Stock's count is the second opinion.
		if c.Initialized() {
			if budgets[c.NodePool.Name] <= 0 {
				u.Refused[c.NodeClaim.Name] = Refusal{Why: "the disruption budget is in use, until another disruption in the pool has finished", Brief: true}
				continue
			}
			budgets[c.NodePool.Name]--
		}
		switch {
		case u.Step(c).Action == plan.Reboot:
			cmd := Command(c)
			cmd.Reboot = true
			commands = append(commands, cmd)
		case c.OwnedByStaticNodePool():
			commands = append(commands, u.replaceStatic(ctx, c)...)
		default:
			dynamic = append(dynamic, c)
		}
	}
	return lo.Filter(append(commands, u.replaceDynamic(ctx, dynamic)...), func(cmd disruption.Command, _ int) bool {
		c := cmd.Candidates[0]
		needless := u.Step(c).Action == plan.Prewarm && len(u.Awaited[c.NodeClaim.Name]) == 0
		if needless {
			u.Refused[c.NodeClaim.Name] = Refusal{Why: "its pods fit on other nodes, so there is nothing to launch early"}
		}
		return !needless
	}), nil
}

// Command returns a command that holds the candidate and launches nothing.
func Command(c *disruption.Candidate) disruption.Command {
	// The method is a blank one, as a command lives long and a plan refers to the whole cluster.
	return disruption.Command{Method: &Unhealthy{}, Candidates: []*disruption.Candidate{c}}
}

// unreplaceable settles a candidate for which no replacement can be had: a dead one goes all the same.
func (u *Unhealthy) unreplaceable(ctx context.Context, c *disruption.Candidate, refusal Refusal) []disruption.Command {
	if u.Step(c).Action == plan.Fence {
		return []disruption.Command{Command(c)}
	}
	refusal.Brief = refusal.Brief || u.justEdited(ctx, c.NodePool.Name)
	if gate := u.plan.Pools[c.NodePool.Name].Gate; len(gate.Holds) > 0 && !refusal.Brief {
		refusal.Why = fmt.Sprintf("the pool's launches are backing off (%s), and %s", gate.Describe(u.karpenter.Clock.Now()), refusal.Why)
	}
	u.Refused[c.NodeClaim.Name] = refusal
	return nil
}

// justEdited reports whether the pool's readiness has just changed. Every edit makes it unready for a moment, and a
// repair that was set back for that would lose its place to a less urgent one.
func (u *Unhealthy) justEdited(ctx context.Context, name string) bool {
	const moment = 3 * time.Second
	var pool v1.NodePool
	return u.karpenter.Client.Get(ctx, client.ObjectKey{Name: name}, &pool) == nil &&
		u.karpenter.Clock.Since(objects.Condition(pool.Status.Conditions, status.ConditionReady).LastTransitionTime.Time) < moment
}
