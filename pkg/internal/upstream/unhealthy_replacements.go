package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream/launches"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// share is one candidate's part of a simulation.
type share struct {
	disruption.Command
	// proof is set if it waits for a new machine of its own pool.
	proof bool
	// zones are those of the existing nodes on which its pods were placed.
	zones []string
}

// shares are by the name of the candidate's Node.
type shares map[string]*share

func (all shares) of(pods []*corev1.Pod) []*share {
	return lo.Compact(lo.UniqMap(pods, func(p *corev1.Pod, _ int) *share { return all[p.Spec.NodeName] }))
}

func (s *share) candidate() *disruption.Candidate { return s.Candidates[0] }

// commandsFor splits one simulation into a command for each candidate.
func (u *unhealthy) commandsFor(ctx context.Context, results provisioning.Results, candidates []*disruption.Candidate) []disruption.Command {
	all := shares(lo.SliceToMap(candidates, func(c *disruption.Candidate) (string, *share) { return c.Node.Name, &share{Command: bare(c)} }))
	crowded := u.shareLaunches(ctx, results.NewNodeClaims, all)
	u.shareRoom(ctx, results.ExistingNodes, all)
	return lo.FlatMap(candidates, func(c *disruption.Candidate, _ int) []disruption.Command {
		s := all[c.Node.Name]
		if crowded && len(s.zones) > 0 && u.makeRoom(ctx, &s.Command, s.zones) {
			s.proof = true
		}
		if u.step(c).OnProof && !s.proof {
			probe, err := u.likeForLike(ctx, c)
			if err != nil {
				return u.unreplaceable(ctx, c, machine.Setback{Cause: machine.NoProof, Error: text.Error(err)})
			}
			u.attach(&s.Command, probe, c)
		}
		return []disruption.Command{s.Command}
	})
}

// shareLaunches has each replacement launched by the first that it serves, and awaited by all. Any other launch is the
// provisioner's. It reports whether one of those is for pods whose room has gone to others.
func (u *unhealthy) shareLaunches(ctx context.Context, claims []*provisioning.NodeClaim, all shares) (crowded bool) {
	displaced := u.displaced()
	for _, claim := range claims {
		served := all.of(claim.Pods)
		if len(served) == 0 {
			crowded = crowded || slices.ContainsFunc(claim.Pods, displaced)
			continue
		}
		if u.overLimit(ctx, claim.NodePoolName) != nil {
			continue
		}
		u.attach(&served[0].Command, claim, lo.Map(served, func(s *share, _ int) *disruption.Candidate { return s.candidate() })...)
		for _, s := range served {
			s.proof = s.proof || claim.NodePoolName == s.candidate().NodePool.Name
		}
	}
	return crowded
}

// shareRoom notes where pods were placed on nodes that exist. One that is still booting is awaited like a replacement.
func (u *unhealthy) shareRoom(ctx context.Context, nodes []*provisioning.ExistingNode, all shares) {
	for _, node := range nodes {
		for i, s := range all.of(node.Pods) {
			s.zones = append(s.zones, node.Labels()[corev1.LabelTopologyZone])
			if i == 0 {
				s.Results.ExistingNodes = append(s.Results.ExistingNodes, node) // the queue nominates it
			}
			if c := s.candidate(); !node.Initialized() && u.stock.Pools.Of(ctx, node.NodeClaim).Enabled() {
				u.awaited[c.NodeClaim.Name] = append(u.awaited[c.NodeClaim.Name], node.NodeClaim.Name)
				s.proof = s.proof || u.stock.Pools.Of(ctx, node.NodeClaim).Name == c.NodePool.Name
			}
		}
	}
}

// attach has the command launch a replacement. It is named now, so that the link can be stored before it exists.
func (u *unhealthy) attach(cmd *disruption.Command, claim *provisioning.NodeClaim, served ...*disruption.Candidate) {
	const maxPrefix, suffix = 58, 5 // as the API server names objects
	name := lo.Substring(claim.NodePoolName+"-", 0, maxPrefix) + rand.String(suffix)
	claim.Annotations = lo.Assign(claim.Annotations, map[string]string{nameHint: name})
	machine.Replaces.Set(&claim.NodeClaim, lo.Map(served, func(c *disruption.Candidate, _ int) string { return c.NodeClaim.Name }))
	u.avoidFailingZones(claim)
	for _, c := range served {
		u.awaited[c.NodeClaim.Name] = append(u.awaited[c.NodeClaim.Name], name)
	}
	cmd.Replacements = append(cmd.Replacements, &disruption.Replacement{NodeClaim: claim})
	cmd.Results.NewNodeClaims = append(cmd.Results.NewNodeClaims, claim)
}

// avoidFailingZones goes by the plan, which is ahead of the stored storm and also covers a pool that is not in it.
func (u *unhealthy) avoidFailingZones(claim *provisioning.NodeClaim) {
	if pool := u.plan.Pools[claim.NodePoolName]; pool != nil && len(pool.FailingZones) > 0 {
		narrow(claim, corev1.NodeSelectorOpNotIn, pool.FailingZones...)
	}
}

// narrow restricts a replacement's zones and reports true, or else leaves it as it is if it could then not launch.
func narrow(claim *provisioning.NodeClaim, operator corev1.NodeSelectorOperator, zones ...string) bool {
	narrowed, types, ok := launches.Narrow(claim.Requirements, claim.InstanceTypeOptions, scheduling.NewRequirement(corev1.LabelTopologyZone, operator, zones...))
	if ok {
		claim.Requirements, claim.InstanceTypeOptions = narrowed, types
	}
	return ok
}

// fromTemplate returns a NodeClaim for no pods in particular, with the instance types that the pool can launch now.
func (u *unhealthy) fromTemplate(ctx context.Context, c *disruption.Candidate) (*provisioning.NodeClaim, error) {
	if class := c.NodePool.StatusConditions().Get(v1.ConditionTypeNodeClassReady); class.IsFalse() {
		ref := c.NodePool.Spec.Template.Spec.NodeClassRef
		return nil, fmt.Errorf("the %s %s is not ready (%s)", ref.Kind, ref.Name, class.Message)
	}
	if !c.NodePool.StatusConditions().Root().IsTrue() || !c.NodePool.DeletionTimestamp.IsZero() {
		return nil, errors.New("the NodePool is not ready")
	}
	if err := u.overLimit(ctx, c.NodePool.Name); err != nil {
		return nil, err
	}
	types, err := u.stock.Cloud.GetInstanceTypes(ctx, c.NodePool)
	if err != nil {
		return nil, fmt.Errorf("the pool's instance types do not resolve, %w", err)
	}
	claim := &provisioning.NodeClaim{NodeClaimTemplate: *provisioning.NewNodeClaimTemplate(c.NodePool)}
	claim.InstanceTypeOptions = launches.Launchable(types, claim.Requirements)
	if len(claim.InstanceTypeOptions) == 0 {
		return nil, errSoldOut
	}
	return claim, nil
}

var errSoldOut = errors.New("none of the pool's instance types is available")

// likeForLike returns a node to launch as proof. One of the same type proves the most.
func (u *unhealthy) likeForLike(ctx context.Context, c *disruption.Candidate) (*provisioning.NodeClaim, error) {
	claim, err := u.fromTemplate(ctx, c)
	if err != nil {
		return nil, err
	}
	u.avoidFailingZones(claim) // before the type is picked, as the old one may be on offer there alone
	claim.Spec.Resources = *c.NodeClaim.Spec.Resources.DeepCopy()
	same := slices.IndexFunc(claim.InstanceTypeOptions, func(t *cloudprovider.InstanceType) bool { return t.Name == c.Labels()[corev1.LabelInstanceTypeStable] })
	if same >= 0 && !claim.Requirements.HasMinValues() && !u.avoidsTypeOf(c) {
		claim.InstanceTypeOptions = claim.InstanceTypeOptions[same : same+1]
	}
	return claim, nil
}
