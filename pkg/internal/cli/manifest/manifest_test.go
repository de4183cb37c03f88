package manifest

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(t *testing.T, content string) (pools []*unstructured.Unstructured, notes []string, err error) {
	t.Helper()
	pools, err = Read([]string{write(t, t.TempDir(), "pool.yaml", content)}, func(note string) { notes = append(notes, note) })
	return pools, notes, err
}

func TestReadsDirectoriesAndSeveralFiles(t *testing.T) {
	dir, named := t.TempDir(), func(name string) string { return strings.Replace(pool, "name: pool", "name: "+name, 1) }
	write(t, dir, "a.yaml", named("a"))
	write(t, dir, "b.yml", named("b"))
	write(t, dir, "README.md", "not: [yaml")
	pools, err := Read([]string{dir, write(t, t.TempDir(), "c.txt", named("c"))}, func(note string) { t.Error(note) })
	if got := lo.Map(pools, func(p *unstructured.Unstructured, _ int) string { return p.GetName() }); err != nil || !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestRefusesWhatKubectlRefuses(t *testing.T) {
	for name, content := range map[string]string{
		"UTF-16 without a BOM": toUTF16(binary.LittleEndian, pool), "JSON array": "[" + string(lo.Must(yaml.YAMLToJSON([]byte(pool)))) + "]",
	} {
		if _, _, err := read(t, content); err == nil || !strings.Contains(err.Error(), "pool.yaml") {
			t.Errorf("%s: got %v, want an error that names the file", name, err)
		}
	}
}

func TestReadsFilesAsPeopleKeepThem(t *testing.T) {
	const want = `{"apiVersion":"karpenter.sh/v1","kind":"NodePool","metadata":{"name":"pool"},"spec":{"disruption":{"budgets":[{"nodes":"10%"}],` +
		`"repair":{"policies":[{"conditionStatus":"False","conditionType":"Ready","toleration":"30s"}]}}}}` + "\n"
	asJSON, several := string(lo.Must(yaml.YAMLToJSON([]byte(pool)))), "---\n# nothing\n---\nkind: Secret\n--- # the pool\n"+pool+"---\n"
	for name, content := range map[string]string{
		"plain": pool, "several documents": several, "CRLF": strings.ReplaceAll(several, "\n", "\r\n"), "BOM": "\ufeff" + pool,
		"UTF-16LE": toUTF16(binary.LittleEndian, "\ufeff"+several), "UTF-16BE": toUTF16(binary.BigEndian, "\ufeff"+asJSON),
		"JSON": asJSON, "JSON stream": `{"kind":"Secret"}` + asJSON,
		"List": "kind: List\nitems:\n- " + asJSON,
	} {
		pools, _, err := read(t, content)
		if err != nil || len(pools) != 1 {
			t.Errorf("%s: got %+v, %v", name, pools, err)
		} else if got := string(lo.Must(pools[0].MarshalJSON())); got != want {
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
		{"kind: NodePool", "", "'Kind' is missing", true},
		{"  name", "\tname", "yaml: line 4", true},
		{"  disruption:\n", "", "unknown field spec.repair", false},
		{"    repair:\n", "    repair:\n    other:\n", "write repair: {} to opt in", false},
		{"30s", "30s\n        toleration: 1m", "repeats a key", false},
		{"karpenter.sh", "hypershift.openshift.io", "skipped NodePool pool", false},
	} {
		_, notes, err := read(t, strings.Replace(pool, c.from, c.to, 1))
		said := strings.Join(notes, "\n")
		if err != nil {
			said = err.Error()
		}
		if (err != nil) != c.refused || !strings.Contains(said, c.want) {
			t.Errorf("%q: got %q (refused: %t), want %q", c.to, said, err != nil, c.want)
		}
	}
}
