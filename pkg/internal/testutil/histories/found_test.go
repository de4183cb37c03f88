package histories_test

import "testing"

// Each of these once broke an invariant. They are kept, as the generated histories change with the generator.
func TestHistoriesThatFoundFaults(t *testing.T) {
	pool := func(nodes int, w workload) []poolSpec { return []poolSpec{{Nodes: nodes, Budget: "1", Workload: w}} }
	for name, h := range map[string]history{
		"a fault begins during a drain": {
			pool(1, workload{Protected: true}), []event{{Kind: "delete", Then: 60}, {Kind: "break", Then: 60}},
		},
		"a machine that stock deleted is fenced": {
			pool(1, workload{Slow: true}), []event{{Kind: "stock", Target: 7, Choice: 9, Then: 301}},
		},
		"a drain to preserve has no bound": {
			[]poolSpec{{Nodes: 2, Preserve: 1, Budget: "10%", Prewarm: true, Settings: settings{Never: true}, Workload: workload{Stubborn: true}}},
			[]event{{"break", 10, 10, 0, 700}, {"interrupt", 9, 11, 0, 400}, {"replicas", 0, 5, 0, 2000}},
		},
		"a drain waits for a pod that is pinned to a sick node": {
			[]poolSpec{{Nodes: 3, Budget: "1", Settings: settings{Release: true}, Workload: workload{Owner: parallel, Spares: one, Local: true, Evicted: true}}},
			[]event{{Kind: "break", Then: 100}, {Kind: "not ready", Target: 1, Then: 2000}},
		},
		"the cloud misplaces a draining machine": {
			pool(3, workload{Owner: quorum, Spares: one}), []event{
				{Kind: "crash", Target: 4, Choice: 2, Then: 1500}, {Kind: "misplace"}, {Kind: "partition", Then: 300},
			},
		},
	} {
		if v := play(h, genuine); v != nil {
			t.Errorf("%s: %s\n%s", name, v.invariant, v.detail)
		}
	}
}
