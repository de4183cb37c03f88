package e2e_test

import (
	"fmt"
	"slices"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

const terminatingLine = "terminating node"

func listRecords(list client.ObjectList) {
	GinkgoHelper()
	scheme := runtime.NewScheme()
	do(v1alpha1.AddToScheme(scheme))
	do(must(client.New(cluster.ControlPlane.Config, client.Options{Scheme: scheme, Mapper: cluster.Client.RESTMapper()})).List(ctx, list))
}

func terminationRecords() []v1alpha1.NodeTermination {
	GinkgoHelper()
	var list v1alpha1.NodeTerminationList
	listRecords(&list)
	return list.Items
}

func stepNames(r v1alpha1.NodeTerminationSpec) []v1alpha1.StepName {
	return lo.Map(r.Steps, func(s v1alpha1.Step, _ int) v1alpha1.StepName { return s.Name })
}

// outlets checks the log line, the events and the record of a termination. A Host given to it lacks the parts that its
// machine never had.
type outlets struct {
	// loggedFirst says, by instance ID, whether the line was in the log when the cloud was first told to terminate.
	loggedFirst sync.Map
}

func watchOutlets() *outlets {
	o, c := &outlets{}, cluster
	c.EC2.OnTerminate(func(i ec2.Instance) {
		o.loggedFirst.LoadOrStore(i.ID, slices.ContainsFunc(c.Controllers(), func(process *sim.Controller) bool {
			lines, _ := process.Logs()
			return slices.ContainsFunc(lines, func(l sim.LogLine) bool {
				return l.Message == terminatingLine && l.Field("provider-id") == i.ProviderID()
			})
		}))
	})
	return o
}

type machineNames struct{ claim, node, pool, providerID string }

func namesOfHost(h sim.Host) (n machineNames) {
	if h.Machine != nil {
		n.pool, n.providerID = h.Machine.Instance.Tags[ec2.NodePoolTag], h.Machine.Instance.ProviderID()
	}
	if h.NodeClaim != nil {
		n.claim, n.pool = h.NodeClaim.Name, h.NodeClaim.Labels[karpv1.NodePoolLabelKey]
	}
	if h.Node != nil {
		n.node = h.Node.Name
	}
	return n
}

// expect waits for the machine's end, checks all three outlets, and returns the record. An empty initiator means any.
func (o *outlets) expect(h sim.Host, reason v1alpha1.TerminationReason, initiator, detail string) v1alpha1.NodeTerminationSpec {
	GinkgoHelper()
	want := namesOfHost(h)
	var found []v1alpha1.NodeTermination
	Eventually(func() []v1alpha1.StepName {
		found = lo.Filter(terminationRecords(), func(r v1alpha1.NodeTermination, _ int) bool {
			return want.claim != "" && r.Spec.NodeClaim == want.claim || want.providerID != "" && r.Spec.ProviderID == want.providerID
		})
		return stepNames(lo.FirstOrEmpty(found).Spec)
	}).Should(ContainElements(v1alpha1.StepCreated, v1alpha1.StepDeleted, v1alpha1.StepRemoved), "the record of %s for %+v", reason, want)
	Expect(found).To(HaveLen(1))
	r := found[0].Spec
	Expect(r).To(And(HaveField("Reason", reason), HaveField("Initiator", lo.CoalesceOrEmpty(initiator, r.Initiator)), HaveField("Detail", ContainSubstring(detail))))
	Expect(machineNames{r.NodeClaim, r.Node, r.NodePool, r.ProviderID}).To(Equal(want))
	Expect(found[0].Labels).To(HaveKeyWithValue(karpv1.NodePoolLabelKey, want.pool))
	if h.Machine != nil {
		i := h.Machine.Instance
		capacity := lo.Ternary(i.Reservation == "", karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeReserved)
		Expect([]string{r.ImageID, r.InstanceType, r.Zone, r.CapacityType}).To(HaveExactElements(i.Image, i.Type.Name, i.Zone, capacity))
		Expect(r.Age.Duration).To(BeNumerically(">", 0))
	}
	Expect(o.expectSaid(h, reason, r.Initiator)).To(Equal(r.Detail))
	return r
}

// expectSaid checks the log and the events, and returns the detail.
func (o *outlets) expectSaid(h sim.Host, reason v1alpha1.TerminationReason, initiator string) string {
	GinkgoHelper()
	want := namesOfHost(h)
	lines := lo.Filter(logged(terminatingLine), func(l sim.LogLine, _ int) bool {
		return machineNames{l.Field("NodeClaim", "name"), l.Field("Node", "name"), l.Field("NodePool", "name"), l.Field("provider-id")} == want
	})
	Expect(lines).NotTo(BeEmpty(), "the log line for %+v", want)
	for _, l := range lines {
		Expect([]string{l.Level, l.Field("reason"), l.Field("initiator")}).To(HaveExactElements("INFO", string(reason), initiator))
	}
	if h.Machine != nil && reason != v1alpha1.ReasonInstanceGone {
		Eventually(func() bool { return instanceOf(h).Live() }).Should(BeFalse())
		first, _ := o.loggedFirst.Load(h.Machine.Instance.ID)
		Expect(first).To(BeTrue(), "the line must come before the cloud's call")
	}
	detail := lines[0].Field("detail")
	for _, object := range lo.Compact([]client.Object{lo.Ternary[client.Object](h.NodeClaim == nil, nil, h.NodeClaim), lo.Ternary[client.Object](h.Node == nil, nil, h.Node)}) {
		Eventually(func() []string { return said(object, v1alpha1.EventTerminating) }).Should(ContainElement(HavePrefix(fmt.Sprintf("%s: %.100s", reason, detail))))
	}
	return detail
}
