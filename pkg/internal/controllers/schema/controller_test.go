package schema_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/schema"
)

const stock, ours = "budgets", "repair"

// server is the handler that the API server uses, behind an index that can lag as the aggregator's does.
type server struct {
	*WithT
	*schema.Controller
	service    *handler3.OpenAPIService
	staleIndex atomic.Pointer[[]byte]
	broken     atomic.Bool
	documents  atomic.Int32
	changes    int
}

func serve(t *testing.T, field string) *server {
	s := &server{WithT: NewWithT(t), service: handler3.NewOpenAPIService()}
	s.publish(field)
	api := httptest.NewServer(s)
	t.Cleanup(api.Close)
	client := discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: api.URL})
	s.Controller = schema.NewController(client.RESTClient(), func(context.Context) { s.changes++ })
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch stale := s.staleIndex.Load(); {
	case r.URL.Path != "/openapi/v3":
		if s.documents.Add(1); s.broken.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		s.service.HandleGroupVersion(w, r)
	case stale != nil:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(*stale)
	default:
		s.service.HandleDiscovery(w, r)
	}
}

// publish gives spec.disruption that one field.
func (s *server) publish(field string) {
	with := func(name string, child spec.Schema) spec.Schema { return *new(spec.Schema).SetProperty(name, child) }
	s.service.UpdateGroupVersion("apis/karpenter.sh/v1", &spec3.OpenAPI{Version: "3.0.0", Components: &spec3.Components{
		Schemas: map[string]*spec.Schema{"sh.karpenter.v1.NodePool": new(with("spec", with("disruption", with(field, spec.Schema{}))))},
	}})
}

func (s *server) freezeIndex() {
	index := httptest.NewRecorder()
	s.service.HandleDiscovery(index, httptest.NewRequest(http.MethodGet, "/openapi/v3", http.NoBody))
	s.staleIndex.Store(new(index.Body.Bytes()))
}

// poll returns how many changes have been reported so far.
func (s *server) poll() int {
	s.Expect(s.Reconcile(context.Background())).Error().NotTo(HaveOccurred())
	return s.changes
}

func TestStockIsNoticedAfterAStartOnItsStaleHash(t *testing.T) {
	s := serve(t, stock)
	s.freezeIndex()
	s.publish(ours)
	s.Expect(s.poll()).To(BeZero())
	s.publish(stock)
	s.staleIndex.Store(nil)
	s.Expect(s.poll()).To(Equal(1))
}

func TestOursIsNoticedAfterAStartOnItsStaleHash(t *testing.T) {
	s := serve(t, ours)
	s.freezeIndex()
	s.publish(stock)
	s.Expect(s.poll()).To(Equal(1))
	s.publish(ours)
	s.staleIndex.Store(nil)
	s.Expect(s.poll()).To(Equal(2))
}

func TestAnIdlePollFetchesNoDocument(t *testing.T) {
	s := serve(t, ours)
	for range 3 {
		s.Expect(s.poll()).To(BeZero())
	}
	s.Expect(s.documents.Load()).To(BeEquivalentTo(1))
}

func TestMissingLooksPastAStaleIndex(t *testing.T) {
	s := serve(t, ours)
	s.poll()
	s.freezeIndex()
	s.publish(stock)
	s.Expect(s.Missing(t.Context())).To(BeTrue())
}

func TestAFailedReadIsNoAnswer(t *testing.T) {
	s := serve(t, ours)
	s.poll()
	s.broken.Store(true)
	for range 3 {
		s.Expect(s.Missing(t.Context())).Error().To(HaveOccurred())
	}
	s.Expect(s.documents.Load()).To(BeEquivalentTo(2), "only the poll tries again")
	s.Expect(s.poll()).To(BeZero())
	s.broken.Store(false)
	s.Expect(s.poll()).To(Equal(1), "whoever waits for an answer is woken")
	s.Expect(s.Missing(t.Context())).To(BeFalse())
}
