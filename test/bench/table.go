package main

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"text/tabwriter"
)

type side string

const (
	stock side = "stock"
	ours  side = "ours"
)

type row struct {
	measure, unit string
	samples       map[side][]float64
}

// table is safe for concurrent use.
type table struct {
	mu   sync.Mutex
	rows []*row
}

func (t *table) add(who side, measure, unit string, value float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Printf("  %-5s %s: %.2f%s\n", who, measure, value, unit)
	i := slices.IndexFunc(t.rows, func(r *row) bool { return r.measure == measure })
	if i < 0 {
		i, t.rows = len(t.rows), append(t.rows, &row{measure: measure, unit: unit, samples: map[side][]float64{}})
	}
	t.rows[i].samples[who] = append(t.rows[i].samples[who], value)
}

func (t *table) print(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(out, "MEASURE\tSTOCK\tOURS\tOURS/STOCK")
	for _, r := range t.rows {
		ratio := "-"
		if base := median(r.samples[stock]); base > 0 && len(r.samples[ours]) > 0 {
			ratio = fmt.Sprintf("%.3g", median(r.samples[ours])/base)
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\n", r.measure, r.cell(stock), r.cell(ours), ratio)
	}
	return out.Flush()
}

func (r *row) cell(who side) string {
	samples := r.samples[who]
	if len(samples) == 0 {
		return "-"
	}
	return fmt.Sprintf("%.4g%s (%.4g to %.4g)", median(samples), r.unit, slices.Min(samples), slices.Max(samples))
}

func median(samples []float64) float64 {
	if len(samples) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
