package rates

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
)

const (
	// minRecurrence is the fewest nodes that make a habit. It is under minCount, since a shared cause is evidence in itself.
	minRecurrence = 3
	// minCauseRatio keeps the commonest type from being named only for being common.
	minCauseRatio = 2
)

// Recurrence is an instance type whose nodes keep failing of one cause.
type Recurrence struct {
	InstanceType string `json:"instanceType"`
	Cause        string `json:"cause"`
	Count
	Others Count `json:"others"`
}

// Recurring finds the types that have most of a cause's nodes, or more of them than chance explains. The worst is first.
func Recurring(nodes []Node) []Recurrence {
	var all []Recurrence
	ofCause := slices.Clone(nodes)
	for _, cause := range lo.Uniq(lo.FlatMap(nodes, func(n Node, _ int) []string { return n.Causes })) {
		for i := range ofCause {
			ofCause[i].Failed = slices.Contains(ofCause[i].Causes, cause)
		}
		for _, r := range tally(ofCause, InstanceType) {
			all = append(all, Recurrence{r.Value, cause, r.Count, r.Others})
		}
	}
	found := lo.Filter(all, func(r Recurrence, _ int) bool {
		if r.Failed < minRecurrence || r.Rate() < minCauseRatio*r.Others.Rate() {
			return false
		}
		return r.Failed > 2*r.Others.Failed || excess(stratum{r.Count, r.Others})*float64(len(all)) <= alpha
	})
	slices.SortFunc(found, func(a, b Recurrence) int {
		return cmp.Or(cmp.Compare(b.Failed, a.Failed), cmp.Compare(a.InstanceType, b.InstanceType), cmp.Compare(a.Cause, b.Cause))
	})
	return found
}
