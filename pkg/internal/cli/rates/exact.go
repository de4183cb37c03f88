package rates

import "math"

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
	p := 0.0
	for _, chance := range chances[observed:] {
		p += chance
	}
	return min(p, 1)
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
