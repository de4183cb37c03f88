package registry

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// pauseAPI lists whichever pauses it is sent, or fails.
type pauseAPI struct {
	client.WithWatch
	lists chan []v1alpha1.RepairPause
	err   error
}

func (a pauseAPI) List(ctx context.Context, list client.ObjectList, _ ...client.ListOption) error {
	if a.err != nil {
		return a.err
	}
	select {
	case list.(*v1alpha1.RepairPauseList).Items = <-a.lists:
		list.SetResourceVersion("1")
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (pauseAPI) Watch(context.Context, client.ObjectList, ...client.ListOption) (watch.Interface, error) {
	w := watch.NewRaceFreeFake()
	w.Add(&v1alpha1.RepairPause{})
	return w, nil
}

// reachedCache ends a start at the point where it would watch the pools, and says whether that came in time.
type reachedCache struct{ cache.Cache }

var errReached = errors.New("reached the cache")

func (reachedCache) GetInformer(ctx context.Context, _ client.Object, _ ...cache.InformerGetOption) (cache.Informer, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, errReached
}

func TestUnreadablePausesHoldTheGateAndNotTheStart(t *testing.T) {
	g, unreadable := NewWithT(t), errors.New("cannot parse a pause")
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	r := New(reachedCache{}, pauseAPI{err: unreadable}, nil, nodepool.Defaults{})
	g.Expect(r.Start(ctx)).To(MatchError(errReached))
	g.Expect(r.Refresh(ctx, "pool")).To(MatchError(unreadable))
}

func TestAStandbyFollowsThePauses(t *testing.T) {
	g, api := NewWithT(t), pauseAPI{lists: make(chan []v1alpha1.RepairPause)}
	r := New(nil, api, nil, nodepool.Defaults{})
	r.store(t.Context(), testutil.Pool("pool", "1", v1alpha1.Repair{}))
	close(r.synced)
	follower := r.followPauses(api)
	g.Expect(follower.NeedLeaderElection()).To(BeFalse())
	go func() { _ = follower.Start(t.Context()) }()
	for _, pauses := range [][]v1alpha1.RepairPause{{{Spec: v1alpha1.RepairPauseSpec{Reason: "network work"}}}, nil} {
		api.lists <- pauses
		g.Eventually(func() bool { return r.All(t.Context())["pool"].Paused() }, time.Minute).Should(Equal(pauses != nil))
	}
}
