package main

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

func (r result) String() string {
	switch {
	case r.outcome == notRun:
		return "-"
	case r.took == 0:
		return string(r.outcome)
	}
	return fmt.Sprintf("%s %s", r.outcome, r.took.Round(time.Second))
}

// report is each spec's results side by side, then what went wrong, then the counts.
func report(specs []*spec) string {
	const row = "%2v  %-12v %-12v %s\n"
	table := fmt.Sprintf(row, "", stock, ours, "spec")
	var notes string
	counts := [2]map[outcome]int{{}, {}}
	impossible := 0
	for _, s := range specs {
		if s.cannotRun != "" {
			impossible++
			table += fmt.Sprintf(row, s.number, "cannot run", "cannot run", s.name)
			notes += fmt.Sprintf("%2d  cannot run: %s\n", s.number, s.cannotRun)
			continue
		}
		table += fmt.Sprintf(row, s.number, s.results[stock], s.results[ours], s.name)
		for i, r := range s.results {
			counts[i][r.outcome]++
			if r.detail != "" {
				notes += fmt.Sprintf("%2d  %s: %.300s\n", s.number, side(i), strings.Join(strings.Fields(r.detail), " "))
			}
		}
	}
	var totals string
	for i, c := range counts {
		totals += fmt.Sprintf("%-5s  %d passed, %d failed, %d skipped, %d harness errors, %d not run, %d cannot run\n",
			side(i), c[passed], c[failed], c[skipped], c[broken], c[notRun], impossible)
	}
	return table + "\n" + notes + "\n" + totals
}

// verdict excuses a spec that ours did not pass only if stock did the same. A run that shows nothing is no success.
func verdict(specs []*spec) error {
	var problems []error
	passes := 0
	for _, s := range specs {
		switch theirs, mine := s.results[stock].outcome, s.results[ours].outcome; {
		case theirs == broken || mine == broken:
			problems = append(problems, fmt.Errorf("the harness failed on %q", s.name))
		case mine == passed:
			passes++
		case theirs == passed:
			problems = append(problems, fmt.Errorf("stock passes %q and ours does not", s.name))
		case mine == failed && theirs != failed:
			problems = append(problems, fmt.Errorf("ours fails %q", s.name))
		}
	}
	if passes == 0 {
		problems = append(problems, errors.New("ours passed no spec"))
	}
	return errors.Join(problems...)
}
