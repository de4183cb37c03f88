// Package journal keeps the simulator's timeline: what happened to instances, kubelets, pods and volumes.
package journal

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// Entry is one thing that happened.
type Entry struct {
	Time time.Time
	// Source is the part of the simulator that saw it: ec2, kubelet, volume or violation.
	Source  string
	Message string
}

func (e Entry) String() string {
	return fmt.Sprintf("%s %-9s %s", e.Time.Format("15:04:05.000"), e.Source, e.Message)
}

// Journal is safe for concurrent use. The zero value is empty.
type Journal struct {
	mu      sync.Mutex
	entries []Entry
}

// Addf appends an entry.
func (j *Journal) Addf(source, format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, Entry{Time: time.Now(), Source: source, Message: fmt.Sprintf(format, args...)})
}

// Entries returns every entry, oldest first.
func (j *Journal) Entries() []Entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// Reset empties the journal.
func (j *Journal) Reset() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = nil
}
