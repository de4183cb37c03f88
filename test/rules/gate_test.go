// Package rules_test checks what the linter cannot: who may end a machine, and that the docs are true to the tree.
package rules_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

var repo = os.DirFS("../..")

const gate = "pkg/internal/controllers/gate/"

// exceptions are the calls outside the gate that look like an end, a drain or a reboot, each with its reason.
var exceptions = map[string]string{
	"internal/controllers/termination/waiting.go: c.Client.Delete(ctx, pod.DeepCopy(), client.DryRunAll)":         "a dry run",
	"internal/controllers/termination/waiting.go: c.Client.SubResource(\"eviction\")":                             "a dry run",
	"internal/controllers/termination/claims.go: c.Client.Delete(ctx, m.Node.DeepCopy(), client.DryRunAll)":       "a dry run",
	"internal/nodepool/registry/states.go: r.Writer.Delete(bounded, &v1alpha1.RepairState{…})":                    "a pool's state",
	"internal/cli/pause.go: c.Client.Delete(ctx, &pause, client.Preconditions{…})":                                "a pause",
	"internal/controllers/latejoin/controller.go: c.Client.Delete(ctx, node, client.Preconditions{…})":            "the Node's instance is gone",
	"internal/records/store/retention.go: w.Client.Delete(ctx, record)":                                           "a record",
	"internal/records/reasons/decorators.go: c.Client.Delete(ctx, object, opts...)":                               "passes a call on",
	"internal/records/reasons/decorators.go: c.Client.Delete(ctx, object, options)":                               "passes a call on",
	"internal/records/reasons/decorators.go: c.CloudProvider.Delete(ctx, claim)":                                  "passes a call on",
	"internal/records/reasons/decorators.go: f.Fencer.Terminate(ctx, claim)":                                      "passes a call on",
	"internal/upstream/decorators.go: c.Client.Delete(ctx, object, opts...)":                                      "passes a call on",
	"internal/upstream/termination.go: c.CloudProvider.Delete(ctx, claim)":                                        "passes a call on",
	"internal/util/kube/byuid.go: c.Client.Delete(ctx, object, options)":                                          "passes a call on",
	"internal/upstream/termination.go: k.Terminator.Drain(ctx, node, nil, terminator.Timeout)":                    "it is Termination.Drain",
	"internal/upstream/reboot.go: conditions.SetFalse(v1.ConditionTypeRebooting, v1.RebootReasonFailed, outcome)": "ends a reboot, and keeps the machine",
	"internal/controllers/termination/controller.go: c.Drain(ctx, m)":                                             "it is Gate.Drain",
	"fencing/fencing.go: f.cloud.Delete(ctx, claim)":                                                              "it is Fencer.Terminate",
}

func TestOnlyTheGateEndsDrainsOrReboots(t *testing.T) {
	seen, inGate := map[string]bool{}, 0
	for _, file := range filesOf(t, ".go", "pkg", "cmd") {
		if strings.HasSuffix(file, "_test.go") || strings.HasPrefix(file, "pkg/internal/testutil/") {
			continue
		}
		for _, act := range actsIn(t, read(t, file)) {
			switch site := strings.TrimPrefix(file, "pkg/") + ": " + act; {
			case strings.HasPrefix(file, gate):
				inGate++
			case exceptions[site] == "" || seen[site]:
				t.Errorf("%s\n\tmust go through %s", site, gate)
			default:
				seen[site] = true
			}
		}
	}
	if inGate == 0 {
		t.Errorf("found nothing in %s", gate)
	}
	for site := range exceptions {
		if !seen[site] {
			t.Errorf("%s\n\tis gone: remove its exception", site)
		}
	}
}

func TestEachKindOfActIsNoticed(t *testing.T) {
	for statement, want := range map[string]int{
		`c.Delete(ctx, claim)`:                                                                  1,
		`c.DeleteAllOf(ctx, pod)`:                                                               1,
		`c.SubResource("eviction")`:                                                             1,
		`fencer.Terminate(ctx, claim)`:                                                          1,
		`t.Drain(ctx, node, at)`:                                                                1,
		`conditions.SetTrue(v1.ConditionTypeRebooting)`:                                         1,
		`conditions.Set(status.Condition{Type: v1.ConditionTypeRebooting})`:                     1,
		`utils.TightenTerminationTimestampAnnotation(ctx, c, claim, at)`:                        1,
		`claim.Annotations[v1.NodeClaimTerminationTimestampAnnotationKey] = at`:                 1,
		`metav1.SetMetaDataAnnotation(meta, v1.NodeClaimTerminationTimestampAnnotationKey, at)`: 1,
		`cache.Delete(key); slices.Delete(s, 0, 1); Is(claim, v1.ConditionTypeRebooting)`:       0,
	} {
		if got := actsIn(t, "package p; func f() { "+statement+" }"); len(got) != want {
			t.Errorf("%s: found %q, want %d", statement, got, want)
		}
	}
}

// actsIn goes by names and not by types, so it errs on the side of finding too much.
func actsIn(t *testing.T, source string) (acts []string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.CallExpr:
			if isAct(node) {
				acts = append(acts, types.ExprString(node))
			}
		case *ast.AssignStmt:
			if target := node.Lhs[0]; namesTrigger(target) {
				acts = append(acts, types.ExprString(target))
			}
		case *ast.KeyValueExpr:
			if namesTrigger(node.Key) || types.ExprString(node.Key) == "Type" && namesTrigger(node.Value) {
				acts = append(acts, types.ExprString(node.Key)+": "+types.ExprString(node.Value))
			}
		}
		return true
	})
	return acts
}

func isAct(call *ast.CallExpr) bool {
	method, ok := call.Fun.(*ast.SelectorExpr)
	if !ok {
		return false
	}
	switch name := method.Sel.Name; name {
	case "Delete": // that of a map or a cache takes a key alone
		return len(call.Args) > 1 && types.ExprString(method.X) != "slices"
	case "DeleteAllOf", "DeleteCollection", "SubResource", "Evict", "EvictV1", "Terminate", "Drain", "Reboot", "TightenTerminationTimestampAnnotation":
		return true
	default:
		return strings.HasPrefix(name, "Set") && slices.ContainsFunc(call.Args, namesTrigger)
	}
}

// namesTrigger reports whether the expression names the condition or the annotation that sets stock to work.
func namesTrigger(e ast.Expr) bool {
	text := types.ExprString(e)
	return strings.Contains(text, "ConditionTypeRebooting") || strings.Contains(text, "TerminationTimestampAnnotationKey")
}

func filesOf(t *testing.T, extension string, dirs ...string) (files []string) {
	t.Helper()
	for _, dir := range dirs {
		if err := fs.WalkDir(repo, dir, func(file string, _ fs.DirEntry, err error) error {
			if path.Ext(file) == extension {
				files = append(files, file)
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
	return files
}

func read(t *testing.T, file string) string {
	t.Helper()
	data, err := fs.ReadFile(repo, file)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
