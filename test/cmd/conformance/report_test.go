package main

import (
	"testing"

	"github.com/onsi/ginkgo/v2/types"
)

func TestVerdict(t *testing.T) {
	pair := func(theirs, mine outcome) *spec {
		return &spec{results: [2]result{stock: {outcome: theirs}, ours: {outcome: mine}}}
	}
	for _, tc := range []struct {
		stock, ours outcome
		ok          bool
	}{
		{passed, passed, true},
		{failed, passed, true},
		{failed, failed, true},
		{skipped, skipped, true},
		{notRun, notRun, true},
		{notRun, passed, true},
		{passed, failed, false},
		{passed, skipped, false},
		{notRun, failed, false},
		{broken, passed, false},
		{failed, broken, false},
	} {
		if err := verdict([]*spec{pair(passed, passed), pair(tc.stock, tc.ours)}); (err == nil) != tc.ok {
			t.Errorf("stock %q, ours %q: got %v", tc.stock, tc.ours, err)
		}
	}
	if verdict([]*spec{pair(failed, failed)}) == nil {
		t.Error("a run with no pass succeeded")
	}
}

func TestResultOf(t *testing.T) {
	why := types.Failure{Message: "why"}
	for name, tc := range map[string]struct {
		report types.SpecReport
		want   outcome
	}{
		"passed":             {types.SpecReport{LeafNodeText: "it", State: types.SpecStatePassed}, passed},
		"timed out":          {types.SpecReport{LeafNodeText: "it", State: types.SpecStateTimedout, Failure: why}, failed},
		"skipped itself":     {types.SpecReport{LeafNodeText: "it", State: types.SpecStateSkipped, Failure: why}, skipped},
		"missed by focus":    {types.SpecReport{LeafNodeText: "it", State: types.SpecStateSkipped}, broken},
		"another one passed": {types.SpecReport{LeafNodeText: "other", State: types.SpecStatePassed}, broken},
		"no cluster":         {types.SpecReport{LeafNodeType: types.NodeTypeBeforeSuite, State: types.SpecStatePanicked}, broken},
	} {
		if got := resultOf(types.Report{SpecReports: types.SpecReports{tc.report}}, "it").outcome; got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
