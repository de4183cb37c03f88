package kube

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// Queue is a controller's work queue.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Signal is a source that code can raise. Until its controller has started, raising it does nothing: a controller
// looks at everything when it starts.
type Signal struct {
	mu     sync.Mutex
	queues []Queue
}

// Start implements source.Source.
func (s *Signal) Start(_ context.Context, queue Queue) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues = append(s.queues, queue)
	return nil
}

// Raise asks for a reconcile of that name. A singleton's name is empty.
func (s *Signal) Raise(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, queue := range s.queues {
		queue.Add(reconcile.Request{NamespacedName: types.NamespacedName{Name: name}})
	}
}

// OnStart is a source that asks for those names when its controller starts.
func OnStart(names func() []string) source.Source {
	return source.Func(func(_ context.Context, queue Queue) error {
		for _, name := range names() {
			queue.Add(reconcile.Request{NamespacedName: types.NamespacedName{Name: name}})
		}
		return nil
	})
}

// String names the source in the log.
func (*Signal) String() string { return "signal" }
