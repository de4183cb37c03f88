package main

import (
	"strings"
	"testing"
)

// The graft itself is checked against an API server in test/api. These are the upstream changes that must stop it.
func TestGraftRefuses(t *testing.T) {
	version := func(fields string) string { return "{schema: {openAPIV3Schema: {properties: " + fields + "}}}" }
	crdOf := func(versions string) string { return "spec: {versions: [" + versions + "]}" }
	stock := version("{spec: {properties: {disruption: {properties: {budgets: {}}}}}}")
	carrier := crdOf(version("{repair: {type: object}}"))

	for _, tc := range []struct{ name, nodePool, carrier, want string }{
		{"a second version", crdOf(stock + "," + stock), carrier, "exactly one version"},
		{"no disruption block", crdOf(version("{spec: {}}")), carrier, "no spec.disruption"},
		{"a repair block upstream", crdOf(version("{spec: {properties: {disruption: {properties: {repair: {}}}}}}")), carrier, "of its own"},
		{"a key that would be dropped", crdOf(version("{spec: {x-new: true}}")), carrier, "x-new"},
		{"a carrier without the block", crdOf(stock), crdOf(stock), "make generate"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			_, err := graft([]byte(tc.nodePool), []byte(tc.carrier))
			if err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Fatalf("got error %v, want one with %q", err, tc.want)
			}
		})
	}
}
