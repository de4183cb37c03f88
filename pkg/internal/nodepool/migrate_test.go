package nodepool_test

import (
	"encoding/json"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

var times = strings.NewReplacer("$a", `"2030-01-07T11:00:00Z"`, "$b", `"2030-01-07T12:00:00Z"`).Replace

// The left side is what the releases wrote on a NodePool, and the right what a RepairState holds of it.
func TestTheAnnotationIsMigrated(t *testing.T) {
	const (
		failure = `"reason":"Unhealthy","launchedAt":$a,"failedAt":$b`
		strike  = `[{"beganAt":$a,"failedAt":$b,"lastAt":$b,"reason":"Unhealthy"}]`
		suspect = `{"beganAt":"2030-01-07T10:59:59Z","failedAt":$a,"lastAt":$a,"reason":"Unhealthy"}`
	)
	for name, tc := range map[string]struct{ annotation, state string }{
		"a storm": {
			`{"storm":{"since":$a,"shared":true,"zones":["z"],"calmSince":$b,"proofs":{"new":$b},"failedAt":$a},"shiftedZones":["z"]}`,
			`{"storm":{"since":$a,"shared":true,"zones":["z"],"calmSince":$b,"proofs":{"new":$b},"failedAt":$a},"shiftedZones":["z"]}`,
		},
		"a failed launch": {
			`{"launches":{"fingerprint":"f","resetAt":$a,"lastCause":"why","failures":[{"zone":"z","instanceType":"i",` + failure + `,"lastFailedAt":$b}]}}`,
			`{"strikes":{"fingerprint":"f","resetAt":$a,"lastCause":"why","rows":{"pool":` + strike + `,"zone/z":` + strike + `,"type/i":` + strike + `}}}`,
		},
		"one that only its zone explains": {
			`{"launches":{"failures":[{"zone":"z","instanceType":"i",` + failure + `,"poolWorks":true,"typeWorks":true}]}}`,
			`{"strikes":{"rows":{"zone/z":` + strike + `}}}`,
		},
		"one for a resource, and one in another pool": {
			`{"launches":{"failures":[{"resource":"r/gpu",` + failure + `},{"host":"h",` + failure + `}]}}`,
			`{"strikes":{"rows":{"resource/r/gpu":` + strike + `,"host/h":` + strike + `}}}`,
		},
		"losses in a chain": {
			`{"losses":{"resetAt":$a,"batches":[{"at":$a,"through":$b,"nodes":2,"ready":1,"proven":1,"faultAt":$a,"startedAt":$a,"goneAt":$b,` +
				`"placedSince":$b,"chain":{"links":2,"workloads":["Job n/j"],"suspect":"Job n/j"}}]}}`,
			`{"ledger":[{"at":$b,"faultAt":$a,"links":2},{"at":$b,"faultAt":$a,"links":2,"confirmed":true}],` +
				`"strikes":{"rows":{"workload/Job n/j":[` + suspect + `,` + suspect + `]}}}`,
		},
		"shared changes": {`{"sharedChanges":{"Ready":[$a]}}`, `{"pastStorms":[{"since":$a,"until":"2030-01-07T11:00:30Z"}]}`},
		"nonsense":       {`{"storm":7`, `{}`},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			pool := &v1.NodePool{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.StateAnnotationKey: times(tc.annotation)}}}
			state := nodepool.Configure(pool, new(json.RawMessage("{}")), nodepool.Defaults{}).State
			g.Expect(nodepool.Record{State: state}.Spec().State.Raw).To(MatchJSON(times(tc.state)))
		})
	}
}

func TestStrandedClaimsAreMigrated(t *testing.T) {
	g := NewWithT(t)
	stranded := times(`[{"namespace":"ns","name":"data-db-0","uid":"u","volume":"pv","nodePool":"p","node":"a","providerID":"aws:///z/i-a",
		"since":$a,"names":["a"],"pod":"db-0"}]`)
	stateOf := func(name string) nodepool.State {
		pool := &v1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"repair.karpenter.sh/stranded": stranded}}}
		return nodepool.Configure(pool, nil, nodepool.Defaults{}).State
	}
	g.Expect(nodepool.Record{State: stateOf("p")}.Spec().State.Raw).To(MatchJSON(`{"stranded":` + stranded + `}`))
	g.Expect(stateOf("p").Stranded[0].Describe()).To(Equal("The claim ns/data-db-0 is stranded: its local volume went with the node a at " +
		"2030-01-07T11:00:00Z. To free it, run `kubectl delete --ignore-not-found --wait=false -n ns pvc/data-db-0 pod/db-0`"))
	g.Expect(stateOf("a-copy").Stranded).To(BeEmpty())
}

// A failure means that an upgrade would misread what is in clusters.
func TestTheStoredStateOpensWhole(t *testing.T) {
	stored := times(`{"storm":{"since":$a},"pastStorms":[{"since":$a,"until":$b}],"shiftedZones":["z"],
		"ledger":[{"machine":"m","at":$b,"bornAt":$a,"faultAt":$a,"rebooted":true,"confirmed":true,"blameless":true,"explained":true,"links":2}],
		"stranded":[{"namespace":"n","name":"data","uid":"u","volume":"pv","nodePool":"p","node":"a","providerID":"i","since":$a,"names":["a"],"pod":"db-0"}],
		"strikes":{"fingerprint":"f","resetAt":$a,"lastCause":"why","rows":{"pool":[{"beganAt":$a,"failedAt":$b,"lastAt":$b,"reason":"Unhealthy","late":true}]}},
		"rollout":{"target":{"template":"t"},"revisions":{"revision/a":{"image":"a","before":"b","wave":{"taken":1,"takenAt":$a},
			"haltedAt":$b,"evidence":"why","stillborn":true,"fallsBack":true}}},
		"pastHalts":{"revision/c":{"haltedAt":$a,"evidence":"why"}},"avoided":["small"],
		"outages":{"n/pdb":{"since":$a,"pods":3,"shortSince":$b}}}`)
	object := &v1alpha1.RepairState{Spec: v1alpha1.RepairStateSpec{State: runtime.RawExtension{Raw: []byte(stored)}}}
	NewWithT(t).Expect(nodepool.RecordOf(object).Spec().State.Raw).To(MatchJSON(stored))
}
