// Package store writes records in the background, so that nothing waits for one, and removes the old ones. It puts no
// watch on them, so the controller runs without their CRDs.
package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

const (
	// Batch is how many writes are made in one period. It bounds what a storm costs the API server.
	Batch = 10
	// RetryPeriod follows a write that failed, and pollPeriod one that came too early or lost a race.
	RetryPeriod, pollPeriod = 10 * time.Second, time.Second
	// Patience is how long a write that comes too early is tried, and lifetime how long any is.
	Patience, lifetime = 2 * time.Minute, 30 * time.Minute

	hint = "are the karpenter-repair CRDs and RBAC installed and current?"
)

// ErrTooEarly says that what a write is about has yet to happen, and may never.
var ErrTooEarly = errors.New("too early to write")

// Writer makes the writes that have waited longest. It is safe for concurrent use.
type Writer struct {
	Clock clock.Clock
	// Client writes, and Live reads past the cache.
	Client client.Client
	Live   client.Reader
	Period time.Duration
	// Kind is the kind of record that it creates, and so removes.
	Kind string

	// created is set by each new record. The other two belong to retain.
	created       atomic.Bool
	retainAt      time.Time
	retainFailing bool

	mu      sync.Mutex
	pending map[string]*write
	// pausedUntil holds all writes while the CRD or the RBAC is missing, as there may be thousands.
	pausedUntil time.Time
	// failing is set from a failed write until one succeeds.
	failing bool
}

type write struct {
	key             string
	do              func(context.Context) error
	queuedAt, dueAt time.Time
}

// Queue adds a write. It takes the place of one with the same key that still waits.
func (w *Writer) Queue(key string, do func(context.Context) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.Clock.Now()
	next := &write{key: key, do: do, queuedAt: now, dueAt: now}
	if waiting := w.pending[key]; waiting != nil {
		next.dueAt = waiting.dueAt
	}
	if w.pending == nil {
		w.pending = map[string]*write{}
	}
	w.pending[key] = next
}

// Len counts the writes that wait.
func (w *Writer) Len() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.pending)
}

// Register implements operatorpkg's Controller.
func (w *Writer) Register(_ context.Context, m manager.Manager) error { return m.Add(w) }

// Start implements manager.Runnable.
func (w *Writer) Start(ctx context.Context) error {
	go wait.UntilWithContext(ctx, w.retain, shortestGap)
	wait.UntilWithContext(ctx, w.Flush, w.Period)
	return nil
}

// Flush makes one batch of writes.
func (w *Writer) Flush(ctx context.Context) {
	due := w.due()
	attempt := func(next *write) error {
		ctx, cancel := context.WithTimeout(ctx, RetryPeriod)
		defer cancel()
		err := kube.Guard(func() error { return next.do(ctx) })
		w.settle(ctx, next, err)
		return err
	}
	// The first goes alone, to find out whether the others would fail too.
	if len(due) > 0 && !unavailable(attempt(due[0])) {
		kube.Each(due[1:], attempt)
	}
}

func (w *Writer) due() []*write {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.Clock.Now()
	maps.DeleteFunc(w.pending, func(_ string, p *write) bool { return now.Sub(p.queuedAt) > lifetime })
	if now.Before(w.pausedUntil) {
		return nil
	}
	due := slices.DeleteFunc(lo.Values(w.pending), func(p *write) bool { return p.dueAt.After(now) })
	slices.SortFunc(due, func(a, b *write) int { return a.dueAt.Compare(b.dueAt) })
	return lo.Slice(due, 0, Batch)
}

// settle drops a write or says when to try it again. It logs the first of a run of failures.
func (w *Writer) settle(ctx context.Context, tried *write, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, over := w.Clock.Now(), false
	switch {
	case err == nil:
		over, w.failing = true, false
	case errors.Is(err, ErrTooEarly):
		over, tried.dueAt = now.Sub(tried.queuedAt) > Patience, now.Add(pollPeriod)
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), errors.Is(err, context.Canceled):
		tried.dueAt = now.Add(pollPeriod)
	default:
		metrics.RecordFailures.Inc(nil)
		if !w.failing {
			log.FromContext(ctx).Error(err, "failed writing a record; "+hint, "record", tried.key)
		}
		w.failing, tried.dueAt = true, now.Add(RetryPeriod)
	}
	if unavailable(err) {
		w.pausedUntil = tried.dueAt
	}
	if over && w.pending[tried.key] == tried {
		delete(w.pending, tried.key)
	}
}

// unavailable reports whether a call failed for want of the CRD or the RBAC.
func unavailable(err error) bool {
	return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
}
