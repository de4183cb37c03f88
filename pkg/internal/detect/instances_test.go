package detect

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestInstanceHealthy(t *testing.T) {
	rebooting := func(status metav1.ConditionStatus, ago time.Duration) testutil.Option {
		return testutil.ClaimCondition(v1.ConditionTypeRebooting, status, ago)
	}
	flagged := testutil.Condition(v1alpha1.NodeInstanceHealthy, "False", "Stopped", time.Minute)
	for name, tc := range map[string]struct {
		with   []testutil.Option
		fault  fencing.Fault
		silent bool
		// want is the status and reason that are written, if any.
		want string
	}{
		"well":                          {},
		"well, and the cloud is silent": {silent: true},
		"a failed check":                {fault: fencing.FaultSystemCheck, want: "False SystemCheckFailed"},
		"the same fault again":          {with: []testutil.Option{flagged}, fault: fencing.FaultStopped},
		"recovered":                     {with: []testutil.Option{flagged}, want: "True NoFault"},
		"a fault that is no longer new": {with: []testutil.Option{flagged}, silent: true, want: "Unknown CloudUnavailable"},
		"in our own reboot":             {with: []testutil.Option{rebooting("True", time.Hour)}, fault: fencing.FaultInstanceCheck},
		"just after it":                 {with: []testutil.Option{rebooting("False", time.Minute)}, fault: fencing.FaultInstanceCheck},
		"well after it":                 {with: []testutil.Option{rebooting("False", 2*time.Minute)}, fault: fencing.FaultInstanceCheck, want: "False InstanceCheckFailed"},
		"stopped in it":                 {with: []testutil.Option{rebooting("True", 0)}, fault: fencing.FaultStopped, want: "False Stopped"},
		"terminated by us":              {with: []testutil.Option{testutil.Deleted}, fault: fencing.FaultTerminated},
		"stopped in its drain":          {with: []testutil.Option{testutil.Deleted}, fault: fencing.FaultStopped, want: "False Stopped"},
		"shutting down for its fence":   {with: []testutil.Option{flagged, testutil.Deleted}},
	} {
		m, got := testutil.Machine("m", tc.with...), ""
		if c := instanceHealthy(m, tc.fault, tc.silent, testutil.Now); differs(m.Node, c) {
			got = string(c.Status) + " " + c.Reason
		}
		NewWithT(t).Expect(got).To(Equal(tc.want), name)
	}
}
