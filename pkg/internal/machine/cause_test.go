package machine_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

func TestReleasedFormatOfACause(t *testing.T) {
	for want, cause := range map[string]machine.Cause{
		`{"reason":"Empty","at":"2030-01-07T12:00:00Z"}`: {Reason: "Empty", At: testutil.Ago(0)},
		`{"reason":"Unhealthy","detail":"d","initiator":"repair","at":"2030-01-07T12:00:00Z",` +
			`"unhealthySince":"2030-01-07T10:00:00Z","dueAt":"2030-01-07T11:00:00Z","replacements":["new"]}`: {
			Reason: "Unhealthy", Detail: "d", Initiator: "repair", At: testutil.Ago(0),
			UnhealthySince: testutil.Ago(2 * time.Hour), DueAt: testutil.Ago(time.Hour), Replacements: []string{"new"},
		},
	} {
		g, object := NewWithT(t), &metav1.ObjectMeta{}
		machine.CauseOf.Set(object, cause)
		g.Expect(object.Annotations).To(Equal(map[string]string{"repair.karpenter.sh/cause": want}))
		g.Expect(machine.CauseOf.Equals(object, machine.CauseOf.Value(object))).To(BeTrue())
	}
}
