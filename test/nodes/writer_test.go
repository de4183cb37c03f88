//go:build linux

package nodes_test

import (
	"context"
	"fmt"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	"github.com/samber/lo"
)

// writer is a quorum's client. It writes a new key ten times a second, and turns to the next member when one fails.
type writer struct {
	cancel context.CancelFunc
	done   chan writes
}

// writes is what a writer saw.
type writes struct {
	acknowledged []string
	// longestGap is the longest time without an acknowledged write.
	longestGap time.Duration
	// fewestUp is the fewest members that ran when a write failed. It shows an outage that is as short as an election.
	fewestUp int
}

func (w writes) String() string {
	return fmt.Sprintf("%d acknowledged, the longest gap %s, at least %d members up", len(w.acknowledged), w.longestGap.Round(time.Millisecond), w.fewestUp)
}

func startWriter(members quorum) writer {
	running, cancel := context.WithCancel(ctx)
	DeferCleanup(cancel)
	w := writer{cancel, make(chan writes, 1)}
	go func() { w.done <- write(running, members) }()
	return w
}

func (w writer) stop() writes {
	w.cancel()
	return <-w.done
}

func write(ctx context.Context, members quorum) writes {
	seen := writes{fewestUp: len(members)}
	last, turn := time.Now(), 0
	for n := 0; ctx.Err() == nil; n++ {
		key := strconv.Itoa(n)
		err := members[turn%len(members)].put(key)
		seen.longestGap = max(seen.longestGap, time.Since(last))
		if err == nil {
			seen.acknowledged, last = append(seen.acknowledged, key), time.Now()
		} else {
			seen.fewestUp = min(seen.fewestUp, lo.CountBy(members, member.up))
			turn++
		}
		time.Sleep(100 * time.Millisecond)
	}
	return seen
}
