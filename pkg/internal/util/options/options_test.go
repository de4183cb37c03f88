package options_test

import (
	"flag"
	"testing"

	. "github.com/onsi/gomega"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/options"
)

func TestAllNodePools(t *testing.T) {
	for name, tc := range map[string]struct {
		variable string
		args     []string
		want     bool
		problem  string
	}{
		"default":       {},
		"variable":      {variable: "true", want: true},
		"flag":          {args: []string{"--repair-all-nodepools"}, want: true},
		"the flag wins": {variable: "true", args: []string{"--repair-all-nodepools=false"}},
		"bad variable":  {variable: "yes", problem: `REPAIR_ALL_NODEPOOLS: cannot read "yes"`},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			t.Setenv("REPAIR_ALL_NODEPOOLS", tc.variable)
			o, flags := &options.Options{}, &coreoptions.FlagSet{FlagSet: flag.NewFlagSet("test", flag.ContinueOnError)}
			o.AddFlags(flags)
			err := o.Parse(flags, tc.args...)
			if tc.problem != "" {
				g.Expect(err).To(MatchError(ContainSubstring(tc.problem)))
				return
			}
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(options.FromContext(o.ToContext(t.Context())).AllNodePools).To(Equal(tc.want))
		})
	}
}

func TestRefusals(t *testing.T) {
	for _, setting := range [][2]string{
		{"REPAIR_RECORD_RETENTION", "7d"}, {"REPAIR_RECORD_RETENTION", "0s"}, {"REPAIR_RECORD_LIMIT", "0"},
		{"REPAIR_WEBHOOK_ADDRESS", "8443"}, {"REPAIR_WEBHOOK_ADDRESS", ":0"}, {"REPAIR_WEBHOOK_ADDRESS", ":https"},
	} {
		t.Run(setting[0]+"="+setting[1], func(t *testing.T) {
			t.Setenv(setting[0], setting[1])
			o, flags := &options.Options{}, &coreoptions.FlagSet{FlagSet: flag.NewFlagSet("test", flag.ContinueOnError)}
			o.AddFlags(flags)
			NewWithT(t).Expect(o.Parse(flags)).To(MatchError(ContainSubstring(setting[0])))
		})
	}
}
