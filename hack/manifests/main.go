// Command manifests writes dist/chart, which is the chart with its CRDs filled in, and dist/install.yaml. Run it from
// the repository's root, through `make manifests`.
package main

import (
	"fmt"
	"os"
	"path/filepath"
)

const (
	chartDir    = "dist/chart"
	installFile = "dist/install.yaml"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "manifests:", err)
		os.Exit(1)
	}
}

func run() error {
	c, err := assemble()
	if err != nil {
		return err
	}
	install, err := c.install()
	if err != nil {
		return err
	}
	if err := replaceFile(installFile, install); err != nil {
		return err
	}
	return c.write(chartDir)
}

// replaceFile renames into place, so that a running test never reads half a file.
func replaceFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// Outside the chart, where Helm would read it.
	tmp := fmt.Sprintf("%s.%d.tmp", installFile, os.Getpid())
	if err := os.WriteFile(tmp, data, 0o644); err != nil {
		return err
	}
	return os.Rename(tmp, path)
}
