package upstream

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

type stockMethod struct{ disruption.Method }

func (stockMethod) Reason() v1.DisruptionReason { return v1.DisruptionReasonUnhealthy }
func (stockMethod) ConsolidationType() string   { return "" }

func (f *fixture) start(method disruption.Method, machines ...machine.Machine) *disruption.Command {
	cmd := &disruption.Command{Method: method, CreationTimestamp: f.clock.Now()}
	for _, m := range machines {
		node := state.NewNode()
		node.NodeClaim, node.Node = m.Claim.DeepCopy(), m.Node.DeepCopy()
		cmd.Candidates = append(cmd.Candidates, &disruption.Candidate{StateNode: node, NodePool: f.Pools.Of(f.ctx, m.Claim).NodePool})
	}
	f.Expect(f.Queue.StartCommand(f.ctx, cmd)).To(Succeed())
	f.Expect(f.marked()).To(HaveLen(len(machines)))
	return cmd
}

// awaiting has the command wait for a replacement that is still booting.
func (f *fixture) awaiting(cmd *disruption.Command) {
	replacement := f.machine("new", ourPool, testutil.Unregistered(0))
	cmd.Replacements = []*disruption.Replacement{{Name: replacement.Claim.Name, NodeClaim: &scheduling.NodeClaim{}}}
}

func (f *fixture) currentNode(m machine.Machine) *corev1.Node {
	node := &corev1.Node{}
	f.Expect(f.api.Get(f.ctx, client.ObjectKeyFromObject(m.Node), node)).To(Succeed())
	return node
}

func (f *fixture) tainted(m machine.Machine) bool {
	return machine.HasTaint(f.currentNode(m), v1.DisruptedTaintKey)
}

func TestQueueHoldsARepairUntilItIsCommitted(t *testing.T) {
	f := assemble(t)
	look, m := reconcilerOf[*disruption.Queue](f), f.machine("old", ourPool)
	cmd := f.start(&unhealthy{}, m)

	f.Expect(look(m)).To(BeNumerically(">", 0), "a refused Delete must be retried")
	f.Expect(f.deleted(m)).To(BeFalse())
	f.Expect(f.current(m).Annotations).NotTo(HaveKey(v1.NodeClaimTerminationTimestampAnnotationKey))
	f.Expect(commandOf(f.Queue, m.Claim)).To(BeIdenticalTo(cmd))

	f.Expect(f.api.Delete(f.ctx, m.Claim)).To(Succeed())
	f.Expect(look(m)).To(BeZero())
	f.Expect(cmd.Succeeded).To(BeTrue())
	f.Expect(f.Queue.IsEmpty()).To(BeTrue())
}

func TestQueueStillDeletesForStock(t *testing.T) {
	f := assemble(t)
	m := f.machine("old", ourPool)
	f.start(stockMethod{}, m)
	reconcilerOf[*disruption.Queue](f)(m)
	f.Expect(f.deleted(m)).To(BeTrue())
}

func TestQueueTimesOutOnlyStockCommands(t *testing.T) {
	for method, kept := range map[disruption.Method]bool{&unhealthy{}: true, stockMethod{}: false} {
		f := assemble(t)
		m := f.machine("old", ourPool)
		f.awaiting(f.start(method, m))
		f.clock.Step(f.Queue.GetMaxRetryDuration() + time.Hour)
		reconcilerOf[*disruption.Queue](f)(m)
		f.Expect(commandOf(f.Queue, m.Claim) != nil).To(Equal(kept), "%T", method)
		f.Expect(f.tainted(m)).To(Equal(kept), "%T", method)
		f.Expect(f.deleted(m)).To(BeFalse())
	}
}

func TestQueueDoesNotAwaitTheReplacementOfADeletedNode(t *testing.T) {
	f := assemble(t)
	m := f.machine("old", ourPool)
	cmd := f.start(&unhealthy{}, m)
	f.awaiting(cmd)
	f.Expect(f.api.Delete(f.ctx, m.Claim)).To(Succeed())
	reconcilerOf[*disruption.Queue](f)(m)
	f.Expect(cmd.Succeeded).To(BeTrue())
}

func TestVanishedFirstCandidate(t *testing.T) {
	for pool, freed := range map[string]bool{ourPool: true, stockPool: false} {
		f := assemble(t)
		first := f.machine("first", pool)
		f.start(stockMethod{}, first, f.machine("second", pool))
		claim := f.current(first)
		claim.Finalizers = nil
		f.Expect(f.api.Update(f.ctx, claim)).To(Succeed())
		f.Expect(f.api.Delete(f.ctx, claim)).To(Succeed())
		reconcilerOf[*disruption.Queue](f)(first)
		// Once upstream frees the other pool's too, completeOrphan can go.
		f.Expect(f.Queue.IsEmpty()).To(Equal(freed), pool)
		f.Expect(f.marked()).To(lo.Ternary(freed, BeEmpty(), Not(BeEmpty())), pool)
	}
}

func TestRelease(t *testing.T) {
	for name, age := range map[string]testutil.Option{"initialized": testutil.Healthy(time.Hour), "stuck": testutil.Uninitialized(time.Hour)} {
		t.Run(name, func(t *testing.T) {
			f := assemble(t)
			m := f.machine("old", ourPool, age)
			f.start(&unhealthy{}, m)
			f.Expect(f.tainted(m)).To(BeTrue())
			f.Expect(machine.Is(f.current(m), v1.ConditionTypeDisruptionReason)).To(BeTrue())

			f.Expect(f.Unmark(f.ctx, machine.Machine{Claim: f.current(m), Node: m.Node})).To(Succeed())
			f.Expect(reconcilerOf[*disruption.Queue](f)(m)).To(BeZero())
			f.Expect(f.tainted(m)).To(BeFalse())
			f.Expect(machine.Is(f.current(m), v1.ConditionTypeDisruptionReason)).To(BeFalse())
			f.Expect(f.marked()).To(BeEmpty())
			f.Expect(f.Queue.IsEmpty()).To(BeTrue())
			f.Expect(f.deleted(m)).To(BeFalse())
		})
	}
}

func TestUnmarkLeavesAStockCommandAlone(t *testing.T) {
	f := assemble(t)
	m := f.machine("old", ourPool)
	f.start(stockMethod{}, m)
	f.Expect(f.Unmark(f.ctx, m)).To(Succeed())
	f.Expect(f.tainted(m)).To(BeTrue())
	f.Expect(f.marked()).To(ConsistOf("old"))
}
