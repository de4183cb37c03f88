package machine_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
)

// golden checks a released format both ways. A failure means that an upgrade would misread what is in clusters.
func golden[T interface {
	machine.History | machine.Repair | machine.Preservation | machine.Fence | machine.Wait | machine.Setback | nodepool.State | []string | []metav1.Time
}](t *testing.T, annotation annotation.Key[T], key string, value T, want string) {
	t.Run(key, func(t *testing.T) {
		g := NewWithT(t)
		object := &metav1.ObjectMeta{}
		annotation.Set(object, value)
		g.Expect(object.Annotations).To(Equal(map[string]string{"repair.karpenter.sh/" + key: want}))
		g.Expect(annotation.Equals(object, annotation.Value(object))).To(BeTrue())
		var empty T
		g.Expect(annotation.Equals(object, empty)).To(BeFalse())
	})
}

func TestReleasedFormats(t *testing.T) {
	a, b := testutil.Ago(time.Hour), testutil.Ago(0)
	times := strings.NewReplacer("$a", `"2030-01-07T11:00:00Z"`, "$b", `"2030-01-07T12:00:00Z"`).Replace
	golden(t, machine.HistoryOf, "history",
		machine.History{"Ready": {Status: "False", Reason: "R", At: b, BadSince: a, ReturnedAt: a, Changes: []metav1.Time{a, b}}, "Good": {Status: "True", At: a}},
		times(`{"Good":{"status":"True","at":$a},"Ready":{"status":"False","reason":"R","at":$b,"badSince":$a,"returnedAt":$a,"changes":[$a,$b]}}`))
	golden(t, machine.RepairOf, "repair",
		machine.Repair{StartedAt: a, DrainBound: metav1.Duration{Duration: time.Minute}, Replacements: []string{"new"}},
		times(`{"startedAt":$a,"drainBound":"1m0s","replacements":["new"]}`))
	golden(t, machine.RepairOf, "repair",
		machine.Repair{StartedAt: a, Unplaced: []string{"n/p"}}, times(`{"startedAt":$a,"drainBound":"0s","unplaced":["n/p"]}`))
	golden(t, machine.Replaces, "replaces", []string{"old"}, `["old"]`)
	golden(t, machine.Reboots, "reboots", []metav1.Time{a, b}, times(`[$a,$b]`))
	golden(t, machine.PreservationOf, "preserved",
		machine.Preservation{Reason: "Unhealthy", Detail: "why", DrainBy: a, Until: b},
		times(`{"reason":"Unhealthy","detail":"why","drainBy":$a,"until":$b}`))
	golden(t, machine.FenceOf, "fence",
		machine.Fence{TerminatingAt: a.Time, MissingSince: a.Time, GoneAt: b.Time, ReleasedAt: b.Time},
		times(`{"terminatingAt":$a,"missingSince":$a,"goneAt":$b,"releasedAt":$b}`))
	golden(t, nodepool.StateOf, "state",
		nodepool.State{
			Storm: &nodepool.Storm{Since: a, Shared: true, CalmSince: b, Proofs: map[string]metav1.Time{"new": b}, FailedAt: a},
			Launches: nodepool.Launches{Fingerprint: "f", ResetAt: a, LastCause: "why", Failures: []nodepool.Failure{{
				Zone: "z", InstanceType: "i", Reason: "Unhealthy", LaunchedAt: a, FailedAt: b, LastFailedAt: b, PoolWorks: true, ZoneWorks: true, TypeWorks: true,
			}}},
		},
		times(`{"storm":{"since":$a,"shared":true,"calmSince":$b,"proofs":{"new":$b},"failedAt":$a},`+
			`"launches":{"fingerprint":"f","resetAt":$a,"lastCause":"why","failures":[{"zone":"z","instanceType":"i",`+
			`"reason":"Unhealthy","launchedAt":$a,"failedAt":$b,"lastFailedAt":$b,"poolWorks":true,"zoneWorks":true,"typeWorks":true}]}}`))
	golden(t, nodepool.StateOf, "state",
		nodepool.State{Storm: &nodepool.Storm{Since: a, Zones: []string{"z"}}},
		times(`{"storm":{"since":$a,"zones":["z"]}}`))
	golden(t, nodepool.StateOf, "state", nodepool.State{ShiftedZones: []string{"z"}}, `{"shiftedZones":["z"]}`)
	golden(t, machine.WaitOf, "waiting",
		machine.Wait{For: machine.AwaitPods, Blockers: []machine.Blocker{{Name: "n", DoNotDisrupt: true, Budgets: []string{"b"}, Denied: "d"}}, More: 1, Error: "e", Shutdown: "Forced", Until: b},
		times(`{"for":"Pods","blockers":[{"name":"n","doNotDisrupt":true,"budgets":["b"],"denied":"d"}],"more":1,"error":"e","shutdown":"Forced","until":$b}`))
	golden(t, machine.HistoryOf, "history",
		machine.History{"Ready": {Status: "False", At: b, Stamp: a, Restamps: true, Matched: "R"}},
		times(`{"Ready":{"status":"False","at":$b,"stamp":$a,"restamps":true,"matched":"R"}}`))
	chain, chainJSON := machine.Chain{Links: 3, Workloads: []string{"Job n/j"}, Suspect: "Job n/j"}, `{"links":3,"workloads":["Job n/j"],"suspect":"Job n/j"}`
	golden(t, machine.RepairOf, "repair",
		machine.Repair{StartedAt: b, FaultAt: a, Chain: chain},
		times(`{"startedAt":$b,"drainBound":"0s","faultAt":$a,"chain":`+chainJSON+`}`))
	golden(t, nodepool.StateOf, "state",
		nodepool.State{Losses: nodepool.Losses{ResetAt: a, Batches: []nodepool.Loss{{
			At: a, Through: b, Nodes: 3, Ready: 2, Proven: 1, FaultAt: a, StartedAt: a, GoneAt: b, PlacedSince: b, Chain: chain,
		}}}},
		times(`{"losses":{"resetAt":$a,"batches":[{"at":$a,"through":$b,"nodes":3,"ready":2,"proven":1,`+
			`"faultAt":$a,"startedAt":$a,"goneAt":$b,"placedSince":$b,"chain":`+chainJSON+`}]}}`))
	golden(t, nodepool.StateOf, "state", nodepool.State{SharedChanges: nodepool.SharedChanges{"Ready": {a, b}}}, times(`{"sharedChanges":{"Ready":[$a,$b]}}`))
	golden(t, nodepool.StateOf, "state",
		nodepool.State{Launches: nodepool.Launches{Failures: []nodepool.Failure{{
			Reason: "Unhealthy", Scope: nodepool.Scope{Resource: "r/gpu", Host: "h"}, LaunchedAt: a, FailedAt: b,
		}}}},
		times(`{"launches":{"failures":[{"reason":"Unhealthy","resource":"r/gpu","host":"h","launchedAt":$a,"failedAt":$b}]}}`))
	golden(t, machine.SetbackOf, "setback",
		machine.Setback{Cause: "MadeWay", Name: "n", Error: "e", Brief: true, Early: true},
		`{"cause":"MadeWay","name":"n","error":"e","brief":true,"early":true}`)
}

func TestReading(t *testing.T) {
	for raw, readable := range map[string]bool{
		"": false, "true": false, "null": false, "{": false, `{"startedAt":"noon"}`: false,
		`{"startedAt":"2030-01-07T11:00:00Z","addedLater":1}`: true,
	} {
		object := &metav1.ObjectMeta{Annotations: map[string]string{string(machine.RepairOf): raw}}
		NewWithT(t).Expect(machine.RepairOf.Get(object) != nil).To(Equal(readable), raw)
	}
}

func TestWritingLeavesTheOldMapAlone(t *testing.T) {
	g := NewWithT(t)
	shared := map[string]string{"other": "kept", string(machine.Replaces): `["a"]`}
	for _, value := range [][]string{nil, {}} {
		object := &metav1.ObjectMeta{Annotations: shared}
		machine.Replaces.Set(object, value)
		nodepool.StateOf.Set(object, nodepool.State{})
		g.Expect(object.Annotations).To(Equal(map[string]string{"other": "kept"}))
	}
	machine.Replaces.Set(&metav1.ObjectMeta{Annotations: shared}, []string{"b"})
	g.Expect(shared).To(HaveKeyWithValue(string(machine.Replaces), `["a"]`))
}
