package manifest

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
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
	pools, err = Read([]string{write(t, t.TempDir(), "pool.yaml", content)}, false, func(note string) { notes = append(notes, note) })
	return pools, notes, err
}

func TestFindsWhatKubectlFinds(t *testing.T) {
	dir, named := t.TempDir(), func(name string) string { return strings.Replace(pool, "name: pool", "name: "+name, 1) }
	write(t, dir, "a.yaml", named("a"))
	write(t, dir, "b.yml", named("b"))
	write(t, dir, "README.md", "not: [yaml")
	lo.Must0(os.Mkdir(dir+"/sub", 0o700))
	write(t, dir, "sub/c.yaml", named("c"))
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer server.Close()
	for _, c := range []struct {
		paths     []string
		recursive bool
		want      string
	}{
		{[]string{dir, write(t, t.TempDir(), "d.txt", named("d"))}, false, "[a b d] <nil>"},
		{[]string{dir}, true, "[a b c] <nil>"},
		{[]string{dir + "/*.yml"}, false, "[b] <nil>"},
		{[]string{server.URL + "/sub/c.yaml"}, false, "[c] <nil>"},
		{[]string{server.URL + "/z.yaml"}, false, "404 Not Found"},
		{[]string{dir + "/z.yaml"}, false, `z.yaml" does not exist`},
	} {
		pools, err := Read(c.paths, c.recursive, func(note string) { t.Error(note) })
		if got := fmt.Sprint(lo.Map(pools, func(p *unstructured.Unstructured, _ int) string { return p.GetName() }), err); !strings.Contains(got, c.want) {
			t.Errorf("%v: got %s, want %s", c.paths, got, c.want)
		}
	}
}

func TestRefusesInputPastALimit(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	laughs := "a0: &a0 [x]\n"
	for i := range 20 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	longAlias := "&a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 10000) + "]"
	for name, c := range map[string]struct{ content, want string }{
		"nested arrays":            {pool + "x: [" + strings.Repeat(nested(9000)+",", 29) + "]", errDepth.Error()},
		"nested arrays in JSON":    {`{"x":` + nested(maxDepth+1) + "}", errDepth.Error()},
		"a long file":              {strings.Repeat("\n", maxInput+1), errInput.Error()},
		"nested block sequences":   {pool + "x:\n" + strings.Repeat("- ", maxDepth+1), errDepth.Error()},
		"many documents":           {strings.Repeat("#\n---\n", maxInput/5), errInput.Error()},
		"many values":              {strings.Repeat(`{"kind":"A","x":[`+strings.Repeat("0,", maxInput/4)+"0]}", 2), errInput.Error()},
		"aliases of aliases":       {pool + laughs, errInput.Error()},
		"an alias of itself":       {pool + "a: &a [*a]", errDepth.Error()},
		"aliases of binary data":   {pool + "a: !!binary " + longAlias, errInput.Error()},
		"aliases of a long string": {pool + "a: " + longAlias, errInput.Error()},
		"those in a repeated key":  {pool + "b: 1\na: " + longAlias, errInput.Error()},
		"those after JSON":         {`{"kind":"A"}` + "\n---\na: " + longAlias, errInput.Error()},
		"those right after JSON":   {`{"kind":"A"}` + "\na: " + longAlias, "yaml: "},
	} {
		if _, _, err := read(t, c.content); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %.200v, want %s", name, err, c.want)
		}
	}
	if _, _, err := read(t, pool+"x: "+nested(maxDepth)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
}

func TestSkippedObjectsCrowdOutNoOtherNote(t *testing.T) {
	_, notes, err := read(t, strings.Join(lo.Times(60, func(i int) string { return fmt.Sprintf("kind: Kind%d\n---\n", i) }), "")+pool+"x: 1")
	if err != nil || len(notes) != 2 || !strings.Contains(notes[0], "unknown field x") || !strings.Contains(notes[1], "55 more") {
		t.Errorf("got %q, %v", notes, err)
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
		"List":           "kind: List\nitems:\n- " + asJSON,
		"JSON with tabs": strings.ReplaceAll(strings.ReplaceAll(asJSON, "{", "{\r\n\t"), "/", `\/`) + "\t\n", "JSON, then YAML": `{"kind":"Secret"}` + "\n" + several,
		"flow style": strings.ReplaceAll(asJSON, `"kind":`, "kind: "), "Windows-1252": "# caf\xe9\n" + pool,
		"empty fields": pool + "    consolidateAfter:\n    budgets:\n  limits:\n", "given twice": strings.Replace(pool, "30s", "1h", 1) + several,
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
		{`"False"`, "False", `policies[0].conditionStatus must be "True", "False" or "Unknown", in quotes, not a boolean`, true},
		{"30s", "30", "toleration must be a duration such as 90s or 1h30m, not the number 30", true},
		{"      policies", "      mode: Off\n      policies", "spec.disruption.repair.mode must be Enabled, DryRun or Disabled, not a boolean", true},
		{"    repair", "    consolidateAfter: 0\n    repair", "spec.disruption.consolidateAfter must be a duration such as 0s, 90s or 1h30m, or Never, not the number 0", true},
		{"    repair", "    budgets: [{}, {duration: 1d}]\n    repair", `spec.disruption.budgets[1].duration must be a duration such as 8h or 30m, not "1d"`, true},
		{"  disruption", "  limits: {cpu: lots}\n  disruption", `spec.limits.cpu cannot be "lots": quantities must`, true},
		{"      - conditionType", "        conditionType", "spec.disruption.repair.policies must be a list, not a mapping", true},
		{"30s", "30s\n---\n" + pool, "NodePool pool is given more than once", false},
		{"name: pool", "name: My Pool", `metadata.name of up to 253 lowercase letters, digits, dashes and dots, not "My Pool"`, true},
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
