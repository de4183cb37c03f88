package diagnosis_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// seen has the tracker look at the machine that long ago. Only the annotation carries over, as across a restart.
func seen(ago time.Duration) testutil.Option {
	return func(m *machine.Machine) {
		machine.HistoryOf.Set(m.Claim, diagnosis.Diagnose(cfg, m.Claim, m.Node, testutil.Now.Add(-ago)).History)
	}
}

func ready(ago time.Duration) testutil.Option { return testutil.Condition("Ready", "True", "", ago) }

// flips alternates between two states, ending that long ago.
func flips(n int, every, last time.Duration, bad, good func(time.Duration) testutil.Option) options {
	var out options
	for i := range n {
		ago := last + time.Duration(n-1-i)*every
		out = append(out, lo.Ternary(i%2 == 0, bad, good)(ago), seen(ago))
	}
	return out
}

func TestHistory(t *testing.T) {
	benign := func(d time.Duration) testutil.Option { return gpu("Benign", d) }
	gpuWell := func(d time.Duration) testutil.Option { return testutil.Condition("Gpu", "True", "", d) }
	instance := func(status corev1.ConditionStatus) func(time.Duration) testutil.Option {
		return func(d time.Duration) testutil.Option {
			return testutil.Condition(v1alpha1.NodeInstanceHealthy, status, "", d)
		}
	}
	for _, tc := range []struct {
		name string
		with options
		want string
	}{
		{"False to Unknown", options{testutil.NotReady(5 * minute), seen(5 * minute), testutil.Silent(minute)}, "Dead due"},
		{"one GPU fault to the next", options{gpu("A", 10*minute), seen(10 * minute), gpu("B", 5*minute), seen(5 * minute)}, "Sick due"},
		{"a recovery in between", options{testutil.NotReady(hour), seen(hour), ready(2 * minute), seen(2 * minute), testutil.Silent(minute)}, "Dead in 4m"},
		{"an unseen recovery", options{testutil.NotReady(hour), seen(hour), testutil.NotReady(minute)}, "Sick in 4m"},
		{"a move seen just in time", options{testutil.NotReady(hour), seen(hour), testutil.Silent(2 * minute)}, "Dead due"},
		{"a move seen too late", options{testutil.NotReady(hour), seen(hour), testutil.Silent(2*minute + second)}, "Dead in 2m59s"},
		{"an unreadable history", options{testutil.Annotated(v1alpha1.HistoryAnnotationKey, "{"), testutil.Silent(minute)}, "Dead in 4m"},
		{"five changes", flips(5, minute, 0, testutil.NotReady, ready), "Sick in 5m"},
		{"six changes", flips(6, minute, 0, testutil.NotReady, ready), "Sick due"},
		{"six changes, just inside the window", flips(6, minute, 25*minute-second, testutil.NotReady, ready), "Sick due"},
		{"six changes, just outside it", flips(6, minute, 25*minute, testutil.NotReady, ready), "healthy"},
		{"a flapping kubelet is not dead", flips(7, minute, 0, testutil.Silent, ready), "Sick due"},
		{"a status check that flaps", flips(6, minute, 0, instance("False"), instance("True")), "Sick due"},
		{"a cloud that comes and goes", flips(8, minute, 0, instance("False"), instance("Unknown")), "healthy"},
		{"an ignored condition", flips(20, minute, 0, benign, gpuWell), "healthy"},
		{"a good condition restamped", append(flips(2, minute, 25*minute, testutil.NotReady, ready), flips(20, minute, 0, ready, ready)...), "healthy"},
		{"changes before a reboot", append(flips(6, minute, 2*minute, testutil.NotReady, ready), rebooted(minute)), "healthy"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			g := NewWithT(t)
			v := diagnose(tc.with...)
			g.Expect(summary(v)).To(Equal(tc.want))
			g.Expect(v.Unhealthy).To(Equal(tc.want != "healthy"))
			g.Expect(summary(diagnose(append(tc.with, seen(0), seen(0))...))).To(Equal(tc.want), "after storing the history")
		})
	}
}

func TestHistoryIsBoundedAndAgesOut(t *testing.T) {
	g := NewWithT(t)
	g.Expect(diagnose().History).To(BeEmpty())
	g.Expect(diagnose(flips(200, second, 0, testutil.NotReady, ready)...).History["Ready"].Changes).To(HaveLen(12))
	g.Expect(diagnose(flips(6, minute, 30*minute, testutil.NotReady, ready)...).History).To(BeEmpty())
}

func TestARecoveryRestartsProbation(t *testing.T) {
	g := NewWithT(t)
	v := diagnose(flips(2, minute, minute, testutil.Silent, ready)...)
	g.Expect(v.ProvenAt).To(BeTemporally("==", testutil.Now.Add(4*minute)))
	g.Expect(v.History["Ready"].ReturnedAt.Time).To(BeTemporally("==", testutil.Now.Add(-minute)))
}
