// Package cli exposes the command line, for a program to run or to mount under a command of its own.
package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/version"
)

// Version is what --version prints. It is set with -ldflags, and otherwise the modules' versions are used.
var Version string

// NewCommand returns `kubectl repair`.
func NewCommand() *cobra.Command { return cli.New(cmp.Or(Version, version.Installed(), "(devel)")) }
