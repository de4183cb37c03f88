package registry

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// patience bounds one call to the API server.
	patience = 10 * time.Second
	// retryPoll paces the reads while a kind cannot be watched, and absentPoll while its CRD or permission is missing.
	retryPoll  = time.Second
	absentPoll = 5 * time.Second
	// longestWatch ends a watch whose connection may have died in silence.
	longestWatch = 5 * time.Minute
)

// follower reads one kind again whenever an object of it changes. It is no informer: one whose CRD or permission is
// missing would keep the manager's cache from syncing, and with it all of Karpenter from starting.
type follower struct {
	api  client.WithWatch
	kind client.ObjectList
	read func(context.Context) (reading, error)
}

// reading is what a follower needs to know of a list that has been applied.
type reading struct {
	// version is empty if the CRD or the permission is missing.
	version string
	// expires is when the list must be applied again though nothing has changed, if ever.
	expires time.Time
}

// NeedLeaderElection is false, or a standby's first pass would go by what there was when it started.
func (follower) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (f follower) Start(ctx context.Context) error {
	for failing := false; ctx.Err() == nil; {
		got, err := f.read(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "failed reading what repair depends on, so it ends no machine")
		}
		failing = err != nil
		switch {
		case failing:
			sleep(ctx, retryPoll)
		case got.version == "":
			sleep(ctx, absentPoll)
		case !f.awaitChange(ctx, got):
			sleep(ctx, retryPoll)
		}
	}
	return nil
}

// awaitChange reports whether it could wait.
func (f follower) awaitChange(ctx context.Context, since reading) bool {
	limit := longestWatch
	if !since.expires.IsZero() {
		limit = min(limit, time.Until(since.expires))
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	w, err := f.api.Watch(ctx, f.kind, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: since.version}})
	if err != nil {
		return false
	}
	defer w.Stop()
	event, open := <-w.ResultChan()
	if ctx.Err() != nil {
		return true
	}
	return open && event.Type != watch.Error
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
