package manifest

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/samber/lo"
	"sigs.k8s.io/yaml"
)

const pool = `apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: pool
spec:
  disruption:
    repair:
      policies:
      - conditionType: Ready
        conditionStatus: "False"
        toleration: 30s
`

func toUTF16(order binary.ByteOrder, s string) string {
	return string(lo.Must(binary.Append(nil, order, utf16.Encode([]rune(s)))))
}

func TestReadsFilesAsPeopleKeepThem(t *testing.T) {
	const want = `{"apiVersion":"karpenter.sh/v1","kind":"NodePool","metadata":{"name":"pool"},"spec":{"disruption":{"budgets":[{"nodes":"10%"}],` +
		`"repair":{"policies":[{"conditionStatus":"False","conditionType":"Ready","toleration":"30s"}]}}}}` + "\n"
	asJSON, several := string(lo.Must(yaml.YAMLToJSON([]byte(pool)))), "---\n# nothing\n---\nkind: Secret\n--- # the pool\n"+pool+"---\n"
	for name, content := range map[string]string{
		"plain": pool, "several documents": several, "CRLF": strings.ReplaceAll(several, "\n", "\r\n"), "BOM": "\ufeff" + pool,
		"UTF-16LE": toUTF16(binary.LittleEndian, "\ufeff"+several), "UTF-16BE": toUTF16(binary.BigEndian, "\ufeff"+asJSON),
		"UTF-16 without a BOM": toUTF16(binary.LittleEndian, pool), "JSON": asJSON, "JSON stream": `{"kind":"Secret"}` + asJSON,
		"JSON array": "[" + asJSON + "]", "List": "kind: List\nitems:\n- " + asJSON,
	} {
		f, err := Read([]byte(content))
		if err != nil || len(f.Pools) != 1 {
			t.Errorf("%s: got %+v, %v", name, f, err)
		} else if got := string(lo.Must(f.Pools[0].MarshalJSON())); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestNamesMistakes(t *testing.T) {
	for _, c := range []struct {
		from, to, want string
		refused        bool
	}{
		{"toleration", "tolerance", "unknown field spec.disruption.repair.policies[0].tolerance", true},
		{"toleration", "Toleration", "unknown field spec.disruption.repair.policies[0].Toleration", true},
		{`"False"`, "False", `conditionStatus must be a string, and YAML reads an unquoted True or False as a boolean`, true},
		{"30s", "30", "toleration must be a string, not a number", true},
		{"/v1", "/v1beta1", "apiVersion must be karpenter.sh/v1", true},
		{"kind: NodePool", "", "no kind", true},
		{"  name", "\tname", "document 1: yaml: line 4", true},
		{"  disruption:\n", "", "unknown field spec.repair", false},
		{"    repair:\n", "    repair:\n    other:\n", "write repair: {} to opt in", false},
		{"30s", "30s\n        toleration: 1m", "repeats a key", false},
		{"karpenter.sh", "hypershift.openshift.io", "skipped NodePool pool", false},
	} {
		f, err := Read([]byte(strings.Replace(pool, c.from, c.to, 1)))
		said := strings.Join(lo.FromPtr(f).Notes, "\n")
		if err != nil {
			said = err.Error()
		}
		if (err != nil) != c.refused || !strings.Contains(said, c.want) {
			t.Errorf("%q: got %q (refused: %t), want %q", c.to, said, err != nil, c.want)
		}
	}
}
