package main

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

const sumsFile = "SHA256SUMS"

func writePlugins(out, version string, programs []program) error {
	for _, p := range programs {
		files, binary := p.licences.under("licenses"), "kubectl-repair"
		if p.os == "windows" {
			binary += ".exe"
		}
		files[binary] = p.binary
		if err := files.saveTarGzip(filepath.Join(out, fmt.Sprintf("kubectl-repair-%s-%s-%s.tar.gz", version, p.os, p.arch))); err != nil {
			return err
		}
	}
	return nil
}

// writeSums writes the format that `sha256sum --check` reads.
func writeSums(out string) error {
	files, err := readTree(out)
	if err != nil {
		return err
	}
	delete(files, sumsFile)
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(files)) {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(files[name].data), name)
	}
	return os.WriteFile(filepath.Join(out, sumsFile), sums, 0o644)
}
