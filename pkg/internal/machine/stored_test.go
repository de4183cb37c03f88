package machine_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/annotation"
)

// golden checks a released format both ways. A failure means that an upgrade would misread what is in clusters.
func golden[T interface {
	machine.History | machine.Repair | machine.Preservation | machine.Fence | machine.Wait | machine.Setback | []string | []metav1.Time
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
	golden(t, machine.WaitOf, "waiting",
		machine.Wait{For: machine.AwaitPods, Blockers: []machine.Blocker{{Name: "n", DoNotDisrupt: true, Budgets: []string{"b"}, Denied: "d"}}, More: 1, Error: "e", Shutdown: "Forced", Until: b},
		times(`{"for":"Pods","blockers":[{"name":"n","doNotDisrupt":true,"budgets":["b"],"denied":"d"}],"more":1,"error":"e","shutdown":"Forced","until":$b}`))
	golden(t, machine.HistoryOf, "history",
		machine.History{"Ready": {Status: "False", At: b, Stamp: a, Restamps: true, Matched: "R"}},
		times(`{"Ready":{"status":"False","at":$b,"stamp":$a,"restamps":true,"matched":"R"}}`))
	golden(t, machine.SetbackOf, "setback",
		machine.Setback{Cause: "MadeWay", Name: "n", Error: "e", Brief: true, Early: true},
		`{"cause":"MadeWay","name":"n","error":"e","brief":true,"early":true}`)
}

func TestReading(t *testing.T) {
	for raw, readable := range map[string]bool{
		"": false, "true": false, "null": false, "{": false, `{"startedAt":"noon"}`: false,
		`{"startedAt":"2030-01-07T11:00:00Z","addedLater":1}`:                                                               true,
		`{"startedAt":"2030-01-07T11:00:00Z","faultAt":"2030-01-07T10:00:00Z","chain":{"links":3,"workloads":["Job n/j"]}}`: true,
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
		g.Expect(object.Annotations).To(Equal(map[string]string{"other": "kept"}))
	}
	machine.Replaces.Set(&metav1.ObjectMeta{Annotations: shared}, []string{"b"})
	g.Expect(shared).To(HaveKeyWithValue(string(machine.Replaces), `["a"]`))
}
