package aws

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// The waits double from about a second, so that a short fault costs little, to about a minute.
const firstWait, longestWait = time.Second, time.Minute

// backoff remembers the last failure of a call, and how long to leave the call alone. The zero value holds nothing.
type backoff struct {
	err   error
	wait  time.Duration
	until time.Time
}

func (b backoff) waiting() bool { return time.Now().Before(b.until) }

// fail starts the next wait. Calls that were under way together count as one failure.
func (b *backoff) fail(err error) {
	b.err = err
	if !b.waiting() {
		b.wait = min(max(2*b.wait, firstWait), longestWait)
		b.until = time.Now().Add(wait.Jitter(b.wait*4/5, 0.5)) // a fifth either way
	}
}
