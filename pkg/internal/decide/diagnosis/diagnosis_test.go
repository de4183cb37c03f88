package diagnosis_test

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide/diagnosis"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

type options = []testutil.Option

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
)

var cfg = testutil.Config(v1alpha1.Repair{Policies: []v1alpha1.Policy{
	{ConditionType: "Gpu", ConditionStatus: "False", ReasonRegex: "Benign", Action: v1alpha1.ActionIgnore},
	{ConditionType: "Gpu", ConditionStatus: "False", Toleration: "10m", Priority: 50},
	{ConditionType: "Hung", ConditionStatus: "True", Toleration: "1m", Action: v1alpha1.ActionReboot},
}})

func diagnose(with ...testutil.Option) diagnosis.Verdict {
	m := testutil.Machine("m", with...)
	return diagnosis.Diagnose(cfg, m.Claim, m.Node, testutil.Now)
}

func summary(v diagnosis.Verdict) string {
	switch {
	case v.Healthy():
		return "healthy"
	case v.Fault == nil:
		return "no verdict"
	}
	return string(v.Fault.Kind) + lo.Ternary(v.Due, " due", " in "+text.Duration(v.Fault.DueAt.Sub(testutil.Now))) +
		lo.Ternary(v.Fault.Reboot, ", reboot", "") + lo.Ternary(v.LaunchFailed, ", launch failed", "")
}

func gpu(reason string, d time.Duration) testutil.Option {
	return testutil.Condition("Gpu", "False", reason, d)
}

func hung(d time.Duration) testutil.Option { return testutil.Condition("Hung", "True", "", d) }

func rebooted(ago time.Duration) testutil.Option {
	return testutil.ClaimCondition(v1.ConditionTypeRebooting, "False", ago)
}

func reboots(ago ...time.Duration) testutil.Option {
	return testutil.Stored(machine.Reboots, lo.Map(ago, func(d time.Duration, _ int) metav1.Time { return testutil.Ago(d) }))
}

func TestVerdicts(t *testing.T) {
	request := testutil.NodeAnnotated(v1alpha1.RequestedAnnotationKey, "noisy")
	for _, tc := range []struct {
		name string
		with options
		want string
	}{
		{"well", nil, "healthy"},
		{"silent, tolerated", options{testutil.Silent(5*minute - second)}, "Dead in 1s"},
		{"silent", options{testutil.Silent(5 * minute)}, "Dead due"},
		{"not ready, tolerated", options{testutil.NotReady(5*minute - second)}, "Sick in 1s"},
		{"not ready", options{testutil.NotReady(5 * minute)}, "Sick due"},
		{"ignored", options{gpu("Benign", hour)}, "healthy"},
		{"dead beats priority", options{gpu("", hour), testutil.Silent(5 * minute)}, "Dead due"},
		{"due beats dead", options{gpu("", hour), testutil.Silent(minute)}, "Sick due"},
		{"the sooner of two", options{gpu("", 9*minute), testutil.Silent(minute)}, "Sick in 1m"},
		{"toleration starts at initialization", options{testutil.Healthy(minute), gpu("", minute), testutil.ClaimCondition("Initialized", "True", 30*second)}, "Sick in 9m30s"},
		{"failed within probation", options{testutil.Healthy(10*minute - second), testutil.Silent(5 * minute)}, "Dead due, launch failed"},
		{"failed after probation", options{testutil.Healthy(10 * minute), testutil.Silent(5 * minute)}, "Dead due"},
		{"requested", options{testutil.Healthy(0), request}, "Sick due"},
		{"requested and silent", options{testutil.Silent(0), request}, "Dead due"},
		{"requested while booting", options{testutil.Uninitialized(0), request}, "Stuck due, launch failed"},

		{"not launched", options{testutil.Unregistered(hour), func(m *machine.Machine) { m.Claim.Status.ProviderID = "" }}, "no verdict"},
		{"joining", options{testutil.Unregistered(15*minute - second)}, "Stuck in 1s"},
		{"never joined", options{testutil.Unregistered(15 * minute)}, "Stuck due, launch failed"},
		{"initializing, whatever its conditions", options{testutil.Uninitialized(30*minute - second), testutil.Silent(20 * minute)}, "Stuck in 1s"},
		{"never initialized", options{testutil.Uninitialized(30 * minute)}, "Stuck due, launch failed"},
		{"the label outlives the condition", options{testutil.ClaimCondition(v1.ConditionTypeInitialized, "Unknown", hour)}, "healthy"},

		{"hung, tolerated", options{hung(minute - second)}, "Sick in 1s, reboot"},
		{"hung", options{hung(minute)}, "Sick due, reboot"},
		{"replacing beats rebooting", options{hung(hour), testutil.NotReady(5 * minute)}, "Sick due"},
		{"rebooting", options{testutil.Silent(hour), testutil.ClaimCondition(v1.ConditionTypeRebooting, "True", 0)}, "no verdict"},
		{"toleration restarts after a reboot", options{hung(hour), rebooted(minute - second)}, "Sick in 1s"},
		{"a reboot did not cure", options{hung(hour), rebooted(minute)}, "Sick due"},
		{"second reboot", options{hung(minute), rebooted(hour), reboots(2 * hour)}, "Sick due, reboot"},
		{"third in a day", options{hung(minute), rebooted(hour), reboots(24*hour-second, 2*hour)}, "Sick due"},
		{"third in more than a day", options{hung(minute), rebooted(hour), reboots(24*hour, 2*hour)}, "Sick due, reboot"},
		{"a reboot lost to a crash", options{hung(minute), rebooted(hour), reboots(2*hour, second)}, "Sick due, reboot"},
		{"initializing after a reboot", options{testutil.Uninitialized(9 * hour), rebooted(30*minute - second)}, "Stuck in 1s"},
		{"stuck after a reboot", options{testutil.Uninitialized(9 * hour), rebooted(30 * minute)}, "Stuck due"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			g := NewWithT(t)
			v := diagnose(tc.with...)
			g.Expect(summary(v)).To(Equal(tc.want))
			if v.Fault != nil && !v.Due {
				g.Expect(v.RecheckAt).To(BeTemporally(">", testutil.Now))
				g.Expect(v.RecheckAt).To(BeTemporally("<=", v.Fault.DueAt))
			}
		})
	}
}

func TestProbation(t *testing.T) {
	g := NewWithT(t)
	g.Expect(diagnose(testutil.Healthy(5*minute - second)).Proven(testutil.Now)).To(BeFalse())
	g.Expect(diagnose(testutil.Healthy(5 * minute)).Proven(testutil.Now)).To(BeTrue())
	g.Expect(diagnose(testutil.NotReady(0)).Proven(testutil.Now)).To(BeFalse())
}

func TestTheShorterDrainBoundWins(t *testing.T) {
	for own, want := range map[time.Duration]time.Duration{minute: minute, hour: 10 * minute} {
		v := diagnose(testutil.NotReady(hour), func(m *machine.Machine) { m.Claim.Spec.TerminationGracePeriod = &metav1.Duration{Duration: own} })
		NewWithT(t).Expect(v.Fault.DrainBound).To(Equal(want))
	}
}

func TestARequestInTheTemplateIsIgnored(t *testing.T) {
	inherited := *cfg
	inherited.TemplateRequest = new("always")
	for why, want := range map[string]bool{"always": false, "this one": true} {
		m := testutil.Machine("m", testutil.Annotated(v1alpha1.RequestedAnnotationKey, why))
		NewWithT(t).Expect(diagnosis.Diagnose(&inherited, m.Claim, m.Node, testutil.Now).Due).To(Equal(want))
	}
}

func TestOutsideTextStaysBoundedAndPrintable(t *testing.T) {
	huge := strings.Repeat("\x1b[31m\x00\n\xffé", 10_000)
	message := func(m *machine.Machine) { m.Node.Status.Conditions[0].Message = huge }
	for name, with := range map[string]options{
		"message": {testutil.NotReady(hour), message},
		"reason":  {gpu(huge, hour)},
		"request": {testutil.Annotated(v1alpha1.RequestedAnnotationKey, huge)},
		"startup": {testutil.Uninitialized(hour), testutil.NotReady(hour), message, initializedSays("False", huge, huge)},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			v := diagnose(with...)
			g.Expect(len(v.Fault.Detail)).To(BeNumerically("<=", 500))
			g.Expect(utf8.ValidString(v.Fault.Detail) && !strings.ContainsFunc(v.Fault.Detail, unicode.IsControl)).To(BeTrue())
			g.Expect(len(v.History["Gpu"].Reason)).To(BeNumerically("<=", text.Quote))
		})
	}
}
