package stored_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/model"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/stored"
)

func TestReleasedFormatOfACause(t *testing.T) {
	for want, cause := range map[string]stored.Cause{
		`{"reason":"Empty","at":"2030-01-07T12:00:00Z"}`: {Reason: "Empty", At: model.Ago(0)},
		`{"reason":"Unhealthy","detail":"d","initiator":"repair","at":"2030-01-07T12:00:00Z",` +
			`"unhealthySince":"2030-01-07T10:00:00Z","dueAt":"2030-01-07T11:00:00Z","replacements":["new"]}`: {
			Reason: "Unhealthy", Detail: "d", Initiator: "repair", At: model.Ago(0),
			UnhealthySince: model.Ago(2 * time.Hour), DueAt: model.Ago(time.Hour), Replacements: []string{"new"},
		},
	} {
		g, object := NewWithT(t), &metav1.ObjectMeta{}
		stored.CauseOf.Set(object, cause)
		g.Expect(object.Annotations).To(Equal(map[string]string{"repair.karpenter.sh/cause": want}))
		g.Expect(stored.CauseOf.Holds(object, stored.CauseOf.Value(object))).To(BeTrue())
	}
}
