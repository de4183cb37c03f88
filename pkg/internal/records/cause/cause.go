package cause

import (
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	// reach is how far from the fault's beginning its cause is looked for. What a machine survived for longer is no cause.
	reach = 15 * time.Minute

	maxExcerpts, maxExcerpt = 3, 300
	noCause                 = "The evidence shows no known cause."
	maybeFirmware           = " Bare metal can spend 20 minutes in firmware, so check that registrationTimeout allows for that."
)

// finding is a line that a rule has taken.
type finding struct {
	rule
	line
}

// Of returns the probable cause: the earliest finding of the first rank.
func Of(e Evidence) v1alpha1.ProbableCause {
	var found []finding
	lines := e.lines()
	for i, l := range lines {
		l.later = lines[i+1:]
		if !e.Starting && !l.current && l.at.Before(e.BeganAt.Add(-reach)) {
			continue
		}
		if r, ok := lo.Find(rules, func(r rule) bool { return r.takes(e, l) }); ok {
			found = append(found, finding{r, l})
		}
	}
	// What came long after the fault began counts only if nothing else explains it.
	timely := lo.Filter(found, func(f finding, _ int) bool { return f.rank < unexplained && f.at.Before(e.BeganAt.Add(reach)) })
	found = lo.CoalesceSliceOrEmpty(timely, found)
	if len(found) == 0 {
		return v1alpha1.ProbableCause{Class: v1alpha1.CauseUnknown, Summary: e.unknown()}
	}
	slices.SortStableFunc(found, func(a, b finding) int { return int(a.rank - b.rank) })
	shown := lo.Uniq(lo.FilterMap(found, func(f finding, _ int) (string, bool) { return f.text, f.class == found[0].class }))
	return v1alpha1.ProbableCause{Class: found[0].class, Summary: found[0].summary, Excerpts: lo.Map(lo.Slice(shown, 0, maxExcerpts), func(s string, _ int) string {
		return text.Outside(s, maxExcerpt)
	})}
}

// unknown is the summary when no rule has taken a line.
func (e Evidence) unknown() string {
	if e.BareMetal && e.Starting && !e.Joined {
		return noCause + maybeFirmware
	}
	return noCause
}

// Prefer returns the better of two findings about one incident. The later one may rest on less, because the console is not
// stored: it may have been unreadable that time, or have scrolled on. Either may be nil.
func Prefer(earlier, later *v1alpha1.ProbableCause) *v1alpha1.ProbableCause {
	if earlier == nil || later == nil {
		return lo.CoalesceOrEmpty(earlier, later)
	}
	if was, is := rankOf(earlier), rankOf(later); was != is {
		return lo.Ternary(is < was, later, earlier)
	}
	was, is := quotesOfConsole(earlier), quotesOfConsole(later)
	alike := was == 0 || earlier.Class == later.Class
	return lo.Ternary(alike && is > was, later, earlier)
}

// rankOf ranks a finding that another version worded as a fault, so that little displaces it.
func rankOf(c *v1alpha1.ProbableCause) rank {
	if r, ok := lo.Find(rules, func(r rule) bool { return r.summary == c.Summary }); ok {
		return r.rank
	}
	return lo.Ternary(c.Class == v1alpha1.CauseUnknown, uneventful+1, fault)
}

func quotesOfConsole(c *v1alpha1.ProbableCause) int {
	return lo.CountBy(c.Excerpts, func(s string) bool { return strings.HasPrefix(s, fromConsole) })
}
