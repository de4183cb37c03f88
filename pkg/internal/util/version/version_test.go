package version

import (
	"runtime/debug"
	"testing"
)

func TestOf(t *testing.T) {
	const path = "github.com/karpenter-repair/karpenter-repair"
	ours := debug.Module{Path: path, Version: "v0.1.0"}
	core := &debug.Module{Path: "sigs.k8s.io/karpenter", Version: "v1.2.0"}
	aws := &debug.Module{Path: "github.com/aws/karpenter-provider-aws", Version: "v1.2.3"}
	for want, info := range map[string]*debug.BuildInfo{
		"1.2.3-repair.0.1.0": {Main: ours, Deps: []*debug.Module{aws, core}},
		"1.2.0-repair.0.1.0": {Main: debug.Module{Path: "example.com/provider", Version: "v9.0.0"}, Deps: []*debug.Module{&ours, core}},
		"":                   {Main: debug.Module{Path: path, Version: "(devel)"}, Deps: []*debug.Module{aws, core}},
	} {
		if got := of(info); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
