package stored_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

// golden checks a released format both ways. A failure means that an upgrade would misread what is in clusters.
func golden[T interface {
	stored.History | stored.Repair | stored.Preservation | stored.Fence | stored.Wait | stored.PoolState | []string | []metav1.Time
}](t *testing.T, annotation stored.Annotation[T], key string, value T, want string) {
	t.Run(key, func(t *testing.T) {
		g := NewWithT(t)
		object := &metav1.ObjectMeta{}
		annotation.Set(object, value)
		g.Expect(object.Annotations).To(Equal(map[string]string{"repair.karpenter.sh/" + key: want}))
		g.Expect(annotation.Holds(object, annotation.Value(object))).To(BeTrue())
		var empty T
		g.Expect(annotation.Holds(object, empty)).To(BeFalse())
	})
}

func TestReleasedFormats(t *testing.T) {
	a, b := model.Ago(time.Hour), model.Ago(0)
	times := strings.NewReplacer("$a", `"2030-01-07T11:00:00Z"`, "$b", `"2030-01-07T12:00:00Z"`).Replace
	golden(t, stored.HistoryOf, "history",
		stored.History{"Ready": {Status: "False", Reason: "R", At: b, BadSince: a, ReturnedAt: a, Changes: []metav1.Time{a, b}}, "Good": {Status: "True", At: a}},
		times(`{"Good":{"status":"True","at":$a},"Ready":{"status":"False","reason":"R","at":$b,"badSince":$a,"returnedAt":$a,"changes":[$a,$b]}}`))
	golden(t, stored.RepairOf, "repair",
		stored.Repair{StartedAt: a, DrainBound: metav1.Duration{Duration: time.Minute}, Replacements: []string{"new"}},
		times(`{"startedAt":$a,"drainBound":"1m0s","replacements":["new"]}`))
	golden(t, stored.Replaces, "replaces", []string{"old"}, `["old"]`)
	golden(t, stored.Reboots, "reboots", []metav1.Time{a, b}, times(`[$a,$b]`))
	golden(t, stored.PreservationOf, "preserved",
		stored.Preservation{Reason: "Unhealthy", Detail: "why", DrainBy: a, Until: b},
		times(`{"reason":"Unhealthy","detail":"why","drainBy":$a,"until":$b}`))
	golden(t, stored.FenceOf, "fence",
		stored.Fence{TerminatingAt: a.Time, MissingSince: a.Time, GoneAt: b.Time, ReleasedAt: b.Time},
		times(`{"terminatingAt":$a,"missingSince":$a,"goneAt":$b,"releasedAt":$b}`))
	golden(t, stored.StateOf, "state",
		stored.PoolState{
			Storm: &stored.Storm{Since: a, Shared: true, CalmSince: b, Proofs: map[string]metav1.Time{"new": b}, FailedAt: a},
			Launches: stored.Launches{Fingerprint: "f", ResetAt: a, LastCause: "why", Failures: []stored.Failure{{
				Zone: "z", InstanceType: "i", Reason: "Unhealthy", LaunchedAt: a, FailedAt: b, LastFailedAt: b, PoolWorks: true, ZoneWorks: true, TypeWorks: true,
			}}},
		},
		times(`{"storm":{"since":$a,"shared":true,"calmSince":$b,"proofs":{"new":$b},"failedAt":$a},`+
			`"launches":{"fingerprint":"f","resetAt":$a,"lastCause":"why","failures":[{"zone":"z","instanceType":"i",`+
			`"reason":"Unhealthy","launchedAt":$a,"failedAt":$b,"lastFailedAt":$b,"poolWorks":true,"zoneWorks":true,"typeWorks":true}]}}`))
	golden(t, stored.StateOf, "state",
		stored.PoolState{Storm: &stored.Storm{Since: a, Zones: []string{"z"}}},
		times(`{"storm":{"since":$a,"zones":["z"]}}`))
	golden(t, stored.StateOf, "state", stored.PoolState{ShiftedZones: []string{"z"}}, `{"shiftedZones":["z"]}`)
	golden(t, stored.WaitOf, "waiting",
		stored.Wait{For: stored.AwaitPods, Blockers: []stored.Blocker{{Name: "n", DoNotDisrupt: true, Budgets: []string{"b"}, Denied: "d"}}, More: 1, Error: "e", Shutdown: "Forced", Until: b},
		times(`{"for":"Pods","blockers":[{"name":"n","doNotDisrupt":true,"budgets":["b"],"denied":"d"}],"more":1,"error":"e","shutdown":"Forced","until":$b}`))
}

func TestReading(t *testing.T) {
	for raw, readable := range map[string]bool{
		"": false, "true": false, "null": false, "{": false, `{"startedAt":"noon"}`: false,
		`{"startedAt":"2030-01-07T11:00:00Z","addedLater":1}`: true,
	} {
		object := &metav1.ObjectMeta{Annotations: map[string]string{string(stored.RepairOf): raw}}
		NewWithT(t).Expect(stored.RepairOf.Get(object) != nil).To(Equal(readable), raw)
	}
}

func TestWritingLeavesTheOldMapAlone(t *testing.T) {
	g := NewWithT(t)
	shared := map[string]string{"other": "kept", string(stored.Replaces): `["a"]`}
	for _, value := range [][]string{nil, {}} {
		object := &metav1.ObjectMeta{Annotations: shared}
		stored.Replaces.Set(object, value)
		stored.StateOf.Set(object, stored.PoolState{})
		g.Expect(object.Annotations).To(Equal(map[string]string{"other": "kept"}))
	}
	stored.Replaces.Set(&metav1.ObjectMeta{Annotations: shared}, []string{"b"})
	g.Expect(shared).To(HaveKeyWithValue(string(stored.Replaces), `["a"]`))
}
