// Command kubectl-repair is the `kubectl repair` plugin.
package main

import (
	"os"

	// kubectl accepts kubeconfigs with an OIDC auth provider, so a plugin must too.
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"

	"github.com/karpenter-repair/karpenter-repair/pkg/cli"
)

func main() {
	if cli.NewCommand().Execute() != nil {
		os.Exit(1)
	}
}
