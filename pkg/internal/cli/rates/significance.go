package rates

import (
	"math"
	"slices"

	"github.com/samber/lo"
)

// stratum sets a group against the other nodes that are like it in some other respect.
type stratum struct{ group, others Count }

// excess returns the chance of at least this many failures in the group if, within each stratum, failures fell on nodes
// at random. For one stratum that is Fisher's one-sided exact test, and for several the exact Cochran-Mantel-Haenszel
// test. Counts are often too small for an approximation.
func excess(strata ...stratum) float64 {
	chances, observed := []float64{1}, 0
	for _, s := range strata {
		least, own := hypergeometric(s)
		chances, observed = convolve(chances, own), observed+s.group.Failed-least
	}
	return min(lo.Sum(chances[observed:]), 1)
}

// hypergeometric returns the fewest failures that the group could have had, and the chance of each count from there up.
func hypergeometric(s stratum) (least int, chances []float64) {
	failed := s.group.Failed + s.others.Failed
	least = max(failed-s.others.Nodes, 0)
	all := logChoose(s.group.Nodes+s.others.Nodes, failed)
	for k := least; k <= min(failed, s.group.Nodes); k++ {
		chances = append(chances, math.Exp(logChoose(s.group.Nodes, k)+logChoose(s.others.Nodes, failed-k)-all))
	}
	return least, chances
}

func logChoose(n, k int) float64 { return logFactorial(n) - logFactorial(k) - logFactorial(n-k) }

func logFactorial(n int) float64 {
	value, _ := math.Lgamma(float64(n + 1))
	return value
}

func convolve(a, b []float64) []float64 {
	sum := make([]float64, len(a)+len(b)-1)
	for i, x := range a {
		for j, y := range b {
			sum[i+j] += x * y
		}
	}
	return sum
}

// separate drops each suspect that another explains. Of two that overlap, one is cleared if it stops standing out among
// nodes that are alike in the other's dimension, while the other does not. If both stop, the data cannot choose.
func separate(nodes []Node, suspects []Finding) []Finding {
	type question struct {
		group  Group
		within Dimension
	}
	answers := map[question]bool{}
	standsOut := func(g Group, within Dimension) bool {
		q := question{g, within}
		if _, ok := answers[q]; !ok {
			answers[q] = excess(stratify(nodes, g, within)...) <= alpha
		}
		return answers[q]
	}
	cleared := map[Group]bool{}
	for i := range suspects {
		f := &suspects[i]
		for _, rival := range suspects {
			// A cleared suspect clears no other, so at least one always remains.
			if rival.Dimension == f.Dimension || cleared[f.Group] || standsOut(rival.Group, f.Dimension) || !overlap(nodes, f.Group, rival.Group) {
				continue
			}
			if standsOut(f.Group, rival.Dimension) {
				f.Explains, cleared[rival.Group] = append(f.Explains, rival.Group), true
			} else {
				f.Inseparable = append(f.Inseparable, rival.Group)
			}
		}
	}
	return lo.FilterMap(suspects, func(f Finding, _ int) (Finding, bool) {
		f.Inseparable = slices.DeleteFunc(f.Inseparable, func(g Group) bool { return cleared[g] })
		return f, !cleared[f.Group]
	})
}

// stratify sets the group against the other nodes separately for each value of another dimension.
func stratify(nodes []Node, g Group, within Dimension) []stratum {
	strata := map[string]stratum{}
	for _, n := range nodes {
		s := strata[n.value(within)]
		if g.has(n) {
			s.group = s.group.with(n)
		} else if n.value(g.Dimension) != "" {
			s.others = s.others.with(n)
		}
		strata[n.value(within)] = s
	}
	return lo.Values(strata)
}

// overlap reports whether two groups share more nodes than unrelated groups would.
func overlap(nodes []Node, a, b Group) bool {
	both := lo.CountBy(nodes, func(n Node) bool { return a.has(n) && b.has(n) })
	return both*len(nodes) > lo.CountBy(nodes, a.has)*lo.CountBy(nodes, b.has)
}
