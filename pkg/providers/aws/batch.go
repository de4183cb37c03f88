package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"golang.org/x/time/rate"
)

const (
	// gatherFor is how long a batch stays open when the pace would allow a call at once.
	gatherFor = 25 * time.Millisecond
	// maxBatch is the most values that an EC2 filter takes.
	maxBatch    = 200
	callTimeout = 10 * time.Second
)

// once turns off the SDK's own retries, which would triple each call just when EC2 asks for fewer.
func once(o *ec2.Options) { o.RetryMaxAttempts = 1 }

// target is an instance. Its zone and type may be empty.
type target struct{ id, zone, instanceType string }

// states is what a call said of each instance, by id.
type states = map[string]ec2types.InstanceStateName

// answer is what a call said of one instance. With no error, an empty state means that it left the instance out.
type answer struct {
	state ec2types.InstanceStateName
	err   error
	// own means that the error is this instance's. Otherwise it may be that of another in its batch.
	own bool
}

// standing is how the calls of one action have gone for one instance. It decides which calls the instance may share.
type standing struct {
	backoff
	alone bool
}

// note folds an answer in. Throttling says nothing about the instance.
func (s *standing) note(a answer) {
	switch {
	case a.err == nil:
		*s = standing{}
	case !throttled(a.err) && !errors.Is(a.err, errUnanswered):
		s.fail(a.err)
		s.alone = a.own
	}
}

type request struct {
	target
	reply chan answer
}

type batch struct{ requests []request }

// batchKey keeps those who were in a failed batch away from the rest, and from other zones.
type batchKey[O comparable] struct {
	options O
	failed  bool
	zone    string
}

// batcher makes the calls of one EC2 action for many instances, at a bounded pace. Requests with equal options O share a
// call. Upstream's batchers do not serve: they drop a termination's options, and on any error make a call per instance.
type batcher[O comparable] struct {
	ctx  context.Context
	call func(ctx context.Context, options O, ids []string) (states, error)
	// shared paces the batches, and spare the calls that follow a failure, so that those never hold a batch up.
	shared, spare *rate.Limiter

	mu       sync.Mutex
	open     map[batchKey[O]]*batch
	throttle backoff
}

func newBatcher[O comparable](ctx context.Context, perSecond rate.Limit, call func(context.Context, O, []string) (states, error)) *batcher[O] {
	return &batcher[O]{ctx: ctx, call: call, shared: rate.NewLimiter(perSecond, 10), spare: rate.NewLimiter(1.5, 20), open: map[batchKey[O]]*batch{}}
}

// ask answers from a call that begins after it does, or else with an error.
func (b *batcher[O]) ask(ctx context.Context, t target, options O, s standing) answer {
	if err := b.throttled(); err != nil {
		return answer{err: err}
	}
	r := request{t, make(chan answer, 1)}
	switch {
	case s.err == nil:
		b.join(batchKey[O]{options: options}, r)
	case !s.alone:
		b.join(batchKey[O]{options, true, t.zone}, r)
	case b.spare.Allow():
		go b.send(options, []request{r})
	default:
		return answer{err: fmt.Errorf("%w since this, %w", errUnanswered, s.err)}
	}
	select {
	case a := <-r.reply:
		return a
	case <-ctx.Done():
		return answer{err: fmt.Errorf("%w, %w", errUnanswered, ctx.Err())}
	}
}

func (b *batcher[O]) join(key batchKey[O], r request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if open := b.open[key]; open != nil && len(open.requests) < maxBatch {
		open.requests = append(open.requests, r)
		return
	}
	opened := &batch{[]request{r}}
	b.open[key] = opened
	time.AfterFunc(max(gatherFor, b.shared.Reserve().Delay()), func() {
		b.mu.Lock()
		if b.open[key] == opened {
			delete(b.open, key)
		}
		b.mu.Unlock()
		b.send(key.options, opened.requests)
	})
}

// send answers each request, with as many calls as that takes and the pace allows.
func (b *batcher[O]) send(options O, requests []request) {
	found, err := b.paced(options, lo.Uniq(lo.Map(requests, func(r request, _ int) string { return r.id })))
	if err == nil || throttled(err) {
		reply(requests, found, err, false)
		return
	}
	blamed, parts := split(requests, err)
	reply(blamed, nil, err, true)
	if len(blamed) == 0 && len(parts) == 1 {
		reply(requests, nil, err, false)
		return
	}
	for _, part := range parts {
		if b.spare.Allow() {
			go b.send(options, part)
		} else {
			reply(part, nil, err, false)
		}
	}
}

func reply(requests []request, found states, err error, own bool) {
	for _, r := range requests {
		r.reply <- answer{found[r.id], err, own}
	}
}

// split says whose error failed a call, if it can tell, and how to divide the others so that they can go on.
func split(requests []request, err error) (blamed []request, parts [][]request) {
	named, rest := lo.FilterReject(requests, func(r request, _ int) bool { return mentions(err, r.id) })
	byType := lo.PartitionBy(requests, func(r request) string { return r.instanceType })
	byZone := lo.PartitionBy(requests, func(r request) string { return r.zone })
	switch {
	case len(requests) == 1 || len(rest) == 0 || refusesSkip(err) && len(byType) == 1:
		return requests, nil
	case len(named) > 0:
		return named, [][]request{rest}
	case refusesSkip(err):
		return nil, byType
	case len(byZone) > 1 || outage(err):
		// A zone in trouble fails every call that names one of its instances.
		return nil, byZone
	}
	return nil, slices.Collect(slices.Chunk(requests, (len(requests)+1)/2))
}

// paced makes one call, unless EC2 is throttling the action.
func (b *batcher[O]) paced(options O, ids []string) (states, error) {
	if err := b.throttled(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(b.ctx, callTimeout)
	defer cancel()
	found, err := b.call(ctx, options, ids)
	b.mu.Lock()
	defer b.mu.Unlock()
	if throttled(err) {
		b.throttle.fail(err)
	} else if !b.throttle.waiting() {
		b.throttle = backoff{}
	}
	return found, err
}

func (b *batcher[O]) throttled() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return lo.Ternary(b.throttle.waiting(), b.throttle.err, nil)
}
