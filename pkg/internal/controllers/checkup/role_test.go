package checkup

import (
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

func TestEveryRuleOfTheChartIsChecked(t *testing.T) {
	source := regexp.MustCompile(`(?m)^\s*\{\{.*$`).ReplaceAllString(string(lo.Must(os.ReadFile("../../../../charts/karpenter-repair/templates/rbac.yaml"))), "")
	var role rbacv1.ClusterRole
	lo.Must0(yaml.Unmarshal([]byte(strings.Split(source, "\n---")[0]), &role))
	var granted, checked []string
	for _, rule := range role.Rules {
		granted = append(granted, lo.CrossJoinBy3(rule.APIGroups, rule.Resources, rule.Verbs, func(g, r, v string) string { return v + " " + r + "." + g })...)
	}
	for _, g := range append(grants, releaseGrant) {
		checked = append(checked, lo.Map(strings.Fields(g.verbs), func(v string, _ int) string { return v + " " + g.resource + "." + g.group })...)
	}
	NewWithT(t).Expect(checked).To(ConsistOf(granted))
}
