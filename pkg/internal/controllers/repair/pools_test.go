package repair

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers/gate"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/backoff"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream"
)

type unlimited struct{ upstream.Launches }

func (unlimited) Publish(map[string]backoff.Backoff) {}

func TestNoPoolsStatusWaitsForAnothers(t *testing.T) {
	pools := map[string]*nodepool.Pool{}
	api := fake.NewClientBuilder()
	for _, name := range []string{"a", "b", "c"} {
		pool := &v1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}}
		// It has no block, so this must be removed.
		pool.Status.Conditions = []status.Condition{{Type: v1alpha1.ConditionRepairReady, Status: metav1.ConditionTrue}}
		pools[name] = &nodepool.Pool{NodePool: pool}
		api.WithObjects(pool)
	}
	var writes atomic.Int32
	allBegun := make(chan struct{})
	api.WithInterceptorFuncs(interceptor.Funcs{
		SubResourcePatch: func(context.Context, client.Client, string, client.Object, client.Patch, ...client.SubResourcePatchOption) error {
			if int(writes.Add(1)) == len(pools) {
				close(allBegun)
			}
			select {
			case <-allBegun:
				return nil
			case <-time.After(20 * time.Second):
				return errors.New("the other writes waited for this one")
			}
		},
	})
	c := &Controller{Gate: &gate.Gate{Env: controllers.Env{Client: api.Build()}}, launches: unlimited{}}

	if _, err := c.updatePools(t.Context(), pools, decide.Plan{}); err != nil {
		t.Error(err)
	}
	if int(writes.Load()) != len(pools) {
		t.Errorf("%d statuses were written, not %d", writes.Load(), len(pools))
	}
}
