// Command kubectl-repair is the `kubectl repair` plugin.
package main

import (
	"os"
	"runtime/debug"

	// kubectl accepts kubeconfigs with an OIDC auth provider, so a plugin must too.
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"

	"github.com/karpenter-repair/karpenter-repair/pkg/cli"
)

func main() {
	// A command keeps most of what it decodes and exits within seconds, so collecting often is time lost.
	debug.SetGCPercent(400)
	if cli.NewCommand().Execute() != nil {
		os.Exit(1)
	}
}
