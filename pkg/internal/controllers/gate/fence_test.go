package gate

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestAdvance(t *testing.T) {
	const (
		alive, missing, ended = fencing.Alive, fencing.NotFound, fencing.Terminated
		never                 = -1
	)
	minute := func(n int) time.Time {
		if n == never {
			return time.Time{}
		}
		return testutil.Now.Add(time.Duration(n) * time.Minute)
	}
	// The cloud answers once a minute, and NotFound is doubted for two.
	for name, tc := range map[string]struct {
		answers           []fencing.State
		terminating, gone int
	}{
		"shutting down is never gone":  {slices.Repeat([]fencing.State{alive}, 1000), 0, never},
		"terminated is gone at once":   {[]fencing.State{alive, ended}, 0, 1},
		"terminated by someone else":   {[]fencing.State{ended}, 0, 0},
		"missing is doubted":           {[]fencing.State{missing, missing}, never, never},
		"missing for long enough":      {[]fencing.State{missing, missing, missing}, 2, 2},
		"a sighting starts it over":    {[]fencing.State{missing, missing, alive, missing, missing}, 2, never},
		"missing again for long after": {[]fencing.State{missing, alive, missing, missing, missing}, 1, 4},
	} {
		var progress machine.Fence
		for i, answer := range tc.answers {
			progress = advance(progress, answer, 2*time.Minute, minute(i))
		}
		g := NewWithT(t)
		g.Expect(progress.TerminatingAt).To(BeTemporally("==", minute(tc.terminating)), name)
		g.Expect(progress.GoneAt).To(BeTemporally("==", minute(tc.gone)), name)
	}
}
