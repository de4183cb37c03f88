package aws

import (
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

const (
	// forceAfter is how long a shutdown may last before it is forced. AWS suggests minutes, to spare the file systems
	// of an OS that is still at work. A fence has given up on the OS, and a Force that was not needed does no harm.
	forceAfter = 30 * time.Second
	// forgetAfter is how long the progress of an instance that nobody asks about is kept.
	forgetAfter = 10 * time.Minute
)

// progress is what the fencer remembers of one instance. It paces the calls, and never says that an instance is gone.
type progress struct {
	terminate, describe standing
	// refused counts the methods that EC2 has turned down since it last accepted one.
	refused int
	// shutdown is the latest kind that EC2 accepted. It began at began, and was last asked for at accepted.
	shutdown        fencing.Shutdown
	began, accepted time.Time
	// escalated means that there is nothing stronger left to ask for.
	escalated bool
	// seen is when EC2 last listed the instance as alive, and missing is whether it has denied knowing it since.
	seen    time.Time
	missing bool
}

// stuck reports whether the shutdown has lasted too long.
func (p progress) stuck(now time.Time) bool {
	return !p.began.IsZero() && now.Sub(p.began) >= forceAfter
}

// due reports whether it is time to ask for the termination, for the first time or again.
func (p progress) due(now time.Time) bool {
	switch {
	case now.Before(p.terminate.until):
		return false
	case p.escalated:
		return now.Sub(p.accepted) >= longestWait
	}
	return p.shutdown == "" || p.stuck(now)
}

// methods lists the ways to ask, quickest first. Xen cannot skip the OS shutdown, so it gets Force at once: that tries
// the same shutdown, and starts EC2's timeout on it sooner.
func methods(xen, stuck bool) []method {
	if xen {
		return []method{{force: true}, {}}
	}
	return []method{{skipOS: true, force: stuck}, {force: true}, {}}
}

// accept notes that EC2 has taken a termination on.
func (p *progress) accept(m method, stuck bool, now time.Time) {
	switch {
	case stuck && m.force:
		p.shutdown = fencing.Forced
	case m.skipOS:
		p.shutdown = fencing.Immediate
	default:
		p.shutdown = lo.CoalesceOrEmpty(p.shutdown, fencing.Graceful)
	}
	p.refused, p.began, p.accepted, p.escalated = 0, lo.CoalesceOrEmpty(p.began, now), now, stuck
}

// memory holds the progress of each instance.
type memory struct {
	// mu makes updates take turns.
	mu   sync.Mutex
	byID *cache.Expiring
}

func (m *memory) get(id string) progress {
	known, _ := m.byID.Get(id)
	p, _ := known.(progress)
	return p
}

func (m *memory) update(id string, change func(*progress)) progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.get(id)
	change(&p)
	m.byID.Set(id, p, forgetAfter)
	return p
}
