package cli

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// lease adds the controller's Lease.
func (s *scene) lease(namespace, holder string, renewed time.Duration) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: cluster.LeaseName},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: new(int32(15)), RenewTime: &metav1.MicroTime{Time: testutil.Ago(renewed).Time}},
	}
	s.objects = append(s.objects, lease)
	return lease
}

func TestLeader(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	c := &cluster.Cluster{Now: testutil.Now}
	leader := func() *cluster.Leader {
		c.Client = s.client()
		return c.Leader(t.Context())
	}
	s.lease("kube-system", "scheduler", 0).Name = "kube-scheduler"
	g.Expect(leader()).To(BeNil())
	s.lease("a", "crashed", 16*time.Second)
	g.Expect(leader()).To(And(HaveField("Running", false), HaveField("Holder", "crashed")))
	lease := s.lease("b", "", 2*time.Second)
	g.Expect(leader()).To(And(HaveField("Running", false), HaveField("Holder", "")))
	lease.Spec.HolderIdentity = new("pod")
	g.Expect(leader()).To(HaveField("Running", true))
	s.forbid("Lease")
	g.Expect(leader()).To(BeNil())
	g.Expect(c.Warnings).To(ConsistOf(ContainSubstring("you may not list leases")))
}
