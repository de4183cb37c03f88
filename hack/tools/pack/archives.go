package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const sumsFile = "SHA256SUMS"

var (
	semver           = regexp.MustCompile(`^\d+\.\d+\.\d+(-[\w.-]+)?$`)
	chartVersionLine = regexp.MustCompile(`(?m)^version: .*$`)
)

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

// writeChart does what `helm package` would, without the files' times.
func writeChart(out, version, dir string) error {
	files, err := readTree(dir)
	if err != nil {
		return err
	}
	metadata := files["Chart.yaml"].data
	if !chartVersionLine.Match(metadata) {
		return errors.New("found no version in Chart.yaml")
	}
	version = chartVersion(version)
	files["Chart.yaml"] = file{data: chartVersionLine.ReplaceAllLiteral(metadata, []byte("version: "+version))}
	return files.under("karpenter-repair").saveTarGzip(filepath.Join(out, "karpenter-repair-"+version+".tgz"))
}

// chartVersion makes a pre-release of an untagged build, since Helm takes only semantic versions.
func chartVersion(version string) string {
	if semver.MatchString(version) {
		return version
	}
	return "0.0.0-build-" + strings.NewReplacer("_", "-", ".", "-").Replace(version)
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
