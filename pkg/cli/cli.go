// Package cli exposes the command line, for a program to run or to mount under a command of its own.
package cli

import (
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli"
)

// Version is what --version prints. It is set with -ldflags, and otherwise the module's version is used.
var Version string

// NewCommand returns `kubectl repair`.
func NewCommand() *cobra.Command { return cli.New(version()) }

func version() string {
	if Version != "" {
		return Version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
