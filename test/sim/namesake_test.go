package sim_test

import (
	"context"
	"net/http"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/karpenter-repair/karpenter-repair/test/sim/internal/cloudcontroller"
)

// lateDeletion holds the first deletion back until it is released.
type lateDeletion struct {
	http.RoundTripper
	first          sync.Once
	sent, answered chan struct{}
	released       context.Context
}

func (l *lateDeletion) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodDelete {
		return l.RoundTripper.RoundTrip(r)
	}
	held := false
	l.first.Do(func() { held = true })
	if held {
		defer close(l.answered)
		close(l.sent)
		<-l.released.Done()
	}
	return l.RoundTripper.RoundTrip(r)
}

func TestCloudControllerSparesTheNamesakeOfANodeThatItDeletesLate(t *testing.T) {
	ctx, g, _ := begin(t)
	released, release := context.WithCancel(ctx)
	defer release()
	late := &lateDeletion{sent: make(chan struct{}), answered: make(chan struct{}), released: released}
	config := rest.CopyConfig(cluster.ControlPlane.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		late.RoundTripper = next
		return late
	})
	cluster.StopCloudController()
	stop, err := cloudcontroller.Start(config, cluster.EC2, cluster.ControlPlane.NodeMonitorPeriod())
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(stop)

	nodes, old := cluster.Kube.CoreV1().Nodes(), systemNodes(ctx, g, 1)[0].Instance
	g.Expect(cluster.EC2.Terminate(old.ID)).To(Succeed())
	g.Eventually(late.sent).Should(BeClosed())
	g.Expect(nodes.Delete(ctx, old.NodeName, metav1.DeleteOptions{})).To(Succeed()) // as Karpenter does meanwhile
	g.Eventually(cluster.Fleet.HasNode).WithArguments(old.NodeName).Should(BeFalse())
	next := systemNodes(ctx, g, 1)[0].Instance

	release()
	g.Eventually(late.answered).Should(BeClosed())
	g.Expect(nodes.Get(ctx, old.NodeName, metav1.GetOptions{})).To(HaveField("Spec.ProviderID", next.ProviderID()))
}
